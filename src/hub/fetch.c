// Brings a whole model into the cache.
#include <string.h>

#include "base/file.h"
#include "base/size_text.h"
#include "format/gguf_names.h"
#include "hub/blob.h"
#include "hub/choice.h"

static bool save_text(moe_hub_path path, const char *text, moe_error *error) {
    return (text || moe_fail_memory(error)) && moe_make_parents(path.text, error) &&
           moe_file_replace(path.text, text, strlen(text), error);
}

// The index tells the model's shards from strays, so it comes before anything is counted.
static bool settle_shards(moe_hub_fetcher *fetcher, moe_error *error) {
    moe_hub_listing *chosen = &fetcher->remote.chosen;
    const moe_hub_file *index = moe_hub_listing_find(chosen, MOE_HUB_INDEX);
    if (index && !moe_hub_blob_fetch(fetcher, index, error))
        return false;
    moe_hub_path path = moe_hub_snapshot_path(&fetcher->cache, MOE_HUB_INDEX);
    moe_hub_follow_index(chosen, path.text);
    return true;
}

static bool check_space(const moe_hub_fetcher *fetcher, moe_error *error) {
    const moe_hub_listing *chosen = &fetcher->remote.chosen;
    const char *folder = fetcher->cache.folder.text;
    uint64_t needed = 0;
    for (size_t i = 0; i < chosen->count; i++)
        needed += moe_hub_blob_lacks(&fetcher->cache, &chosen->files[i]);
    uint64_t available = moe_free_space(folder);
    return needed <= available ||
           moe_fail(error, MOE_ERROR_IO,
                    "the download needs %s but %s has %s free; free some space, or set HF_HOME to "
                    "a folder on a larger disk",
                    moe_size_format(needed).text, folder, moe_size_format(available).text);
}

// The settings come before the model is screened. A draft head comes before the weights, since the
// cache counts a model as whole without one.
typedef enum { SETTINGS, DRAFT_HEAD, WEIGHTS } stage;

static stage stage_of(const char *name) {
    return moe_is_gguf_head_name(name)                                           ? DRAFT_HEAD
           : moe_name_ends(name, ".gguf") || moe_name_ends(name, ".safetensors") ? WEIGHTS
                                                                                 : SETTINGS;
}

static bool fetch_stage(moe_hub_fetcher *fetcher, stage wanted, moe_error *error) {
    const moe_hub_listing *chosen = &fetcher->remote.chosen;
    for (const moe_hub_file *file = chosen->files; file < chosen->files + chosen->count; file++)
        if (stage_of(file->name) == wanted &&
            !(moe_hub_blob_fetch(fetcher, file, error) &&
              moe_progress_report(fetcher->progress, file->name, fetcher->done += file->size,
                                  fetcher->total, error)))
            return false;
    return true;
}

// The listing is saved first, so that a snapshot in the making is never taken for a whole one.
static bool begin_snapshot(moe_hub_fetcher *fetcher, moe_error *error) {
    const moe_hub_remote *remote = &fetcher->remote;
    memcpy(fetcher->cache.commit, remote->commit, sizeof remote->commit);
    if (!save_text(moe_hub_tree_path(&fetcher->cache), json_object_to_json_string(remote->tree),
                   error) ||
        !moe_make_folders(moe_hub_snapshot_path(&fetcher->cache, "").text, error) ||
        !settle_shards(fetcher, error) || !check_space(fetcher, error))
        return false;
    for (size_t i = 0; i < remote->chosen.count; i++)
        fetcher->total += remote->chosen.files[i].size;
    return fetch_stage(fetcher, SETTINGS, error);
}

// The revision moves last, so that it keeps its old snapshot until the new one is whole.
static bool finish_snapshot(moe_hub_fetcher *fetcher, moe_error *error) {
    const moe_hub_remote *remote = &fetcher->remote;
    moe_hub_path ref = moe_hub_path_add(&fetcher->cache.folder, "/refs/%s", remote->id.revision);
    return fetch_stage(fetcher, DRAFT_HEAD, error) && fetch_stage(fetcher, WEIGHTS, error) &&
           (strcmp(remote->id.revision, remote->commit) == 0 ||
            save_text(ref, remote->commit, error));
}

char *moe_hub_fetch(const char *id, moe_hub_scope scope, moe_hub_screening *screen,
                    const moe_watcher *progress, moe_error *error) {
    char *path = moe_hub_cached(id, scope);
    moe_hub_id parsed;
    if (path || !moe_hub_id_parse(id, &parsed, error))
        return path;
    moe_hub_fetcher fetcher = {.progress = progress};
    bool begun = moe_hub_cache_locate(&fetcher.cache, &parsed, error) &&
                 moe_hub_remote_open(&fetcher.remote, &parsed, NULL, scope, progress, error) &&
                 begin_snapshot(&fetcher, error);
    bool refused = begun && screen &&
                   !screen(id, fetcher.remote.commit,
                           moe_hub_snapshot_path(&fetcher.cache, "").text, progress, error);
    if (begun && !refused && finish_snapshot(&fetcher, error) &&
        !(path = moe_hub_cache_model_path(&fetcher.cache, &fetcher.remote.chosen)))
        (void)moe_fail_memory(error);
    if (!path && !refused)
        moe_hub_blame(error, id);
    moe_hub_remote_close(&fetcher.remote);
    return path;
}
