// Extending a model's context with YaRN (Peng et al., 2023), as if its config asked for it.
#pragma once

#include "models/config.h"

// The length that a factor multiplies, or 0 if the model scales its RoPE in another way.
size_t moe_yarn_base(const moe_config *config);

// The length that the config's own YaRN reaches, or 0 if it has none.
size_t moe_yarn_context(const moe_config *config);

// A copy of the config's values with that factor in rope_scaling, to release with json_object_put.
// NULL on failure.
json_object *moe_config_with_yarn(const moe_config *config, double factor);
