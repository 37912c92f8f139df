#include "hub/cache.h"

#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "format/container.h"
#include "format/text_files.h"
#include "hub/choice.h"
#include "hub/settings.h"

enum { MAX_FOLDER_DEPTH = 4, MAX_REF_BYTES = 256 };

moe_hub_path moe_hub_path_add(const moe_hub_path *folder, const char *format, ...) {
    moe_hub_path path = *folder;
    size_t length = strlen(path.text);
    va_list arguments;
    va_start(arguments, format);
    int added = vsnprintf(path.text + length, sizeof path.text - length, format, arguments);
    va_end(arguments);
    if (added < 0 || length + (size_t)added >= sizeof path.text)
        memset(path.text, '.', sizeof path.text - 1);
    return path;
}

bool moe_hub_cache_locate(moe_hub_cache *cache, const moe_hub_id *id, moe_fault *fault) {
    moe_arena arena = {0};
    const char *root = moe_hub_cache_root(&arena, fault), *name = strchr(id->repository, '/') + 1;
    int org = (int)(name - 1 - id->repository);
    *cache = (moe_hub_cache){0};
    if (root) {
        cache->folder = moe_hub_path_add(&cache->folder, "%s/models--%.*s--%s", root, org,
                                         id->repository, name);
        cache->locks = moe_hub_path_add(&cache->locks, "%s/.locks/models--%.*s--%s", root, org,
                                        id->repository, name);
    }
    moe_arena_free(&arena);
    return root;
}

moe_hub_path moe_hub_snapshot_path(const moe_hub_cache *cache, const char *name) {
    return moe_hub_path_add(&cache->folder, "/snapshots/%s%s%s", cache->commit, *name ? "/" : "",
                            name);
}

uint64_t moe_hub_size_on_disk(const moe_hub_path *path) {
    struct stat status;
    return stat(path->text, &status) == 0 && S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
}

bool moe_hub_cache_holds(const moe_hub_cache *cache, const moe_hub_file *file) {
    moe_hub_path path = moe_hub_snapshot_path(cache, file->name);
    return moe_is_file(path.text) && moe_hub_size_on_disk(&path) == file->size;
}

char *moe_hub_cache_model_path(const moe_hub_cache *cache, const moe_hub_listing *chosen) {
    const char *gguf = moe_hub_chosen_gguf(chosen);
    moe_hub_path path = moe_hub_snapshot_path(cache, gguf ? gguf : "");
    return strdup(path.text);
}

static bool find_commit(moe_hub_cache *cache, const char *revision, moe_fault *fault) {
    moe_buffer ref = {0};
    moe_hub_path path = moe_hub_path_add(&cache->folder, "/refs/%s", revision);
    if (!moe_hub_is_hash(revision, MOE_SHA1_DIGITS) &&
        moe_file_read(path.text, MAX_REF_BYTES, &ref, fault)) {
        moe_buffer_truncate(&ref, strcspn(ref.data, "\r\n"));
        revision = ref.data;
    }
    bool found = moe_hub_is_hash(revision, MOE_SHA1_DIGITS);
    if (found)
        memcpy(cache->commit, revision, sizeof cache->commit);
    moe_buffer_free(&ref);
    return found;
}

static bool load_tree(const moe_hub_cache *cache, moe_hub_listing *listing, moe_fault *fault) {
    moe_hub_path path = moe_hub_path_add(&cache->folder, "/trees/%s.json", cache->commit);
    json_object *tree = moe_json_load(path.text, fault);
    bool ok = tree && moe_hub_tree_list(tree, listing, fault);
    json_object_put(tree);
    if (!ok)
        moe_hub_listing_free(listing);
    return ok;
}

// A model runs without its further templates, which earlier releases did not download.
static bool holds_all(const moe_hub_cache *cache, const moe_hub_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        if (!moe_name_starts(listing->files[i].name, MOE_TEMPLATES_FOLDER "/") &&
            !moe_hub_cache_holds(cache, &listing->files[i]))
            return false;
    return true;
}

// An index can take megabytes, so it is read only when the names leave a doubt.
static bool follow_index(const moe_hub_cache *cache, moe_hub_listing *listing) {
    moe_hub_path index = moe_hub_snapshot_path(cache, MOE_HUB_INDEX);
    return moe_hub_follow_index(listing, index.text);
}

static bool is_complete(const moe_hub_cache *cache, moe_hub_listing *chosen) {
    if (holds_all(cache, chosen))
        return true;
    follow_index(cache, chosen);
    return holds_all(cache, chosen);
}

// `prefix` is empty, or a subfolder and a slash.
static bool list_snapshot(const moe_hub_cache *cache, const moe_hub_path *prefix, int depth,
                          moe_hub_listing *listing, moe_fault *fault) {
    moe_hub_path path = moe_hub_snapshot_path(cache, prefix->text);
    DIR *folder = opendir(path.text);
    if (!folder)
        return false;
    bool ok = true;
    moe_fault unlisted = {0};
    for (const char *entry; ok && (entry = moe_folder_next(folder, path.text, &unlisted));) {
        moe_hub_path name = moe_hub_path_add(prefix, "%s", entry);
        path = moe_hub_snapshot_path(cache, name.text);
        if (moe_is_file(path.text)) {
            ok = moe_hub_listing_add(listing, (moe_hub_file){.name = name.text}, fault);
        } else if (*entry != '.' && depth < MAX_FOLDER_DEPTH && moe_is_folder(path.text)) {
            name = moe_hub_path_add(&name, "/");
            ok = list_snapshot(cache, &name, depth + 1, listing, fault);
        }
    }
    closedir(folder);
    moe_hub_listing_sort(listing);
    return ok && !moe_failed(&unlisted);
}

// Not every program leaves a listing, and then the files have to speak for themselves. Where the
// hub may not be asked, a model without its tokenizer is better than none.
static bool looks_complete(const moe_hub_cache *cache, moe_hub_listing *chosen,
                           moe_hub_scope scope) {
    if (moe_hub_chosen_gguf(chosen))
        return true;
    bool has_vocabulary = false;
    for (size_t i = 0; i < chosen->count; i++)
        has_vocabulary |= moe_is_vocabulary_file(chosen->files[i].name);
    bool has_text = has_vocabulary && moe_hub_listing_find(chosen, "tokenizer_config.json") &&
                    moe_hub_listing_find(chosen, "config.json");
    return (has_text || moe_hub_offline()) &&
           (scope == MOE_HUB_TEXT || moe_hub_shards_are_whole(chosen) ||
            follow_index(cache, chosen));
}

char *moe_hub_cached(const char *id, moe_hub_scope scope) {
    moe_fault fault = {0}; // whatever is amiss, the answer is that a download is needed
    moe_hub_id parsed;
    moe_hub_cache cache;
    if (!moe_hub_id_parse(id, &parsed, &fault) || !moe_hub_cache_locate(&cache, &parsed, &fault) ||
        !find_commit(&cache, parsed.revision, &fault))
        return NULL;
    moe_hub_listing listing = {0};
    bool has_tree = load_tree(&cache, &listing, &fault);
    bool complete =
        (has_tree || list_snapshot(&cache, &(moe_hub_path){0}, 0, &listing, &fault)) &&
        moe_hub_choose(&listing, parsed.tag, scope, &fault) &&
        (has_tree ? is_complete(&cache, &listing) : looks_complete(&cache, &listing, scope));
    char *path = complete ? moe_hub_cache_model_path(&cache, &listing) : NULL;
    moe_hub_listing_free(&listing);
    return path;
}
