#include "models/deepseek_v41/config.h"

#include "models/block_config.h"
#include "models/deepseek_v4/common.h"

// The KV cache is quantized in groups of this many numbers.
enum { QUANT_GROUP = 32, MAX_WIDTH = 1 << 16, MAX_LISTED = 1 << 20 };

// The part that each layer plays. The config's lists go on into the draft stages, which have only
// their windows.
static void read_roles(const moe_config *config, size_t layers, moe_windowed_role *roles) {
    size_t values[MOE_MAX_LAYERS] = {0};
    size_t count = moe_config_list(config, "compress_ratios", values, layers, MAX_WIDTH);
    moe_config_require(config, count >= layers, "compress_ratios must cover every layer");
    for (size_t i = 0; i < MOE_MAX_LAYERS; i++)
        roles[i] = (moe_windowed_role){.ratio = (uint16_t)values[i]};
    count = moe_config_list(config, "kv_source_layer_ids", values, MOE_MAX_LAYERS, MOE_MAX_LAYERS);
    for (size_t i = 0; i < moe_min(count, MOE_MAX_LAYERS); i++)
        roles[values[i]].compresses = roles[values[i]].ratio;
    count =
        moe_config_list(config, "index_source_layer_ids", values, MOE_MAX_LAYERS, MOE_MAX_LAYERS);
    for (size_t i = 0; i < moe_min(count, MOE_MAX_LAYERS); i++)
        roles[values[i]].indexes = roles[values[i]].ratio;
}

// A negative layer, or none, means that every indexer looks at all rows.
static void read_candidates(const moe_config *config, size_t layers, const moe_windowed_role *roles,
                            moe_windowed_config *windowed) {
    const char *key = "candidate_source_layer_id";
    int64_t layer = 0;
    if (!moe_config_has(config, key) ||
        (moe_json_integer(moe_json_get(config->values, key), &layer) && layer < 0))
        return;
    windowed->block_layer = moe_config_count(config, key, 0);
    if (windowed->block_layer >= layers)
        return;
    windowed->block = moe_config_size_up_to(config, "candidate_block_size", MAX_WIDTH);
    windowed->blocks = moe_config_size_up_to(config, "candidate_topk_blocks", MAX_LISTED);
    moe_config_require(config, roles[windowed->block_layer].indexes,
                       "candidate_source_layer_id must be one of index_source_layer_ids");
}

// What all layers have in common, and every layer's role.
static moe_windowed_config read_attention(const moe_config *config, size_t layers,
                                          moe_windowed_role roles[MOE_MAX_LAYERS]) {
    moe_windowed_config windowed = {.mqa = moe_config_mqa(config)};
    windowed.indexer = moe_config_indexer(config);
    moe_mqa_config *mqa = &windowed.mqa;
    mqa->window_quant = MOE_KV_FP8;
    mqa->rope =
        moe_config_rope(config, moe_config_size(config, "qk_rope_head_dim"), MOE_WHOLE_HEADS);
    mqa->rope.magnitude = 1;
    moe_config_require(
        config,
        mqa->width % QUANT_GROUP == 0 && windowed.indexer.width % QUANT_GROUP == 0 &&
            mqa->rope.width <= moe_min(mqa->width, windowed.indexer.width),
        "head_dim and index_head_dim must be multiples of 32, and at least qk_rope_head_dim");
    read_roles(config, layers, roles);
    read_candidates(config, layers, roles, &windowed);
    return windowed;
}

moe_windowed_config moe_deepseek_v41_attention(const moe_config *config, const moe_binder *binder) {
    moe_windowed_role roles[MOE_MAX_LAYERS];
    moe_windowed_config windowed = read_attention(config, binder->architecture->layers, roles);
    windowed.role = roles[binder->layer];
    for (size_t i = 0; i <= binder->layer; i++)
        if (roles[i].compresses)
            windowed.source_ratio = roles[i].ratio;
    moe_config_compress_rope(config, &windowed.mqa.rope, windowed.role.ratio);
    return windowed;
}

