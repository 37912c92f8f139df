// RoPE's settings in config.json, read as transformers reads them.
#pragma once

#include "models/config.h"
#include "nn/rope.h"

// As a `rotating_share`: the family has no partial RoPE.
#define MOE_WHOLE_HEADS 0.0

// `rotating_share` is the family's default for partial_rotary_factor.
moe_rope_config moe_config_rope(const moe_config *config, size_t head_dim, double rotating_share);
// The same, where rope_parameters has a part under each of several labels.
moe_rope_config moe_config_labelled_rope(const moe_config *config, const char *label,
                                         size_t head_dim, double rotating_share);

// rope_parameters, or the older rope_scaling; reads as empty if there is neither.
moe_config moe_config_rope_section(const moe_config *config);

// "default", "yarn" and so on.
const char *moe_config_rope_type(const moe_config *config);

// The length that the model was trained on before any scaling.
double moe_config_original_context(const moe_config *config);
