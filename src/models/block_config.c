#include "models/block_config.h"

#include <math.h>
#include <string.h>

moe_gqa_config moe_config_gqa(const moe_config *config, double rotating_share) {
    moe_gqa_config gqa = {.heads = moe_config_size(config, "num_attention_heads")};
    gqa.kv_heads = moe_config_count(config, "num_key_value_heads", gqa.heads);
    gqa.head_dim =
        moe_config_count(config, "head_dim", moe_config_size(config, "hidden_size") / gqa.heads);
    gqa.qkv_bias = gqa.output_bias = moe_config_flag(config, "attention_bias", false);
    gqa.scale = (float)(1 / sqrt((double)gqa.head_dim));
    moe_config_require(config, gqa.kv_heads && gqa.heads % gqa.kv_heads == 0,
                       "num_key_value_heads must divide num_attention_heads");
    moe_config_expect_flag(config, "use_sliding_window", false);
    gqa.rope = moe_config_rope(config, gqa.head_dim, rotating_share);
    return gqa;
}

static moe_mla_config read_mla_sizes(const moe_config *config) {
    moe_mla_config mla = {.heads = moe_config_size(config, "num_attention_heads")};
    mla.latent = moe_config_size(config, "kv_lora_rank");
    mla.key_width = moe_config_size(config, "qk_nope_head_dim");
    mla.value_width = moe_config_size(config, "v_head_dim");
    mla.query_rank = moe_config_count(config, "q_lora_rank", 0);
    mla.epsilon = 1e-6F; // as in transformers, whatever rms_norm_eps says
    moe_config_expect_flag(config, "attention_bias", false);
    return mla;
}

moe_mla_config moe_config_unrotated_mla(const moe_config *config) {
    moe_mla_config mla = read_mla_sizes(config);
    mla.unrotated = true;
    mla.rope.width = moe_config_count(config, "qk_rope_head_dim", 0);
    mla.scale = (float)(1 / sqrt((double)(mla.key_width + mla.rope.width)));
    moe_config_expect_flag(config, "mla_use_nope", true);
    return mla;
}

moe_mla_config moe_config_mla(const moe_config *config) {
    moe_mla_config mla = read_mla_sizes(config);
    mla.rope =
        moe_config_rope(config, moe_config_size(config, "qk_rope_head_dim"), MOE_WHOLE_HEADS);
    if (moe_config_flag(config, "rope_interleave", true))
        mla.rope.pairs = MOE_PAIRS_ADJACENT;
    moe_config section = moe_config_rope_section(config);
    double strength =
        mla.rope.scaling == MOE_ROPE_PLAIN ? 0 : moe_config_number(&section, "mscale_all_dim", 0);
    double magnitude = moe_yarn_magnitude(mla.rope.factor, strength);
    mla.scale = (float)(magnitude * magnitude / sqrt((double)(mla.key_width + mla.rope.width)));
    return mla;
}

moe_dsa_config moe_config_dsa(const moe_config *config, const moe_mla_config *attention) {
    moe_dsa_config dsa = {.heads = moe_config_size(config, "index_n_heads"),
                          .head_dim = moe_config_size(config, "index_head_dim"),
                          .groups = moe_config_size(config, "index_topk"),
                          .ratio = 1};
    moe_config_require(config, attention->query_rank && attention->rope.width <= dsa.head_dim,
                       "the indexer needs q_lora_rank, and qk_rope_head_dim within index_head_dim");
    return dsa;
}

moe_hyper_connection_config moe_config_hyper_connection(const moe_config *config) {
    enum { MAX_ROUNDS = 1000 };
    return (moe_hyper_connection_config){
        moe_config_size_up_to(config, "hc_sinkhorn_iters", MAX_ROUNDS),
        (float)moe_config_number(config, "hc_eps", 1e-6)};
}

size_t moe_config_window(const moe_config *config, size_t layer, bool by_default) {
    const char *kind = moe_config_layer_text(config, "layer_types", layer,
                                             by_default ? "sliding_attention" : "full_attention");
    if (strcmp(kind, "sliding_attention") == 0)
        return moe_config_size(config, "sliding_window");
    if (strcmp(kind, "full_attention") != 0)
        moe_config_refuse(config, "layer_types");
    return 0;
}

// Configs write "no upper limit" as Infinity, as 1e308 or as an object.
static void require_unlimited_time_step(const moe_config *config) {
    json_object *limits = moe_json_get(config->values, "time_step_limit");
    double low = 0, high = INFINITY;
    if (moe_json_length(limits) == 2) {
        moe_json_number(json_object_array_get_idx(limits, 0), &low);
        if (!moe_json_number(json_object_array_get_idx(limits, 1), &high))
            high = INFINITY;
    }
    if (low != 0 || high < 1e30)
        moe_config_refuse(config, "time_step_limit");
}

