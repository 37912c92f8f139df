// Mamba-2 (Dao and Gu, 2024): a state space model whose state is one matrix for each head.
#pragma once

#include "nn/layer.h"

typedef struct {
    size_t heads, head_dim, state_size, kernel_size;
    size_t groups;      // of consecutive heads that share B and C
    size_t norm_groups; // parts of the output that are normalized apart
    bool convolution_bias;
} moe_mamba2_config;

moe_mixer_spec moe_mamba2(const moe_mamba2_config *config);
