// Tencent's Hy3: Qwen3's attention with DeepSeek V3's experts.
#include <math.h>

#include "models/block_config.h"
#include "models/mtp.h"

static moe_sparse_mlp_config read_experts(const moe_config *config) {
    moe_sparse_mlp_config sparse = moe_config_sigmoid_experts(config, "moe_intermediate_size");
    moe_config_expect_flag(config, "moe_router_use_sigmoid", true);
    moe_config_expect_flag(config, "moe_router_enable_expert_bias", true);
    moe_config_expect_flag(config, "route_norm", true);
    sparse.routing.normalize = true;
    sparse.routing.scale = (float)moe_config_number(config, "router_scaling_factor", 1);
    sparse.shared_intermediate_size =
        sparse.intermediate_size * moe_config_count(config, "num_shared_experts", 0);
    return sparse;
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = moe_config_gqa(config, MOE_WHOLE_HEADS);
    attention.qk_norm = MOE_QK_NORM_HEADS;
    moe_config_expect_flag(config, "qk_norm", true);
    moe_decoder_config layer = {.mixer = moe_gqa(&attention)};
    // A GGUF file tells its dense layers by their tensors alone.
    if (config->checkpoint->gguf_tensors ? moe_binder_has(binder, MOE_NAMES("", "ffn_gate_inp"))
                                         : moe_config_is_sparse(config, binder))
        layer.sparse = read_experts(config);
    else
        layer.dense = moe_config_mlp(config);
    return moe_decoder_layer_bind(binder, &layer);
}

static void translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_gqa(t);
    moe_gguf_set(t, "num_shared_experts",
                 moe_gguf_get(t, "expert_shared_feed_forward_length", 0) /
                     moe_gguf_get(t, "expert_feed_forward_length", NAN));
    moe_gguf_set_flag(t, "route_norm", moe_gguf_get(t, "expert_weights_norm", 1) != 0);
}

static const moe_gguf_key GGUF_KEYS[] = {
    {"expert_count", "num_experts"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_weights_scale", "router_scaling_factor"},
    {0},
};

static const moe_rename TENSORS[] = {
    {"mlp.gate", "mlp.router.gate"},
    {"mlp.gate.e_score_correction_bias",
     "mlp.expert_bias|mlp.router.expert_bias|mlp.e_score_correction_bias"},
    {"exp_probs_b.bias", "exp_probs_b"},
    {"mlp.shared_experts.*", "mlp.shared_mlp.*"},
    {"shared_head.norm", "final_layernorm"},
    {0},
};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 120832},
    {"hidden_size", 4096},
    {"num_hidden_layers", 80},
    {"num_attention_heads", 64},
    {"num_key_value_heads", 8},
    {"head_dim", 128},
    {"max_position_embeddings", 131072},
    {"rms_norm_eps", 1e-5},
    {"rope_theta", 11158840},
    {"intermediate_size", 13312},
    {"first_k_dense_replace", 1},
    {"moe_intermediate_size", 1536},
    {"num_experts", 192},
    {"num_experts_per_tok", 8},
    {"num_shared_experts", 1},
    {"router_scaling_factor", 2.826},
    {0},
};

const moe_family moe_family_hy_v3 = {
    .model_type = "hy_v3",
    .defaults = DEFAULTS,
    .gguf_architecture = "hy_v3",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .tensors = TENSORS,
    .bind_layer = bind_layer,
    .draft_head = &moe_nextn,
};