moe_mamba2_config moe_config_mamba2(const moe_config *config, size_t head_dim) {
    moe_mamba2_config mamba = {.heads = moe_config_size(config, "mamba_n_heads"),
                               .head_dim = head_dim,
                               .state_size = moe_config_size(config, "mamba_d_state"),
                               .kernel_size = moe_config_size(config, "mamba_d_conv"),
                               .groups = moe_config_size(config, "mamba_n_groups"),
                               .norm_groups = 1,
                               .convolution_bias =
                                   moe_config_flag(config, "mamba_conv_bias", true)};
    moe_config_require(config, head_dim && mamba.heads % mamba.groups == 0,
                       "the groups of Mamba's heads must divide them, and the heads its width");
    moe_config_expect_flag(config, "mamba_proj_bias", false);
    require_unlimited_time_step(config);
    return mamba;
}

static size_t linear_size(const moe_config *config, const char *inner_key, const char *key) {
    moe_config section = moe_config_section(config, "linear_attn_config");
    return moe_config_has(&section, inner_key) ? moe_config_size(&section, inner_key)
                                               : moe_config_size(config, key);
}

moe_kda_config moe_config_kda(const moe_config *config) {
    moe_config section = moe_config_section(config, "linear_attn_config");
    json_object *bound = moe_json_get(config->values, "linear_lower_bound");
    if (section.values && json_object_object_get_ex(section.values, "gate_lower_bound", NULL))
        bound = moe_json_get(section.values, "gate_lower_bound"); // a null counts
    double decay_floor = 0;
    moe_config_require(config, !bound || (moe_json_number(bound, &decay_floor) && decay_floor < 0),
                       "gate_lower_bound must be negative");
    return (moe_kda_config){
        .decay_floor = (float)decay_floor,
        .heads = linear_size(config, "num_heads", "linear_num_heads"),
        .head_dim = linear_size(config, "head_dim", "linear_head_dim"),
        .kernel_size = linear_size(config, "short_conv_kernel_size", "linear_conv_kernel_dim")};
}

static moe_activation read_activation(const moe_config *config) {
    const char *name = moe_config_text(config, "hidden_act", "silu");
    moe_config_expect_flag(config, "mlp_bias", false);
    if (strcmp(name, "situ") == 0) {
        double beta = moe_config_number(config, "activation_situ_beta", 0);
        return (moe_activation){MOE_ACT_SITU,
                                (float)moe_config_number(config, "activation_situ_linear_beta", 0),
                                beta > 0 ? (float)beta : 1};
    }
    if (strcmp(name, "silu") != 0 && strcmp(name, "swish") != 0)
        moe_config_refuse(config, "hidden_act");
    return (moe_activation){0};
}

moe_mlp_config moe_config_mlp(const moe_config *config) {
    moe_activation activation = read_activation(config);
    return (moe_mlp_config){moe_config_size(config, "intermediate_size"), activation, false};
}

moe_sparse_mlp_config moe_config_experts(const moe_config *config, const char *size_key) {
    // A family's default goes by the last of these.
    const char *count_key = moe_config_has(config, "n_routed_experts")    ? "n_routed_experts"
                            : moe_config_has(config, "num_local_experts") ? "num_local_experts"
                                                                          : "num_experts";
    moe_sparse_mlp_config sparse = {.activation = read_activation(config)};
    sparse.experts = moe_config_size_up_to(config, count_key, MOE_MAX_EXPERTS);
    sparse.intermediate_size = moe_config_size(config, size_key);
    sparse.routing = (moe_routing){
        .scoring = MOE_SCORE_SOFTMAX,
        .top_k = moe_config_size(config, "num_experts_per_tok"),
        .groups = 1,
        .groups_kept = 1,
        .group_best = 1,
        .normalize = moe_config_flag(config, "norm_topk_prob", false),
        .scale = 1,
    };
    moe_config_require(config, sparse.routing.top_k <= sparse.experts,
                       "num_experts_per_tok must not exceed the number of experts");
    return sparse;
}

void moe_config_expert_groups(const moe_config *config, moe_sparse_mlp_config *sparse,
                              size_t best) {
    size_t groups = moe_config_count(config, "n_group", 1);
    size_t kept = moe_config_count(config, "topk_group", groups);
    if (groups <= 1)
        return;
    size_t size = sparse->experts / groups;
    moe_config_require(config,
                       size * groups == sparse->experts && size >= best && kept <= groups &&
                           kept * size >= sparse->routing.top_k,
                       "n_group must divide n_routed_experts, and topk_group groups must hold "
                       "num_experts_per_tok experts");
    sparse->routing.groups = groups;
    sparse->routing.groups_kept = kept;
    sparse->routing.group_best = best;
}

moe_sparse_mlp_config moe_config_sigmoid_experts(const moe_config *config, const char *size_key) {
    moe_sparse_mlp_config sparse = moe_config_experts(config, size_key);
    moe_config_expect_text(config, "scoring_func", "sigmoid");
    sparse.biased = true;
    sparse.shared_intermediate_size =
        sparse.intermediate_size * moe_config_count(config, "n_shared_experts", 0);
    sparse.routing.scoring = MOE_SCORE_SIGMOID;
    sparse.routing.normalize = moe_config_flag(config, "norm_topk_prob", true);
    sparse.routing.scale = (float)moe_config_number(config, "routed_scaling_factor", 1);
    moe_config_expert_groups(config, &sparse, 2);
    return sparse;
}