// Layer `user` needs the rows or the selection that `source` made in the same step.
static void join(const moe_config *config, moe_architecture *shape, const moe_windowed_role *roles,
                 size_t source, size_t user) {
    moe_config_require(config, roles[source].indexes && roles[source].ratio == roles[user].ratio,
                       "a layer must have the same entry in compress_ratios as its source in "
                       "kv_source_layer_ids, which must be in index_source_layer_ids too, and as "
                       "any candidate_source_layer_id that it uses");
    for (size_t i = source + 1; i <= user; i++)
        shape->joined[i] = true;
}

static void join_layers(const moe_config *config, moe_architecture *shape) {
    moe_windowed_role roles[MOE_MAX_LAYERS];
    moe_windowed_config windowed = read_attention(config, shape->layers, roles);
    for (size_t i = 0, source = 0; i < shape->layers; i++) {
        if (roles[i].compresses)
            source = i;
        if (!roles[i].ratio)
            continue;
        moe_config_require(config, roles[source].compresses,
                           "the first layer that compresses must be in kv_source_layer_ids");
        join(config, shape, roles, source, i);
        if (roles[i].indexes && windowed.blocks && i > windowed.block_layer)
            join(config, shape, roles, windowed.block_layer, i);
    }
    shape->shared_indexes = windowed.indexer.top_k + windowed.blocks;
    shape->handover = moe_compressor_handover(&windowed);
}

void moe_deepseek_v41_read_shape(const moe_config *config, moe_architecture *shape) {
    shape->streams = moe_config_size_up_to(config, "hc_mult", MOE_MAX_STREAMS);
    // A share for each stream, in as many numbers as keep every row on a cache line.
    shape->carried = moe_round_up(shape->streams, 64 / sizeof(float));
    moe_config outer = moe_config_at(config, config->top_level);
    shape->has_image_token = moe_config_has(&outer, "image_token_id");
    shape->image_token = moe_config_count(&outer, "image_token_id", 0);
    join_layers(config, shape);
}

moe_engram_config moe_deepseek_v41_engram(const moe_config *config, const moe_binder *binder) {
    moe_engram_config engram = {0};
    size_t tables = moe_config_list(config, "engram_layer_ids", engram.layers,
                                    MOE_MAX_ENGRAM_TABLES, MOE_MAX_LAYERS);
    if (tables > MOE_MAX_ENGRAM_TABLES)
        moe_config_refuse(config, "engram_layer_ids");
    if (!tables || moe_binder_in_draft_head(binder) || moe_failed(config->error))
        return engram;
    engram.tables = tables;
    size_t sizes =
        moe_config_list(config, "engram_num_embeddings", engram.rows, tables, (size_t)1 << 40);
    moe_config_require(config, sizes == tables,
                       "engram_num_embeddings must be as long as engram_layer_ids");
    engram.longest = moe_config_size_up_to(config, "engram_max_ngram_size", MOE_MAX_ENGRAM_ORDER);
    engram.heads = moe_config_size_up_to(config, "engram_n_heads", MOE_MAX_ENGRAM_HEADS);
    engram.width = moe_config_size(config, "engram_head_dim");
    engram.least_rows = moe_config_size(config, "engram_vocab_size");
    engram.classes = moe_config_size(config, "engram_compressed_vocab_size");
    engram.padding = moe_config_count(config, "engram_pad_token_id", 2);
    moe_config_require(config,
                       engram.longest >= 2 && engram.padding < binder->architecture->vocabulary,
                       "engram_max_ngram_size must be 2 or more, and engram_pad_token_id a token");
    return engram;
}

moe_sparse_mlp_config moe_deepseek_v41_experts(const moe_config *config, const moe_binder *binder) {
    moe_sparse_mlp_config sparse = moe_config_sqrt_softplus_experts(config);
    moe_routing *routing = &sparse.routing;
    if (moe_config_number(config, "gate_temp", 1) != 1)
        moe_config_refuse(config, "gate_temp");
    if (moe_binder_in_draft_head(binder)) {
        sparse.experts = moe_config_count(config, "dspark_n_routed_experts", sparse.experts);
        routing->top_k = moe_config_count(config, "dspark_num_experts_per_tok", routing->top_k);
        moe_config_require(
            config,
            routing->top_k && routing->top_k <= sparse.experts && sparse.experts <= MOE_MAX_EXPERTS,
            "dspark_n_routed_experts must be from dspark_num_experts_per_tok to 16384");
    }
    routing->normalize = moe_config_flag(config, "norm_topk_prob", true) && routing->top_k > 1;
    return sparse;
}
