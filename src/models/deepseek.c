// DeepSeek V2 and V3: MLA, and experts with grouped routing beside shared ones.
#include "models/deepseek.h"

#include <math.h>
#include <string.h>

static moe_sparse_mlp_config read_v2_experts(const moe_config *config) {
    moe_sparse_mlp_config sparse = moe_config_experts(config, "moe_intermediate_size");
    sparse.shared_intermediate_size =
        sparse.intermediate_size * moe_config_count(config, "n_shared_experts", 0);
    sparse.routing.scale = (float)moe_config_number(config, "routed_scaling_factor", 1);
    // transformers and MLX ignore norm_topk_prob in this family, but llama.cpp does as a file says.
    sparse.routing.normalize &= config->checkpoint->gguf_tensors;
    moe_config_expect_text(config, "scoring_func", "softmax");
    if (strcmp(moe_config_text(config, "topk_method", "greedy"), "group_limited_greedy") == 0)
        moe_config_expert_groups(config, &sparse, 1);
    else
        moe_config_expect_text(config, "topk_method", "greedy");
    return sparse;
}

// Mistral Large 3's GGUF files have this architecture, and sharpen their attention with position.
static void read_shape(const moe_config *config, moe_architecture *shape) {
    (void)shape;
    if (moe_config_number(config, "attention.temperature_scale", 0) != 0)
        moe_config_refuse(config, "attention.temperature_scale");
}

static const moe_layer *bind_v2_layer(moe_binder *binder, const moe_config *config) {
    moe_mla_config attention = moe_config_mla(config);
    attention.rope.pairs = MOE_PAIRS_ADJACENT; // rope_interleave came with V3
    moe_decoder_config layer = {.mixer = moe_mla(&attention)};
    if (moe_config_is_sparse(config, binder))
        layer.sparse = read_v2_experts(config);
    else
        layer.dense = moe_config_mlp(config);
    return moe_decoder_layer_bind(binder, &layer);
}

const moe_layer *moe_deepseek_v3_bind_layer(moe_binder *binder, const moe_config *config) {
    moe_mla_config attention = moe_config_mla(config);
    moe_decoder_config layer = moe_config_sigmoid_layer(config, binder, moe_mla(&attention));
    return moe_decoder_layer_bind(binder, &layer);
}

void moe_gguf_translate_mla(moe_gguf_translator *t) {
    static const moe_gguf_key KEYS[] = {
        {"attention.head_count", "num_key_value_heads"}, // newer files count the one latent
        {"attention.kv_lora_rank", "kv_lora_rank"},
        {"rope.dimension_count", "qk_rope_head_dim"},
        {0},
    };
    moe_gguf_set_all(t, KEYS);
    // Files with attn_k_b give the latent's widths under the plain keys.
    moe_gguf_set(t, "qk_nope_head_dim",
                 moe_gguf_get(t, "attention.key_length_mla", moe_gguf_head_dim(t)) -
                     moe_gguf_get(t, "rope.dimension_count", NAN));
    moe_gguf_set(t, "v_head_dim",
                 moe_gguf_get(t, "attention.value_length_mla",
                              moe_gguf_get(t, "attention.value_length", NAN)));
    moe_gguf_set(t, "q_lora_rank", moe_gguf_get(t, "attention.q_lora_rank", 0));

    // The file holds a tenth of mscale_all_dim, and no mscale: the two are taken to be equal.
    json_object *scaling = moe_json_get(t->config, "rope_scaling");
    double mscale = moe_gguf_get(t, "rope.scaling.yarn_log_multiplier", NAN) * 10;
    if (scaling) {
        moe_gguf_put_number(t, scaling, "mscale", mscale);
        moe_gguf_put_number(t, scaling, "mscale_all_dim", mscale);
    }
}

