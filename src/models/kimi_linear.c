// Moonshot's Kimi Linear: KDA in three layers of four, MLA without RoPE in the fourth, and DeepSeek
// V3's experts.
#include "models/kimi_linear.h"

#include <string.h>

bool moe_kimi_is_linear(const moe_config *config, size_t layer) {
    moe_config linear = moe_config_section(config, "linear_attn_config");
    bool listed = moe_config_has(&linear, "kda_layers")
                      ? moe_config_lists(&linear, "kda_layers", layer + 1) // counted from 1
                      : !layer || layer % 4;
    const char *kind = moe_config_layer_text(config, "layer_types", layer,
                                             listed ? "linear_attention" : "full_attention");
    if (strcmp(kind, "linear_attention") != 0 && strcmp(kind, "full_attention") != 0)
        moe_config_refuse(config, "layer_types");
    return strcmp(kind, "linear_attention") == 0;
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_kda_config linear = moe_config_kda(config);
    linear.decay_floor = 0; // the bound came with K3
    moe_mla_config attention = moe_config_unrotated_mla(config);
    moe_mixer_spec mixer =
        moe_kimi_is_linear(config, binder->layer) ? moe_kda(&linear) : moe_mla(&attention);
    moe_decoder_config layer = moe_config_sigmoid_layer(config, binder, mixer);
    return moe_decoder_layer_bind(binder, &layer);
}

void moe_kimi_linear_translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_mla(t);
    moe_gguf_translate_sigmoid_experts(t);
    moe_gguf_translate_kda(t);
    moe_gguf_set_flag(t, "norm_topk_prob", moe_gguf_get(t, "expert_weights_norm", 1) != 0);
}

const moe_alias MOE_KIMI_LINEAR_ALIASES[] = {
    {"model_max_length", "max_position_embeddings"},
    {"moe_renormalize", "norm_topk_prob"},
    {"moe_router_activation_func", "scoring_func"},
    {"num_expert_group", "n_group"},
    {"num_experts_per_token", "num_experts_per_tok"},
    {"num_shared_experts", "n_shared_experts"},
    {0},
};

const moe_rename MOE_KIMI_LINEAR_TENSORS[] = {
    {"mlp.gate.e_score_correction_bias",
     "block_sparse_moe.gate.e_score_correction_bias|mlp.e_score_correction_bias"},
    {"mlp.latent_down_proj",
     "block_sparse_moe.routed_expert_down_proj|mlp.routed_expert_down_proj"},
    {"mlp.latent_up_proj", "block_sparse_moe.routed_expert_up_proj|mlp.routed_expert_up_proj"},
    {"mlp.latent_norm", "block_sparse_moe.routed_expert_norm|mlp.routed_expert_norm"},
    {"ffn_latent_*", "ffn_routed_*"},
    {"mlp.*.gate_proj", "block_sparse_moe.*.w1|block_sparse_moe.*.gate_proj"},
    {"mlp.*.up_proj", "block_sparse_moe.*.w3|block_sparse_moe.*.up_proj"},
    {"mlp.*.down_proj", "block_sparse_moe.*.w2|block_sparse_moe.*.down_proj"},
    {"mlp.*", "block_sparse_moe.*"},
    {0},
};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 163840},
    {"hidden_size", 2304},
    {"num_hidden_layers", 27},
    {"num_attention_heads", 32},
    {"max_position_embeddings", 1048576},
    {"rms_norm_eps", 1e-5},
    {"intermediate_size", 9216},
    {"first_k_dense_replace", 1},
    {"kv_lora_rank", 512},
    {"qk_nope_head_dim", 128},
    {"qk_rope_head_dim", 64},
    {"v_head_dim", 128},
    {"linear_num_heads", 32},
    {"linear_head_dim", 128},
    {"linear_conv_kernel_dim", 4},
    {"num_experts", 256},
    {"n_shared_experts", 1},
    {"moe_intermediate_size", 1024},
    {"num_experts_per_tok", 8},
    {"routed_scaling_factor", 2.446},
    {0},
};

const moe_family moe_family_kimi_linear = {
    .model_type = "kimi_linear",
    .aliases = MOE_KIMI_LINEAR_ALIASES,
    .defaults = DEFAULTS,
    .gguf_architecture = "kimi-linear",
    .translate_gguf = moe_kimi_linear_translate_gguf,
    .tensors = MOE_KIMI_LINEAR_TENSORS,
    .bind_layer = bind_layer,
};
