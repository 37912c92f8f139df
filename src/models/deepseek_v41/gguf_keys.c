// DeepSeek V4.1's GGUF metadata.
#include <math.h>

#include "models/block_config.h"
#include "models/deepseek_v41/config.h"

// The file lists every head's count of rows, table after table, where the config gives each table's
// total and the size that the heads' primes begin from.
static void translate_engram(moe_gguf_translator *t) {
    size_t tables = moe_json_length(moe_gguf_get_value(t, "ple.layers"));
    size_t heads = moe_json_length(moe_gguf_get_value(t, "ple.head_vocab_sizes"));
    if (!tables)
        return;
    moe_gguf_set(t, "engram_vocab_size", moe_gguf_get(t, "ple.head_vocab_sizes", NAN));
    moe_gguf_set(t, "engram_compressed_vocab_size",
                 moe_gguf_get(t, "engram.token_map.max", NAN) + 1);
    json_object *totals =
        moe_gguf_put(t, t->config, "engram_num_embeddings", json_object_new_array());
    for (size_t table = 0, each = heads / tables; table < tables; table++) {
        double rows = 0;
        for (size_t head = 0; head < each; head++)
            rows += moe_gguf_get_at(t, "ple.head_vocab_sizes", table * each + head, 0);
        moe_gguf_put_number(t, totals, NULL, rows);
    }
}

void moe_deepseek_v41_translate_gguf(moe_gguf_translator *t) {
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
        {"attention.indexer.candidate_source_layer", "candidate_source_layer_id"},
        {"attention.indexer.candidate_top_k_blocks", "candidate_topk_blocks"},
        {"attention.indexer.candidate_block_size", "candidate_block_size"},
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
        {"ple.ngram_size", "engram_max_ngram_size"},
        {"ple.heads_per_ngram", "engram_n_heads"},
        {"embedding_length_per_layer_input", "engram_head_dim"},
        {"engram.pad_token_id", "engram_pad_token_id"},
        {0},
    };
    static const moe_gguf_key LISTS[] = {
        {"attention.compress_ratios", "compress_ratios"},
        {"attention.kv_source_layers", "kv_source_layer_ids"},
        {"attention.indexer.source_layers", "index_source_layer_ids"},
        {"ple.layers", "engram_layer_ids"},
        {0},
    };
    moe_gguf_set_all(t, KEYS);
    moe_gguf_set_lists(t, LISTS);
    translate_engram(t);
}