// Conversions from before late 2025 do not record the groups of experts. These are DeepSeek's
// published ones, for the models whose shapes they belong to.
static void restore_groups(moe_gguf_translator *t) {
    static const struct {
        size_t layers, experts, groups, kept;
    } PUBLISHED[] = {{60, 160, 8, 3}, {61, 256, 8, 4}};
    for (size_t i = 0; !moe_gguf_get_value(t, "expert_group_count") && i < MOE_COUNT(PUBLISHED);
         i++)
        if (moe_gguf_layers(t) == PUBLISHED[i].layers &&
            moe_gguf_get(t, "expert_count", 0) == (double)PUBLISHED[i].experts) {
            moe_gguf_set(t, "n_group", (double)PUBLISHED[i].groups);
            moe_gguf_set(t, "topk_group", (double)PUBLISHED[i].kept);
        }
}

// V2, V3 and the families with V3's arithmetic share this architecture.
static void translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_mla(t);
    moe_gguf_translate_sigmoid_experts(t);
    restore_groups(t);
    moe_gguf_set(t, "attention.temperature_scale",
                 moe_gguf_get(t, "attention.temperature_scale", NAN));
    // A config that transformers saved names no gating function, but only V3 has the bias.
    if (!moe_gguf_get_value(t, "expert_gating_func") &&
        !moe_gguf_has_tensor_ending(t, ".exp_probs_b.bias"))
        moe_gguf_set_text(t, "scoring_func", "softmax");
    const char *scoring = moe_json_text(t->config, "scoring_func");
    bool v3 = scoring && strcmp(scoring, "sigmoid") == 0;
    bool grouped = json_object_get_double(moe_json_get(t->config, "n_group")) > 1;
    moe_gguf_set_text(t, "model_type", v3 ? "deepseek_v3" : "deepseek_v2");
    moe_gguf_set_text(t, "topk_method",
                      v3        ? "noaux_tc"
                      : grouped ? "group_limited_greedy"
                                : "greedy");
}

static const moe_default V2_DEFAULTS[] = {
    {"vocab_size", 102400},
    {"hidden_size", 4096},
    {"num_hidden_layers", 32},
    {"num_attention_heads", 32},
    {"intermediate_size", 11008},
    {"kv_lora_rank", 512},
    {"q_lora_rank", 1536},
    {"qk_nope_head_dim", 128},
    {"qk_rope_head_dim", 64},
    {"v_head_dim", 128},
    {"num_experts", 64},
    {"n_shared_experts", 2},
    {"moe_intermediate_size", 1407},
    {0},
};

const moe_default MOE_DEEPSEEK_V3_DEFAULTS[] = {
    {"vocab_size", 129280},
    {"hidden_size", 7168},
    {"num_hidden_layers", 61},
    {"num_attention_heads", 128},
    {"max_position_embeddings", 4096},
    {"intermediate_size", 18432},
    {"first_k_dense_replace", 3},
    {"kv_lora_rank", 512},
    {"q_lora_rank", 1536},
    {"qk_nope_head_dim", 128},
    {"qk_rope_head_dim", 64},
    {"v_head_dim", 128},
    {"num_experts", 256},
    {"n_shared_experts", 1},
    {"moe_intermediate_size", 2048},
    {"num_experts_per_tok", 8},
    {"routed_scaling_factor", 2.5},
    {"n_group", 8},
    {"topk_group", 4},
    {0},
};

const moe_family moe_family_deepseek_v2 = {
    .model_type = "deepseek_v2",
    .sampling = {.temperature = 0.3F, .top_p = 0.95F},
    .defaults = V2_DEFAULTS,
    .gguf_architecture = "deepseek2",
    .translate_gguf = translate_gguf,
    .read_shape = read_shape,
    .bind_layer = bind_v2_layer,
};

const moe_family moe_family_deepseek_v3 = {
    .model_type = "deepseek_v3",
    .sampling = {.temperature = 0.6F, .top_p = 0.95F},
    .defaults = MOE_DEEPSEEK_V3_DEFAULTS,
    .read_shape = read_shape,
    .bind_layer = moe_deepseek_v3_bind_layer,
    .draft_head = &moe_nextn,
};
