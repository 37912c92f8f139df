// DeepSeek V2 and V3: latent attention, and a mixture with shared experts and grouped routing.
#include <math.h>
#include <string.h>

#include "models/mtp.h"
#include "nn/rope.h"

static void read_attention(const moe_config *config, moe_architecture *model) {
    moe_mla_config *latent = &model->latent;
    latent->heads = moe_config_size(config, "num_attention_heads");
    latent->latent = moe_config_size(config, "kv_lora_rank");
    latent->key_width = moe_config_size(config, "qk_nope_head_dim");
    latent->value_width = moe_config_size(config, "v_head_dim");
    latent->query_rank = moe_config_count(config, "q_lora_rank", 0);
    if (moe_config_flag(config, "attention_bias", false))
        moe_config_refuse(config, "attention_bias");

    moe_rope_config *rope = &model->rope;
    moe_config_rope(config, rope, moe_config_size(config, "qk_rope_head_dim"), 1);
    if (moe_config_flag(config, "rope_interleave", true))
        rope->pairs = MOE_PAIRS_ADJACENT;
    moe_config section = moe_config_rope_section(config);
    double strength =
        rope->scaling == MOE_ROPE_PLAIN ? 0 : moe_config_number(&section, "mscale_all_dim", 0);
    double magnitude = moe_yarn_magnitude(rope->factor, strength);
    latent->scale =
        (float)(magnitude * magnitude / sqrt((double)(latent->key_width + rope->width)));
}

static void read_common(const moe_config *config, moe_architecture *model, size_t dense_layers,
                        double route_scale) {
    moe_config_trunk(config, model, 1e-6);
    read_attention(config, model);
    moe_config_experts(config, model, "moe_intermediate_size");
    moe_sparse_mlp_config *moe = &model->moe;
    moe->shared_intermediate_size =
        moe->intermediate_size * moe_config_count(config, "n_shared_experts", 0);
    moe->routing.scale = (float)moe_config_number(config, "routed_scaling_factor", route_scale);
    if (moe_config_count(config, "moe_layer_freq", 1) != 1)
        moe_config_refuse(config, "moe_layer_freq");

    dense_layers = moe_config_count(config, "first_k_dense_replace", dense_layers);
    if (dense_layers)
        model->intermediate_size = moe_config_size(config, "intermediate_size");
    for (size_t i = 0; i < model->layers; i++) {
        model->layer[i].mixer = MOE_MIXER_MLA;
        model->layer[i].sparse = i >= dense_layers;
    }
}

static void read_groups(const moe_config *config, moe_sparse_mlp_config *moe, size_t best) {
    size_t groups = moe_config_count(config, "n_group", 1);
    size_t kept = moe_config_count(config, "topk_group", groups);
    if (groups <= 1)
        return;
    size_t size = moe->experts / groups;
    moe_config_require(config,
                       size * groups == moe->experts && size >= best && kept <= groups &&
                           kept * size >= moe->routing.top_k,
                       "n_group must divide n_routed_experts, and topk_group groups must hold "
                       "num_experts_per_tok experts");
    moe->routing.groups = groups;
    moe->routing.groups_kept = kept;
    moe->routing.group_best = best;
}

static void read_v2(const moe_config *config, moe_architecture *model) {
    read_common(config, model, 0, 1);
    // As in transformers and MLX, norm_topk_prob has no effect in this family.
    model->moe.routing.normalize = false;
    if (strcmp(moe_config_text(config, "scoring_func", "softmax"), "softmax") != 0)
        moe_config_refuse(config, "scoring_func");
    const char *method = moe_config_text(config, "topk_method", "greedy");
    if (strcmp(method, "group_limited_greedy") == 0)
        read_groups(config, &model->moe, 1);
    else if (strcmp(method, "greedy") != 0)
        moe_config_refuse(config, "topk_method");
}

static void read_v3(const moe_config *config, moe_architecture *model) {
    read_common(config, model, 3, 2.5);
    if (strcmp(moe_config_text(config, "scoring_func", "sigmoid"), "sigmoid") != 0)
        moe_config_refuse(config, "scoring_func");
    model->moe.biased = true;
    model->moe.routing.scoring = MOE_SCORE_SIGMOID;
    model->moe.routing.normalize = moe_config_flag(config, "norm_topk_prob", true);
    read_groups(config, &model->moe, 2);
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

static const moe_default V3_DEFAULTS[] = {
    {"vocab_size", 129280},
    {"hidden_size", 7168},
    {"num_hidden_layers", 61},
    {"num_attention_heads", 128},
    {"max_position_embeddings", 4096},
    {"intermediate_size", 18432},
    {"kv_lora_rank", 512},
    {"q_lora_rank", 1536},
    {"qk_nope_head_dim", 128},
    {"qk_rope_head_dim", 64},
    {"v_head_dim", 128},
    {"num_experts", 256},
    {"n_shared_experts", 1},
    {"moe_intermediate_size", 2048},
    {"num_experts_per_tok", 8},
    {"n_group", 8},
    {"topk_group", 4},
    {0},
};

const moe_family moe_deepseek_v2 = MOE_DECODER_FAMILY("deepseek_v2", V2_DEFAULTS, read_v2);
const moe_family moe_deepseek_v3 =
    MOE_DRAFTING_FAMILY("deepseek_v3", V3_DEFAULTS, read_v3, &moe_deepseek_mtp);
