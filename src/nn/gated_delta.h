// Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2024): linear attention whose state is one matrix
// for each head.
#pragma once

#include "nn/layer.h"

typedef struct {
    size_t key_heads, value_heads, key_width, value_width, kernel_size;
    bool tiled_heads; // as in `moe_delta`
    // The rows of a fused projection go by key head: [q | k | its v | their z], and [its b | its
    // a]. Otherwise they go by kind: [all q | all k | all v | all z], and [all b | all a].
    bool fused_by_head;
    moe_activation_kind gate; // of the output
} moe_gated_delta_config;

moe_mixer_spec moe_gated_delta(const moe_gated_delta_config *config);
