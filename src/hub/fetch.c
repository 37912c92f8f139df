// Brings a whole model into the cache.
#include <string.h>

#include "base/file.h"
#include "base/size_text.h"
#include "format/gguf_names.h"
#include "hub/blob.h"
#include "hub/choice.h"

static bool save_text(moe_hub_path path, const char *text, moe_fault *fault) {
    return (text || moe_fail_memory(fault)) && moe_make_parents(path.text, fault) &&
           moe_file_replace(path.text, text, strlen(text), fault);
}

// The index tells the model's shards from strays, so it comes before anything is counted.
static bool settle_shards(moe_hub_fetcher *fetcher, moe_fault *fault) {
    moe_hub_listing *chosen = &fetcher->remote.chosen;
    const moe_hub_file *index = moe_hub_listing_find(chosen, MOE_HUB_INDEX);
    if (index && !moe_hub_blob_fetch(fetcher, index, fault))
        return false;
    moe_hub_path path = moe_hub_snapshot_path(&fetcher->cache, MOE_HUB_INDEX);
    moe_hub_follow_index(chosen, path.text);
    return true;
}

static bool check_space(const moe_hub_fetcher *fetcher, moe_fault *fault) {
    const moe_hub_listing *chosen = &fetcher->remote.chosen;
    const char *folder = fetcher->cache.folder.text;
    uint64_t needed = 0;
    for (size_t i = 0; i < chosen->count; i++)
        needed += moe_hub_blob_lacks(&fetcher->cache, &chosen->files[i]);
    uint64_t available = moe_free_space(folder);
    return needed <= available ||
           moe_fail(fault, MOE_FAULT_IO,
                    "the download needs %s but %s has %s free; free some space, or set HF_HOME to "
                    "a folder on a larger disk",
                    moe_size_format(needed).text, folder, moe_size_format(available).text);
}

static bool fetch_files(moe_hub_fetcher *fetcher, moe_fault *fault) {
    const moe_hub_listing *chosen = &fetcher->remote.chosen;
    for (size_t i = 0; i < chosen->count; i++)
        fetcher->total += chosen->files[i].size;
    // A draft head comes first, since the cache counts a model as whole without one.
    for (size_t i = 0; i < 2 * chosen->count; i++) {
        const moe_hub_file *file = &chosen->files[i % chosen->count];
        if (moe_is_gguf_head_name(file->name) != (i < chosen->count))
            continue;
        if (!moe_hub_blob_fetch(fetcher, file, fault))
            return false;
        fetcher->done += file->size;
        if (!moe_progress_report(fetcher->progress, file->name, fetcher->done, fetcher->total,
                                 fault))
            return false;
    }
    return true;
}

// The listing is saved first, so that a snapshot in the making is never taken for a whole one, and
// the revision moves last, so that it keeps its old snapshot until the new one is whole.
static bool fill_snapshot(moe_hub_fetcher *fetcher, moe_fault *fault) {
    const moe_hub_remote *remote = &fetcher->remote;
    const moe_hub_path *folder = &fetcher->cache.folder;
    memcpy(fetcher->cache.commit, remote->commit, sizeof remote->commit);
    return save_text(moe_hub_tree_path(&fetcher->cache), json_object_to_json_string(remote->tree),
                     fault) &&
           moe_make_folders(moe_hub_snapshot_path(&fetcher->cache, "").text, fault) &&
           settle_shards(fetcher, fault) && check_space(fetcher, fault) &&
           fetch_files(fetcher, fault) &&
           (strcmp(remote->id.revision, remote->commit) == 0 ||
            save_text(moe_hub_path_add(folder, "/refs/%s", remote->id.revision), remote->commit,
                      fault));
}

char *moe_hub_fetch(const char *id, moe_hub_scope scope, const moe_progress *progress,
                    moe_fault *fault) {
    char *path = moe_hub_cached(id, scope);
    moe_hub_id parsed;
    if (path || !moe_hub_id_parse(id, &parsed, fault))
        return path;
    moe_hub_fetcher fetcher = {.progress = progress};
    if (moe_hub_cache_locate(&fetcher.cache, &parsed, fault) &&
        moe_hub_remote_open(&fetcher.remote, &parsed, scope, progress, fault) &&
        fill_snapshot(&fetcher, fault) &&
        !(path = moe_hub_cache_model_path(&fetcher.cache, &fetcher.remote.chosen)))
        (void)moe_fail_memory(fault);
    if (!path)
        moe_hub_blame(fault, id);
    moe_hub_remote_close(&fetcher.remote);
    return path;
}
