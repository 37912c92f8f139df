// KDA (arXiv 2510.26692): Gated DeltaNet with a decay for each key channel, not for each head.
#pragma once

#include "nn/layer.h"

typedef struct {
    size_t heads, head_dim, kernel_size;
    float decay_floor;   // as in `moe_delta`
    bool full_rank_gate; // the output's gate has one projection, not two of rank head_dim
} moe_kda_config;

moe_mixer_spec moe_kda(const moe_kda_config *config);
