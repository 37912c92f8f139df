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

moe_mla_config moe_config_mla(const moe_config *config) {
    moe_mla_config mla = {.heads = moe_config_size(config, "num_attention_heads")};
    mla.latent = moe_config_size(config, "kv_lora_rank");
    mla.key_width = moe_config_size(config, "qk_nope_head_dim");
    mla.value_width = moe_config_size(config, "v_head_dim");
    mla.query_rank = moe_config_count(config, "q_lora_rank", 0);
    mla.epsilon = 1e-6F; // as in transformers, whatever rms_norm_eps says
    moe_config_expect_flag(config, "attention_bias", false);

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

static void require_swiglu(const moe_config *config) {
    if (strcmp(moe_config_text(config, "hidden_act", "silu"), "swish") != 0)
        moe_config_expect_text(config, "hidden_act", "silu");
    moe_config_expect_flag(config, "mlp_bias", false);
}

moe_mlp_config moe_config_mlp(const moe_config *config) {
    require_swiglu(config);
    return (moe_mlp_config){.intermediate_size = moe_config_size(config, "intermediate_size")};
}

moe_sparse_mlp_config moe_config_experts(const moe_config *config, const char *size_key) {
    // A family's default goes by the last of these.
    const char *count_key = moe_config_has(config, "n_routed_experts")    ? "n_routed_experts"
                            : moe_config_has(config, "num_local_experts") ? "num_local_experts"
                                                                          : "num_experts";
    require_swiglu(config);
    moe_sparse_mlp_config sparse = {.experts =
                                        moe_config_size_up_to(config, count_key, MOE_MAX_EXPERTS)};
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
