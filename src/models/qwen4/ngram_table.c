#include "models/qwen4/ngram_table.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "quant/dtype.h"

#define TABLE "ple.ple_embedding.ngram_embedding"

// The original's names, mlx-vlm's, and mlx-lm's, which has a shard for each head. A table in one
// piece may have no number.
static moe_names shard_names(char name[256], size_t index) {
    snprintf(name, 256, TABLE ".shard_%zu|" TABLE ".shards.%zu|" TABLE ".%zu%s", index, index,
             index, index ? "" : "|" TABLE);
    return MOE_NAMES(name, "");
}

static size_t rows_of(const moe_tensor *tensor) {
    return tensor && tensor->rank ? tensor->shape[0] : 1;
}

// The FP8 release has one scale for all shards together, under a name of its own.
static bool locate_with_common_scale(const moe_binder *binder, const moe_tensor *codes,
                                     size_t width, moe_stored *shard) {
    const moe_tensor *scale = moe_binder_find(binder, MOE_NAMES(TABLE ".weight_scale", ""));
    if (!scale || !codes || strcmp(codes->dtype, "F8_E4M3") != 0 || codes->rank != 2 ||
        !codes->bytes || codes->shape[1] != width || moe_tensor_span(codes) != codes->bytes)
        return false;
    moe_quant_type type = moe_dtype_named(scale->dtype).encoding;
    if (!moe_is_wide_float(type) || scale->bytes != moe_block_bytes(type))
        return false;
    size_t rows = rows_of(codes);
    *shard = (moe_stored){
        .matrix = {.rows = rows,
                   .cols = width,
                   .encoding = MOE_FP8,
                   .bits = 8,
                   .group = width,
                   .scale_type = type,
                   .tile_rows = rows},
        .stack = 1,
        .tensor = {codes, scale},
        .extent = {{codes->file, codes->offset, codes->bytes},
                   {scale->file, scale->offset, scale->bytes}},
    };
    return true;
}

static void find_shards(moe_binder *binder, size_t width) {
    char name[256];
    size_t count = 0;
    // Cutting a small table into many parts leaves the last ones empty.
    for (const moe_tensor *next;
         (next = moe_binder_find(binder, shard_names(name, count))) && next->bytes;)
        count++;
    moe_stored *shards = moe_binder_alloc(binder, moe_max(count, 1), sizeof *shards);
    if (!shards)
        return;
    binder->lookup->shards = shards;
    binder->lookup->shard_count = moe_max(count, 1);

    // MTPLX and GGUF files keep the table of their one such layer outside the layers.
    const char *module = binder->checkpoint->gguf_tensors ? "per_layer_token_embd" : "ngram";
    const moe_tensor *whole = count ? NULL : moe_stored_tensor(binder->checkpoint, module);
    bool apart = whole || binder->checkpoint->gguf_tensors;
    if (apart)
        moe_stored_locate(binder->checkpoint, module, 1, rows_of(whole), width, shards,
                          binder->error);
    for (size_t i = 0; !apart && i < binder->lookup->shard_count; i++) {
        moe_names names = shard_names(name, i);
        const moe_tensor *codes = moe_binder_find(binder, names);
        moe_binder_skip(binder, names);
        if (!locate_with_common_scale(binder, codes, width, &shards[i]))
            moe_binder_locate(binder, names, 1, rows_of(codes), width, &shards[i]);
    }
}

static void check_heads(moe_binder *binder, const moe_ngram_hash *hash) {
    uint64_t rows = 0;
    for (size_t i = 0; i < binder->lookup->shard_count; i++)
        rows += binder->lookup->shards[i].matrix.rows;
    for (size_t head = 0; head < hash->heads; head++) {
        int64_t size = hash->sizes[head], offset = hash->offsets[head];
        if (size < 1 || offset < 0 || (uint64_t)offset + (uint64_t)size > rows)
            moe_fail(binder->error, MOE_ERROR_INPUT,
                     "%s: the ngram_embedding of layer %zu has %" PRIu64
                     " rows, but head %zu takes "
                     "%" PRId64 " from row %" PRId64 " on; " MOE_MALFORMED_REMEDY,
                     binder->checkpoint->name, binder->layer, rows, head, size, offset);
    }
}

void moe_bind_ngram_table(moe_binder *binder, moe_ngram_hash *hash) {
    *binder->lookup =
        (moe_lookup){.rows_per_token = hash->heads, .choose = moe_ngram_rows, .context = hash};
    find_shards(binder, hash->config.width / hash->heads);
    if (!moe_failed(binder->error))
        check_heads(binder, hash);
}
