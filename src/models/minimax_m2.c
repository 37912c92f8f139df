// MiniMax M2 to M2.7: GQA with a norm over all queries and all keys, and sigmoid routing with no
// shared expert.
#include "models/block_config.h"
#include "models/family.h"

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    double head_dim = (double)moe_config_size(config, "head_dim");
    double share = moe_config_number(config, "rotary_dim", head_dim) / head_dim;
    moe_config_require(config, share > 0, "rotary_dim must not be 0");
    moe_gqa_config attention = moe_config_gqa(config, share);
    attention.qk_norm = MOE_QK_NORM_WHOLE;
    moe_config_expect_flag(config, "use_qk_norm", true);
    moe_config_expect_text(config, "qk_norm_type", "per_layer");
    moe_config_expect_flag(config, "use_routing_bias", true);
    moe_decoder_config layer = {.mixer = moe_gqa(&attention),
                                .sparse = moe_config_sigmoid_experts(config, "intermediate_size")};
    // Neither is a key of this family.
    layer.sparse.routing.normalize = true;
    layer.sparse.routing.scale = 1;
    return moe_decoder_layer_bind(binder, &layer);
}

static const moe_gguf_key GGUF_KEYS[] = {{"expert_count", "num_local_experts"},
                                         {"expert_feed_forward_length", "intermediate_size"},
                                         {0}};

static const moe_rename TENSORS[] = {
    {"mlp.gate.e_score_correction_bias",
     "block_sparse_moe.e_score_correction_bias|mlp.e_score_correction_bias"},
    {"mlp.*.gate_proj", "block_sparse_moe.*.w1|block_sparse_moe.*.gate_proj"},
    {"mlp.*.up_proj", "block_sparse_moe.*.w3|block_sparse_moe.*.up_proj"},
    {"mlp.*.down_proj", "block_sparse_moe.*.w2|block_sparse_moe.*.down_proj"},
    {"mlp.*", "block_sparse_moe.*"},
    {0},
};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 200064},
    {"hidden_size", 3072},
    {"num_hidden_layers", 62},
    {"num_attention_heads", 48},
    {"num_key_value_heads", 8},
    {"head_dim", 128},
    {"max_position_embeddings", 196608},
    {"rope_theta", 5000000},
    {"intermediate_size", 1536},
    {"num_experts", 256},
    {"num_experts_per_tok", 8},
    {0},
};

const moe_family moe_family_minimax_m2 = {
    .model_type = "minimax_m2",
    .sampling = {.temperature = 1, .top_k = 40, .top_p = 0.95F},
    .defaults = DEFAULTS,
    .gguf_architecture = "minimax-m2",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = moe_gguf_translate_gqa,
    .tensors = TENSORS,
    .bind_layer = bind_layer,
};
