#include "prompt_cache/identity.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "format/checksums.h"
// A hash of the sources that decide any bit of the state, written by the build.
#include "numerics_version.h"

enum { SAMPLED_TENSORS = 2048, READS_AT_ONCE = 32, BLOCK = MOE_DIRECT_ALIGNMENT };

// Hashing all the weights would take minutes. A file's change time cannot be set back, so no edit
// goes unnoticed; the price is that a copied or moved model starts afresh.
static void describe_file(moe_buffer *text, moe_file_stamp stamp) {
    moe_buffer_printf(text, "%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", stamp.inode, stamp.size,
                      stamp.changed);
}

static void describe_weights(moe_buffer *text, const moe_engine *engine) {
    const moe_checkpoint *checkpoint = engine->model->checkpoint;
    char *folder = realpath(checkpoint->source->location, NULL);
    moe_buffer_printf(text, "%s\n", folder ? folder : checkpoint->source->location);
    free(folder);
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        const moe_checksums *checksums = checkpoint->files[i].checksums;
        describe_file(text, moe_reader_stamp(engine->reader, i));
        if (checksums)
            moe_buffer_append(text, checksums->expected, checksums->count * sizeof(uint64_t));
    }
}

// In a read-only image with fixed times, two models can agree in all but their bytes. Training
// changes a tensor throughout, so one block of each tells them apart.
static bool sample_tensors(moe_buffer *text, const moe_engine *engine, moe_error *error) {
    const moe_checkpoint *checkpoint = engine->model->checkpoint;
    size_t tensors = checkpoint->tensor_count, count = moe_min(tensors, SAMPLED_TENSORS);
    char *blocks = aligned_alloc(BLOCK, (size_t)READS_AT_ONCE * BLOCK);
    moe_read reads[READS_AT_ONCE];
    if (!blocks)
        return moe_fail_memory(error);
    for (size_t next = 0; next < count && !moe_failed(error);) {
        size_t started = 0;
        for (; next < count && started < READS_AT_ONCE; next++) {
            const moe_tensor *tensor = &checkpoint->tensors[next * tensors / count];
            const moe_weight_file *file = &checkpoint->files[tensor->file];
            if (!tensor->bytes || file->checksums)
                continue;
            uint64_t offset = moe_round_down(tensor->offset + tensor->bytes / 2, BLOCK);
            moe_range range = {tensor->file, offset,
                               moe_min(file->source_file->size - offset, BLOCK),
                               blocks + started * BLOCK};
            reads[started] = (moe_read){.ranges = {range}, .count = 1};
            moe_reader_submit(engine->reader, &reads[started++], true);
        }
        for (moe_read *read = reads; read < reads + started; read++)
            if (moe_reader_wait(engine->reader, read, error))
                moe_buffer_printf(text, "%" PRIx64 " ",
                                  (uint64_t)XXH3_64bits(read->ranges->to, read->ranges->bytes));
    }
    free(blocks);
    return !moe_failed(error);
}

static moe_cache_key key_of(const void *bytes, size_t length) {
    XXH128_hash_t hash = XXH3_128bits(bytes, length);
    return (moe_cache_key){hash.high64, hash.low64};
}

// A rank's state depends on the ranks before it, and the hidden states that rank 0 keeps on all.
static bool add_other_ranks(moe_ring *ring, moe_cache_key *key, moe_error *error) {
    moe_cache_key *all = calloc(moe_ring_size(ring), sizeof *all);
    bool ok = all ? moe_ring_gather(ring, key, sizeof *key, all, error) : moe_fail_memory(error);
    if (ok)
        *key = key_of((moe_cache_key[]){*key, key_of(all, moe_ring_size(ring) * sizeof *all)},
                      2 * sizeof *key);
    free(all);
    return ok;
}

bool moe_cache_identity(const moe_engine *engine, bool lasting, moe_cache_key *key,
                        moe_error *error) {
    const moe_checkpoint *checkpoint = engine->model->checkpoint;
    const moe_backend *device = engine->machine.backend[MOE_TIER_DEVICE];
    const char *config = json_object_to_json_string(checkpoint->config);
    // Some families derive table rows from the tokenizer.
    const moe_source_file *tokenizer = moe_source_find(checkpoint->source, "tokenizer.json");
    moe_buffer text = {.failed = !config};
    moe_buffer_printf(&text, "%s\nprecision %d, %zu layers on %s\n%s\n", MOE_NUMERICS_VERSION,
                      engine->machine.backend[MOE_TIER_HOST]->precision,
                      engine->plan.stage[MOE_TIER_DEVICE].layers.end,
                      device ? device->name : "no GPU", config ? config : "");
    if (engine->machine.backend[MOE_TIER_HOST]->int8_kv)
        moe_buffer_printf(&text, "8-bit KV cache\n");
    if (*engine->machine.traits.driver)
        moe_buffer_printf(&text, "driver %s\n", engine->machine.traits.driver);
    if (engine->model->overrides.yarn)
        moe_buffer_printf(&text, "YaRN %a\n", engine->model->overrides.yarn);
    if (engine->ring)
        moe_buffer_printf(&text, "layers from %zu to %zu\n", engine->model->layers.first,
                          engine->model->layers.end);
    if (moe_engine_has_draft_head(engine)) // its state lies in the same pages
        moe_buffer_printf(&text, "with the draft head\n");
    describe_weights(&text, engine);
    if (tokenizer)
        describe_file(&text, tokenizer->stamp);
    bool ok = (!lasting || sample_tensors(&text, engine, error)) &&
              (!text.failed || moe_fail_memory(error));
    *key = key_of(text.data, text.length);
    moe_buffer_free(&text);
    return ok && (!engine->ring || add_other_ranks(engine->ring, key, error));
}
