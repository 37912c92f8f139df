// The configs of the shared blocks, from the keys that most families use for them. A family amends
// the result where it differs.
#pragma once

#include "format/gguf_config.h"
#include "models/rope_config.h"
#include "nn/decoder_layer.h"
#include "nn/gqa.h"
#include "nn/hyper_connection.h"
#include "nn/kda.h"
#include "nn/mamba2.h"
#include "nn/mla.h"

// attention_bias stands for all four projections. `rotating_share` is as in `moe_config_rope`.
moe_gqa_config moe_config_gqa(const moe_config *config, double rotating_share);
moe_mla_config moe_config_mla(const moe_config *config);
moe_mla_config moe_config_unrotated_mla(const moe_config *config);
moe_dsa_config moe_config_dsa(const moe_config *config, const moe_mla_config *attention);
moe_hyper_connection_config moe_config_hyper_connection(const moe_config *config);
moe_mamba2_config moe_config_mamba2(const moe_config *config, size_t head_dim);
moe_kda_config moe_config_kda(const moe_config *config);
moe_mlp_config moe_config_mlp(const moe_config *config);

// The layer's sliding window, or 0. layer_types says whether it has one, or else `by_default`.
size_t moe_config_window(const moe_config *config, size_t layer, bool by_default);

// Softmax routing, without groups or a shared expert. `size_key` gives an expert's width.
moe_sparse_mlp_config moe_config_experts(const moe_config *config, const char *size_key);
// Keeps the best topk_group of n_group groups, each ranked by its `best` highest experts.
void moe_config_expert_groups(const moe_config *config, moe_sparse_mlp_config *sparse, size_t best);
// DeepSeek-V3's: sigmoid scores, a bias for the selection, groups, a scale and shared experts.
moe_sparse_mlp_config moe_config_sigmoid_experts(const moe_config *config, const char *size_key);

// Whether the layer has experts, by mlp_layer_types or else first_k_dense_replace.
bool moe_config_is_sparse(const moe_config *config, const moe_binder *binder);
// The binder's layer, with DeepSeek-V3's experts where it is sparse, and otherwise the dense MLP.
moe_decoder_config moe_config_sigmoid_layer(const moe_config *config, const moe_binder *binder,
                                            moe_mixer_spec mixer);

// The GGUF metadata of `moe_config_sigmoid_experts`, and of the dense layers before them.
void moe_gguf_translate_sigmoid_experts(moe_gguf_translator *t);
// Those of `moe_config_mamba2` and of `moe_config_kda`, each with layer_types.
void moe_gguf_translate_mamba2(moe_gguf_translator *t);
void moe_gguf_translate_kda(moe_gguf_translator *t);
// Those of `moe_config_dsa`, with indexer_types.
void moe_gguf_translate_dsa(moe_gguf_translator *t);
