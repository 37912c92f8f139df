// GLM-4.5 to 4.7: GQA with partial RoPE, and DeepSeek V3's experts. GLM-4.7-Flash has V3's
// attention too, and its GGUF files are V3's.
#include "models/deepseek.h"

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = moe_config_gqa(config, 0.5);
    attention.output_bias = false;
    if (moe_config_flag(config, "use_qk_norm", false))
        attention.qk_norm = MOE_QK_NORM_HEADS;
    moe_decoder_config layer = moe_config_sigmoid_layer(config, binder, moe_gqa(&attention));
    return moe_decoder_layer_bind(binder, &layer);
}

static void translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_gqa(t);
    moe_gguf_translate_sigmoid_experts(t);
    moe_gguf_set_flag(t, "use_qk_norm", moe_gguf_has_tensor_ending(t, ".attn_q_norm.weight"));
}

static const moe_rename TENSORS[] = {{"ffn_norm", "post_attention_norm"}, {0}};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 151552},
    {"hidden_size", 4096},
    {"num_hidden_layers", 46},
    {"num_attention_heads", 96},
    {"num_key_value_heads", 8},
    {"max_position_embeddings", 131072},
    {"rms_norm_eps", 1e-5},
    {"intermediate_size", 10944},
    {"first_k_dense_replace", 1},
    {"moe_intermediate_size", 1408},
    {"num_experts", 128},
    {"num_experts_per_tok", 8},
    {"n_shared_experts", 1},
    {"topk_group", 1},
    {0},
};

static const moe_default LITE_DEFAULTS[] = {
    {"vocab_size", 154880},
    {"hidden_size", 2048},
    {"num_hidden_layers", 47},
    {"num_attention_heads", 20},
    {"max_position_embeddings", 202752},
    {"rms_norm_eps", 1e-5},
    {"intermediate_size", 10240},
    {"first_k_dense_replace", 1},
    {"kv_lora_rank", 512},
    {"q_lora_rank", 768},
    {"qk_nope_head_dim", 192},
    {"qk_rope_head_dim", 64},
    {"v_head_dim", 256},
    {"moe_intermediate_size", 1536},
    {"num_experts", 64},
    {"num_experts_per_tok", 4},
    {"n_shared_experts", 1},
    {"routed_scaling_factor", 1.8},
    {"topk_group", 1},
    {0},
};

const moe_family moe_family_glm4_moe = {
    .model_type = "glm4_moe",
    .sampling = {.temperature = 1, .top_p = 0.95F},
    .defaults = DEFAULTS,
    .gguf_architecture = "glm4moe",
    .translate_gguf = translate_gguf,
    .tensors = TENSORS,
    .bind_layer = bind_layer,
    .draft_head = &moe_nextn,
};

const moe_family moe_family_glm4_moe_lite = {
    .model_type = "glm4_moe_lite",
    .sampling = {.temperature = 1, .top_p = 0.95F},
    .defaults = LITE_DEFAULTS,
    .bind_layer = moe_deepseek_v3_bind_layer,
    .draft_head = &moe_nextn,
};
