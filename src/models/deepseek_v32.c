// DeepSeek V3.2 and Z.ai's GLM-5: DeepSeek V3 with sparse attention. From GLM-5.2 on, most layers
// have no indexer, and reuse the selection of the latest that has one.
#include <string.h>

#include "models/deepseek.h"

static bool reuses_selection(const moe_config *config, size_t layer) {
    const char *pattern = moe_json_text(config->values, "index_topk_pattern");
    size_t period = moe_max(1, moe_config_count(config, "index_topk_freq", 1));
    size_t offset = moe_config_count(config, "index_skip_topk_offset", 2);
    bool shared = pattern ? layer < strlen(pattern) && pattern[layer] == 'S'
                          : layer + 1 > offset && (layer + 1 - offset) % period;
    const char *key = !pattern && !moe_config_has(config, "indexer_types") ? "index_topk_pattern"
                                                                           : "indexer_types";
    const char *kind = moe_config_layer_text(config, key, layer, shared ? "shared" : "full");
    if (strcmp(kind, "shared") != 0 && strcmp(kind, "full") != 0)
        moe_config_refuse(config, key);
    return strcmp(kind, "shared") == 0;
}

static void read_glm_shape(const moe_config *config, moe_architecture *shape) {
    for (size_t layer = 0; layer < shape->layers; layer++)
        if ((shape->joined[layer] = reuses_selection(config, layer)))
            shape->shared_indexes = moe_config_size(config, "index_topk");
    shape->handover = moe_round_up(shape->shared_indexes, 64 / sizeof(float));
    moe_config_require(config, !shape->joined[0], "the first layer must have an indexer");
}

static const moe_layer *bind_with(moe_binder *binder, const moe_config *config, moe_pairs pairs) {
    moe_mla_config attention = moe_config_mla(config);
    attention.rope.pairs = MOE_PAIRS_ADJACENT; // these families ignore rope_interleave
    attention.indexer = moe_config_dsa(config, &attention);
    attention.indexer.pairs = pairs;
    attention.indexer.reuses =
        !moe_binder_in_draft_head(binder) && binder->architecture->joined[binder->layer];
    moe_decoder_config layer = moe_config_sigmoid_layer(config, binder, moe_mla(&attention));
    return moe_decoder_layer_bind(binder, &layer);
}

static const moe_layer *bind_deepseek_layer(moe_binder *binder, const moe_config *config) {
    return bind_with(binder, config, MOE_PAIRS_HALVES);
}

static const moe_layer *bind_glm_layer(moe_binder *binder, const moe_config *config) {
    return bind_with(binder, config, MOE_PAIRS_ADJACENT);
}

static void translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_mla(t);
    moe_gguf_translate_sigmoid_experts(t);
    moe_gguf_translate_dsa(t);
}

static void translate_glm_gguf(moe_gguf_translator *t) {
    translate_gguf(t);
    // Files from before that list tell GLM-5.2 from its forerunners only by its longer context.
    if (!moe_json_get(t->config, "indexer_types") &&
        moe_gguf_get(t, "context_length", 0) >= 1 << 20) {
        moe_gguf_set(t, "index_topk_freq", 4);
        moe_gguf_set(t, "index_skip_topk_offset", 3);
    }
}

static const moe_default DEEPSEEK_DEFAULTS[] = {
    {"vocab_size", 129280},
    {"hidden_size", 7168},
    {"num_hidden_layers", 61},
    {"num_attention_heads", 128},
    {"max_position_embeddings", 163840},
    {"intermediate_size", 18432},
    {"first_k_dense_replace", 3},
    {"kv_lora_rank", 512},
    {"q_lora_rank", 1536},
    {"qk_nope_head_dim", 128},
    {"qk_rope_head_dim", 64},
    {"v_head_dim", 128},
    {"index_n_heads", 64},
    {"index_head_dim", 128},
    {"index_topk", 2048},
    {"num_experts", 256},
    {"n_shared_experts", 1},
    {"moe_intermediate_size", 2048},
    {"num_experts_per_tok", 8},
    {"routed_scaling_factor", 2.5},
    {"n_group", 8},
    {"topk_group", 4},
    {0},
};

static const moe_default GLM_DEFAULTS[] = {
    {"vocab_size", 154880},
    {"hidden_size", 6144},
    {"num_hidden_layers", 78},
    {"num_attention_heads", 64},
    {"max_position_embeddings", 202752},
    {"rms_norm_eps", 1e-5},
    {"intermediate_size", 12288},
    {"first_k_dense_replace", 3},
    {"kv_lora_rank", 512},
    {"q_lora_rank", 2048},
    {"qk_nope_head_dim", 192},
    {"qk_rope_head_dim", 64},
    {"v_head_dim", 256},
    {"index_n_heads", 32},
    {"index_head_dim", 128},
    {"index_topk", 2048},
    {"num_experts", 256},
    {"n_shared_experts", 1},
    {"moe_intermediate_size", 2048},
    {"num_experts_per_tok", 8},
    {"routed_scaling_factor", 2.5},
    {0},
};

const moe_family moe_family_deepseek_v32 = {
    .model_type = "deepseek_v32",
    .defaults = DEEPSEEK_DEFAULTS,
    .gguf_architecture = "deepseek32",
    .sampling = {.temperature = 1, .top_p = 0.95F},
    .translate_gguf = translate_gguf,
    .bind_layer = bind_deepseek_layer,
    .draft_head = &moe_nextn,
};

const moe_family moe_family_glm_moe_dsa = {
    .model_type = "glm_moe_dsa",
    .defaults = GLM_DEFAULTS,
    .gguf_architecture = "glm-dsa",
    .sampling = {.temperature = 1, .top_p = 0.95F},
    .translate_gguf = translate_glm_gguf,
    .read_shape = read_glm_shape,
    .bind_layer = bind_glm_layer,
    .draft_head = &moe_nextn,
};
