// DeepSeek V4.1's GGUF metadata.
#include <math.h>

#include "models/deepseek_v4/common.h"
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
        {"attention.indexer.candidate_source_layer", "candidate_source_layer_id"},
        {"attention.indexer.candidate_top_k_blocks", "candidate_topk_blocks"},
        {"attention.indexer.candidate_block_size", "candidate_block_size"},
        {"ple.ngram_size", "engram_max_ngram_size"},
        {"ple.heads_per_ngram", "engram_n_heads"},
        {"embedding_length_per_layer_input", "engram_head_dim"},
        {"engram.pad_token_id", "engram_pad_token_id"},
        {0},
    };
    static const moe_gguf_key LISTS[] = {
        {"attention.kv_source_layers", "kv_source_layer_ids"},
        {"attention.indexer.source_layers", "index_source_layer_ids"},
        {"ple.layers", "engram_layer_ids"},
        {0},
    };
    moe_deepseek_v4_translate_gguf(t);
    moe_gguf_set_all(t, KEYS);
    moe_gguf_set_lists(t, LISTS);
    translate_engram(t);
}