bool moe_config_is_sparse(const moe_config *config, const moe_binder *binder) {
    if (moe_config_count(config, "moe_layer_freq", 1) != 1)
        moe_config_refuse(config, "moe_layer_freq");
    if (moe_binder_in_draft_head(binder))
        return true;
    bool leading = binder->layer < moe_config_count(config, "first_k_dense_replace", 0);
    const char *kind = moe_config_layer_text(config, "mlp_layer_types", binder->layer,
                                             leading ? "dense" : "sparse");
    if (strcmp(kind, "dense") != 0 && strcmp(kind, "sparse") != 0)
        moe_config_refuse(config, "mlp_layer_types");
    return strcmp(kind, "sparse") == 0;
}

moe_decoder_config moe_config_sigmoid_layer(const moe_config *config, const moe_binder *binder,
                                            moe_mixer_spec mixer) {
    moe_decoder_config layer = {.mixer = mixer};
    if (moe_config_is_sparse(config, binder))
        layer.sparse = moe_config_sigmoid_experts(config, "moe_intermediate_size");
    else
        layer.dense = moe_config_mlp(config);
    return layer;
}

void moe_gguf_translate_sigmoid_experts(moe_gguf_translator *t) {
    static const moe_gguf_key KEYS[] = {{"expert_count", "n_routed_experts"},
                                        {"expert_shared_count", "n_shared_experts"},
                                        {"expert_feed_forward_length", "moe_intermediate_size"},
                                        {0}};
    moe_gguf_set_all(t, KEYS);
    moe_gguf_set(t, "first_k_dense_replace", moe_gguf_get(t, "leading_dense_block_count", 0));
    moe_gguf_set(t, "routed_scaling_factor", moe_gguf_get(t, "expert_weights_scale", 1));
    moe_gguf_set_flag(t, "norm_topk_prob", moe_gguf_get(t, "expert_weights_norm", 0) != 0);
    double groups = moe_gguf_get(t, "expert_group_count", 1);
    moe_gguf_set(t, "n_group", fmax(groups, 1));
    moe_gguf_set(t, "topk_group",
                 groups > 1 ? moe_gguf_get(t, "expert_group_used_count", groups) : 1);
    double gating = moe_gguf_get(t, "expert_gating_func", MOE_GGUF_SIGMOID);
    moe_gguf_set_text(t, "scoring_func",
                      gating == MOE_GGUF_SIGMOID   ? "sigmoid"
                      : gating == MOE_GGUF_SOFTMAX ? "softmax"
                                                   : "unknown");
}

// A recurrent layer is one without KV heads.
static void translate_recurrent_layers(moe_gguf_translator *t) {
    json_object *kinds = moe_gguf_put(t, t->config, "layer_types", json_object_new_array());
    for (size_t layer = 0; layer < moe_gguf_layers(t); layer++) {
        bool attends = moe_gguf_get_at(t, "attention.head_count_kv", layer, 0) > 0;
        moe_gguf_put(t, kinds, NULL,
                     json_object_new_string(attends ? "full_attention" : "linear_attention"));
    }
}

void moe_gguf_translate_mamba2(moe_gguf_translator *t) {
    static const moe_gguf_key KEYS[] = {{"ssm.time_step_rank", "mamba_n_heads"},
                                        {"ssm.state_size", "mamba_d_state"},
                                        {"ssm.conv_kernel", "mamba_d_conv"},
                                        {"ssm.group_count", "mamba_n_groups"},
                                        {0}};
    moe_gguf_set_all(t, KEYS);
    moe_gguf_set(t, "mamba_head_dim",
                 moe_gguf_get(t, "ssm.inner_size", NAN) /
                     moe_gguf_get(t, "ssm.time_step_rank", NAN));
    translate_recurrent_layers(t);
}

void moe_gguf_translate_kda(moe_gguf_translator *t) {
    static const moe_gguf_key KEYS[] = {{"attention.head_count", "linear_num_heads"},
                                        {"kda.head_dim", "linear_head_dim"},
                                        {"kda.gate_lower_bound", "linear_lower_bound"},
                                        {"ssm.conv_kernel", "linear_conv_kernel_dim"},
                                        {0}};
    moe_gguf_set_all(t, KEYS);
    translate_recurrent_layers(t);
}

void moe_gguf_translate_dsa(moe_gguf_translator *t) {
    static const moe_gguf_key KEYS[] = {{"attention.indexer.head_count", "index_n_heads"},
                                        {"attention.indexer.key_length", "index_head_dim"},
                                        {"attention.indexer.top_k", "index_topk"},
                                        {0}};
    moe_gguf_set_all(t, KEYS);
    if (!moe_gguf_get_value(t, "attention.indexer.types"))
        return;
    json_object *kinds = moe_gguf_put(t, t->config, "indexer_types", json_object_new_array());
    for (size_t layer = 0; layer < moe_gguf_layers(t); layer++) {
        bool own = moe_gguf_get_at(t, "attention.indexer.types", layer, 1) != 0;
        moe_gguf_put(t, kinds, NULL, json_object_new_string(own ? "full" : "shared"));
    }
}
