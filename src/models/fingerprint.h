// Tells whether two machines hold the same weights, however each has them stored or cut.
#pragma once

#include "models/model.h"

// The model is bound in all the layers that its checkpoint holds. With `bits`, the fingerprint is
// that of the weights once packed to that width. Reads about a kilobyte.
bool moe_weights_fingerprint(const moe_bound_model *model, size_t bits, uint64_t *fingerprint,
                             moe_error *error);

// The same for their configs, whatever the order of the keys at the top level.
uint64_t moe_config_fingerprint(const moe_bound_model *model);
