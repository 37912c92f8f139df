#include "prompt_cache/identity.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/platform.h"
// A hash of the sources that decide any bit of the state, written by the build.
#include "numerics_version.h"

// Reading the weights to hash them would take minutes. A file's change time cannot be set back,
// so no edit goes unnoticed; the price is that a copied or moved model starts afresh.
static void describe_file(moe_buffer *text, const char *path) {
    struct stat status;
    if (!path || stat(path, &status) != 0)
        return;
    struct timespec changed = moe_times_of(&status).changed;
    moe_buffer_printf(text, "%ju %jd %jd.%ld\n", (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                      (intmax_t)changed.tv_sec, changed.tv_nsec);
}

static moe_cache_key key_of(const void *bytes, size_t length) {
    XXH128_hash_t hash = XXH3_128bits(bytes, length);
    return (moe_cache_key){hash.high64, hash.low64};
}

// A rank's state depends on the ranks before it, and the hidden states that rank 0 keeps on all.
static bool add_other_ranks(moe_ring *ring, moe_cache_key *key, moe_fault *fault) {
    moe_cache_key *all = calloc(moe_ring_size(ring), sizeof *all);
    bool ok = all ? moe_ring_gather(ring, key, sizeof *key, all, fault) : moe_fail_memory(fault);
    if (ok)
        *key = key_of((moe_cache_key[]){*key, key_of(all, moe_ring_size(ring) * sizeof *all)},
                      2 * sizeof *key);
    free(all);
    return ok;
}

bool moe_cache_identity(const moe_engine *engine, moe_cache_key *key, moe_fault *fault) {
    const moe_checkpoint *checkpoint = engine->model->checkpoint;
    const moe_backend *device = engine->machine.backend[MOE_TIER_DEVICE];
    const char *config = json_object_to_json_string(checkpoint->config);
    // Some families derive table rows from the tokenizer.
    char *tokenizer = moe_path_join(checkpoint->name, "tokenizer.json");
    moe_buffer text = {.failed = !config || !tokenizer};
    moe_buffer_printf(&text, "%s\nprecision %d, %zu layers on %s\n%s\n", MOE_NUMERICS_VERSION,
                      engine->machine.backend[MOE_TIER_HOST]->precision,
                      engine->plan.stage[MOE_TIER_DEVICE].layers.end,
                      device ? device->name : "no GPU", config ? config : "");
    if (engine->ring)
        moe_buffer_printf(&text, "layers from %zu to %zu\n", engine->model->layers.first,
                          engine->model->layers.end);
    if (moe_engine_has_draft_head(engine)) // its state lies in the same pages
        moe_buffer_printf(&text, "with the draft head\n");
    for (size_t i = 0; i < checkpoint->file_count; i++)
        describe_file(&text, checkpoint->files[i].path);
    describe_file(&text, tokenizer);
    free(tokenizer);

    *key = key_of(text.data, text.length);
    bool ok = !text.failed || moe_fail_memory(fault);
    moe_buffer_free(&text);
    return ok && (!engine->ring || add_other_ranks(engine->ring, key, fault));
}
