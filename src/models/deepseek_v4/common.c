#include "models/deepseek_v4/common.h"

#include "models/block_config.h"

enum { MAX_WIDTH = 1 << 16, MAX_LISTED = 1 << 20 };

moe_mqa_config moe_config_mqa(const moe_config *config) {
    moe_mqa_config mqa = {.window_quant = MOE_KV_F32};
    mqa.heads = moe_config_size_up_to(config, "num_attention_heads", MAX_WIDTH);
    mqa.width = moe_config_size_up_to(config, "head_dim", MAX_WIDTH);
    mqa.query_rank = moe_config_size(config, "q_lora_rank");
    mqa.groups = moe_config_size(config, "o_groups");
    mqa.output_rank = moe_config_size(config, "o_lora_rank");
    mqa.window = moe_config_size_up_to(config, "sliding_window", MAX_LISTED);
    if (moe_config_count(config, "num_key_value_heads", 1) != 1)
        moe_config_refuse(config, "num_key_value_heads");
    moe_config_expect_flag(config, "attention_bias", false);
    moe_config_require(config, mqa.heads * mqa.width % mqa.groups == 0,
                       "o_groups must divide the outputs of the attention heads");
    return mqa;
}

moe_indexer_config moe_config_indexer(const moe_config *config) {
    moe_indexer_config indexer;
    indexer.heads = moe_config_size_up_to(config, "index_n_heads", MAX_WIDTH);
    indexer.width = moe_config_size_up_to(config, "index_head_dim", MAX_WIDTH);
    indexer.top_k = moe_config_size_up_to(config, "index_topk", MAX_LISTED);
    return indexer;
}

moe_sparse_mlp_config moe_config_sqrt_softplus_experts(const moe_config *config) {
    moe_sparse_mlp_config sparse = moe_config_experts(config, "moe_intermediate_size");
    moe_config_expect_text(config, "scoring_func", "sqrtsoftplus");
    sparse.biased = true;
    sparse.shared_intermediate_size =
        sparse.intermediate_size * moe_config_count(config, "n_shared_experts", 1);
    sparse.activation.limit = (float)moe_config_number(config, "swiglu_limit", 0);
    sparse.routing.scoring = MOE_SCORE_SQRT_SOFTPLUS;
    sparse.routing.scale = (float)moe_config_number(config, "routed_scaling_factor", 1.5);
    return sparse;
}

void moe_config_compress_rope(const moe_config *config, moe_rope_config *rope, bool compresses) {
    double theta = moe_config_number(config, "compress_rope_theta", 160000);
    moe_config_require(config, theta > 1, "compress_rope_theta must exceed 1");
    if (compresses)
        rope->theta = theta;
    else
        rope->scaling = MOE_ROPE_PLAIN;
}

void moe_deepseek_v4_translate_gguf(moe_gguf_translator *t) {
    static const moe_gguf_key KEYS[] = {
        {"attention.key_length", "head_dim"},
        {"attention.q_lora_rank", "q_lora_rank"},
        {"attention.sliding_window", "sliding_window"},
        {"attention.output_group_count", "o_groups"},
        {"attention.output_lora_rank", "o_lora_rank"},
        {"attention.compress_rope_freq_base", "compress_rope_theta"},
        {"attention.indexer.head_count", "index_n_heads"},
        {"attention.indexer.key_length", "index_head_dim"},
        {"attention.indexer.top_k", "index_topk"},
        {"rope.dimension_count", "qk_rope_head_dim"},
        {"hyper_connection.count", "hc_mult"},
        {"hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters"},
        {"hyper_connection.epsilon", "hc_eps"},
        {"expert_count", "n_routed_experts"},
        {"expert_shared_count", "n_shared_experts"},
        {"expert_feed_forward_length", "moe_intermediate_size"},
        {"expert_weights_scale", "routed_scaling_factor"},
        {"expert_weights_norm", "norm_topk_prob"},
        {"swiglu_clamp_exp", "swiglu_limit"},
        {0},
    };
    static const moe_gguf_key LISTS[] = {{"attention.compress_ratios", "compress_ratios"}, {0}};
    moe_gguf_set_all(t, KEYS);
    moe_gguf_set_lists(t, LISTS);
}

// DeepSeek's own names come first, and then those of mlx-vlm and transformers.
const moe_rename MOE_DEEPSEEK_V4_TENSORS[] = {
    {"embed_tokens", "embed"},
    {"*lm_head", "*head"},
    {"hc_head_*", "hc_head_*|hc_head.*|hc_head.hc_*"},
    {"hc_attn_*", "hc_attn_*|attn_hc.*"},
    {"hc_ffn_*", "hc_ffn_*|ffn_hc.*"},
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},

    {"attn.wq_*", "attn.wq_*|self_attn.q_*_proj"},
    {"attn.wo_*", "attn.wo_*|self_attn.o_*_proj"},
    {"attn.q_norm", "attn.q_norm|self_attn.q_a_norm"},
    {"attn.kv_norm", "attn.kv_norm|attn.norm|self_attn.kv_norm"},
    {"attn.attn_sink", "attn.attn_sink|self_attn.sinks"},
    {"attn.indexer.wq_b", "attn.indexer.wq_b|self_attn.compressor.indexer.q_b_proj"},
    {"attn.indexer.weights_proj",
     "attn.indexer.weights_proj|self_attn.compressor.indexer.scorer.weights_proj"},
    {"attn.indexer.compressor.w*",
     "attn.indexer.compressor.w*|self_attn.compressor.indexer.*_proj"},
    {"attn.indexer.compressor.ape",
     "attn.indexer.compressor.ape|self_attn.compressor.indexer.position_bias"},
    {"attn.indexer.compressor.norm",
     "attn.indexer.compressor.norm|self_attn.compressor.indexer.kv_norm"},
    {"attn.compressor.w*", "attn.compressor.w*|self_attn.compressor.*_proj"},
    {"attn.compressor.ape", "attn.compressor.ape|self_attn.compressor.position_bias"},
    {"attn.compressor.norm", "attn.compressor.norm|self_attn.compressor.kv_norm"},
    {"attn.wkv", "attn.wkv|self_attn.kv_proj"},

    {"mlp.gate.e_score_correction_bias", "ffn.gate.bias|ffn.gate.e_score_correction_bias"},
    {"mlp.*.gate_proj", "ffn.*.w1|ffn.*.gate_proj"},
    {"mlp.*.up_proj", "ffn.*.w3|ffn.*.up_proj"},
    {"mlp.*.down_proj", "ffn.*.w2|ffn.*.down_proj"},
    {"mlp.*", "ffn.*"},
    {0},
};
