// The handshake: the ranks check that they have the same model, and share out its layers.
#pragma once

#include "models/model.h"
#include "runtime/settings.h"

typedef struct {
    const moe_bound_model *model; // in all the layers that its checkpoint holds
    const moe_settings *settings; // with the ring
    // When the model is being packed: to what width, and any layers that are there already.
    size_t bits;
    moe_layer_range begun;
} moe_rank_info;

// Every rank calls it. Rank 0 alone judges, so the others wait for one that has failed to abandon
// the ring.
bool moe_handshake(const moe_rank_info *rank_info, moe_layer_range *mine, moe_error *error);
