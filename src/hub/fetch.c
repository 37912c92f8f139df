// Brings a whole model into the cache.
#include <string.h>

#include "base/file.h"
#include "base/size_text.h"
#include "hub/blob.h"
#include "hub/choice.h"

static bool save_text(moe_hub_path path, const char *text, moe_fault *fault) {
    return (text || moe_fail_memory(fault)) && moe_make_parents(path.text, fault) &&
           moe_file_replace(path.text, text, strlen(text), fault);
}

// The index tells the model's shards from strays, so it comes before anything is counted.
static bool settle_shards(moe_hub_download *download, moe_fault *fault) {
    moe_hub_listing *chosen = &download->remote.chosen;
    const moe_hub_file *index = moe_hub_listing_find(chosen, MOE_HUB_INDEX);
    if (index && !moe_hub_blob_fetch(download, index, fault))
        return false;
    moe_hub_path path = moe_hub_snapshot_path(&download->cache, MOE_HUB_INDEX);
    moe_hub_follow_index(chosen, path.text);
    return true;
}

static bool check_space(const moe_hub_download *download, moe_fault *fault) {
    const moe_hub_listing *chosen = &download->remote.chosen;
    const char *folder = download->cache.folder.text;
    uint64_t needed = 0;
    for (size_t i = 0; i < chosen->count; i++)
        needed += moe_hub_blob_lacks(&download->cache, &chosen->files[i]);
    uint64_t available = moe_free_space(folder);
    return needed <= available ||
           moe_fail(fault, MOE_FAULT_IO,
                    "the download needs %s but %s has %s free; free some space, or set HF_HOME to "
                    "a folder on a larger disk",
                    moe_size_format(needed).text, folder, moe_size_format(available).text);
}

static bool fetch_files(moe_hub_download *download, moe_fault *fault) {
    const moe_hub_listing *chosen = &download->remote.chosen;
    for (size_t i = 0; i < chosen->count; i++)
        download->total += chosen->files[i].size;
    for (size_t i = 0; i < chosen->count; i++) {
        const moe_hub_file *file = &chosen->files[i];
        if (!moe_hub_blob_fetch(download, file, fault))
            return false;
        download->done += file->size;
        if (!moe_progress_report(download->progress, file->name, download->done, download->total,
                                 fault))
            return false;
    }
    return true;
}

// The listing is saved first, so that a snapshot in the making is never taken for a whole one, and
// the revision moves last, so that it keeps its old snapshot until the new one is whole.
static bool fill_snapshot(moe_hub_download *download, moe_fault *fault) {
    const moe_hub_remote *remote = &download->remote;
    const moe_hub_path *folder = &download->cache.folder;
    memcpy(download->cache.commit, remote->commit, sizeof remote->commit);
    return save_text(moe_hub_path_add(folder, "/trees/%s.json", remote->commit),
                     json_object_to_json_string(remote->tree), fault) &&
           settle_shards(download, fault) && check_space(download, fault) &&
           fetch_files(download, fault) &&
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
    moe_hub_download download = {.progress = progress};
    if (moe_hub_cache_locate(&download.cache, &parsed, fault) &&
        moe_hub_remote_open(&download.remote, &parsed, scope, progress, fault) &&
        fill_snapshot(&download, fault) &&
        !(path = moe_hub_cache_model_path(&download.cache, &download.remote.chosen)))
        (void)moe_fail_memory(fault);
    if (!path)
        moe_hub_blame(fault, id);
    moe_hub_remote_close(&download.remote);
    return path;
}
