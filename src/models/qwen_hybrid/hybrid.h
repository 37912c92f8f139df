// What the Qwen families from Qwen3-Next on share: Gated DeltaNet in most layers, gated attention
// in the rest, and a gated shared expert.
#pragma once

#include "models/block_config.h"
#include "nn/gated_delta.h"

// clang-format off
#define MOE_QWEN_HYBRID_DEFAULTS                                                        \
    {"num_attention_heads", 16}, {"head_dim", 256}, {"max_position_embeddings", 32768}, \
    {"linear_conv_kernel_dim", 4}, {"linear_num_key_heads", 16},                        \
    {"linear_num_value_heads", 32}, {"linear_key_head_dim", 128}, {"linear_value_head_dim", 128}

// The last four are the draft head's.
#define MOE_QWEN_HYBRID_TENSORS                                                         \
    {"mlp.shared_experts.*", "mlp.shared_expert.*"}, {"ffn_norm", "post_attention_norm"}, \
    {"enorm", "pre_fc_norm_embedding"}, {"hnorm", "pre_fc_norm_hidden"}, {"eh_proj", "fc"}, \
    {"shared_head.norm", "norm"}
// clang-format on

// Whether the layer has attention, and not Gated DeltaNet.
bool moe_qwen_hybrid_attends(const moe_config *config, const moe_binder *binder);
moe_gqa_config moe_qwen_hybrid_attention(const moe_config *config, double rotating_share);
moe_gated_delta_config moe_qwen_hybrid_delta(const moe_config *config);
moe_sparse_mlp_config moe_qwen_hybrid_experts(const moe_config *config);

void moe_qwen_hybrid_translate_gguf(moe_gguf_translator *t);

// Whether the tensors are as published, rather than converted for MLX or GGUF.
bool moe_qwen_hybrid_is_original(const moe_checkpoint *checkpoint);
// A `read_shape` for the families whose conversions all add the 1 to their norms' weights.
void moe_qwen_hybrid_read_shape(const moe_config *config, moe_architecture *shape);
