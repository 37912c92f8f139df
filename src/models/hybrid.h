// The config that the Qwen models from 3.5 on share: Gated DeltaNet in most layers, gated
// attention in the rest, and a mixture with a gated shared expert.
#pragma once

#include "models/config.h"

// clang-format off
#define MOE_HYBRID_DEFAULTS                                                                  \
    {"vocab_size", 248320}, {"num_attention_heads", 16}, {"max_position_embeddings", 32768}, \
    {"linear_conv_kernel_dim", 4}, {"linear_num_key_heads", 16},                             \
    {"linear_num_value_heads", 32}, {"linear_key_head_dim", 128}, {"linear_value_head_dim", 128}
// clang-format on

void moe_config_hybrid(const moe_config *config, moe_architecture *model, double rotating_share);
void moe_config_hybrid_experts(const moe_config *config, moe_architecture *model);

// Whether the tensors are as published, rather than converted for MLX or GGUF.
bool moe_hybrid_is_original(const moe_checkpoint *checkpoint);
