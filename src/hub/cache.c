#include "hub/cache.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/file_stamp.h"
#include "format/gguf_names.h"
#include "format/text_files.h"
#include "hub/choice.h"
#include "hub/settings.h"

enum { MAX_REF_BYTES = 256 };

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

bool moe_hub_cache_locate(moe_hub_cache *cache, const moe_hub_id *id, moe_error *error) {
    moe_arena arena = {0};
    const char *root = moe_hub_cache_root(&arena, error), *name = strchr(id->repository, '/') + 1;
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

moe_hub_path moe_hub_tree_path(const moe_hub_cache *cache) {
    return moe_hub_path_add(&cache->folder, "/trees/%s.json", cache->commit);
}

moe_hub_path moe_hub_lock_path(const moe_hub_cache *cache, const moe_hub_file *file) {
    return moe_hub_path_add(&cache->locks, "/%s.lock", file->hash);
}

moe_hub_path moe_hub_receipt_path(const moe_hub_cache *cache, const moe_hub_file *file) {
    return moe_hub_path_add(&cache->folder, "/.moestream/%s", file->hash);
}

moe_hub_path moe_hub_blob_path(const moe_hub_cache *cache, const moe_hub_file *file,
                               const char *ending) {
    return moe_hub_path_add(&cache->folder, "/blobs/%s%s", file->hash, ending);
}

// On a disk with no links, the snapshot holds the file itself.
static void describe_blob(const moe_hub_cache *cache, const moe_hub_file *file, char text[32]) {
    struct stat status;
    bool finished = stat(moe_hub_blob_path(cache, file, "").text, &status) == 0 ||
                    stat(moe_hub_snapshot_path(cache, file->name).text, &status) == 0;
    snprintf(text, 32, "%" PRIu64 "\n", finished ? moe_stamp_of(&status).modified : 0);
}

bool moe_hub_write_receipt(const moe_hub_cache *cache, const moe_hub_file *file, moe_error *error) {
    moe_hub_path path = moe_hub_receipt_path(cache, file);
    char text[32];
    describe_blob(cache, file, text);
    return moe_make_parents(path.text, error) &&
           moe_file_replace(path.text, text, strlen(text), error);
}

bool moe_hub_has_receipt(const moe_hub_cache *cache, const moe_hub_file *file) {
    char text[32];
    describe_blob(cache, file, text);
    moe_buffer receipt = {0};
    bool valid = moe_file_read(moe_hub_receipt_path(cache, file).text, sizeof text, &receipt,
                               &(moe_error){0}) &&
                 strcmp(receipt.data, text) == 0;
    moe_buffer_free(&receipt);
    return valid;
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

bool moe_hub_cache_resolve(moe_hub_cache *cache, const char *revision) {
    moe_buffer ref = {0};
    moe_hub_path path = moe_hub_path_add(&cache->folder, "/refs/%s", revision);
    if (!moe_hub_is_hash(revision, MOE_SHA1_DIGITS) &&
        moe_file_read(path.text, MAX_REF_BYTES, &ref, &(moe_error){0})) {
        moe_buffer_truncate(&ref, strcspn(ref.data, "\r\n"));
        revision = ref.data;
    }
    bool found = moe_hub_is_hash(revision, MOE_SHA1_DIGITS);
    if (found)
        memcpy(cache->commit, revision, sizeof cache->commit);
    moe_buffer_free(&ref);
    return found;
}

bool moe_hub_cache_list(const moe_hub_cache *cache, moe_hub_listing *listing, bool *has_tree) {
    json_object *tree = moe_json_load(moe_hub_tree_path(cache).text, &(moe_error){0});
    *has_tree = tree && moe_hub_tree_list(tree, listing, &(moe_error){0});
    json_object_put(tree);
    if (*has_tree)
        return true;
    moe_hub_listing_free(listing);
    return moe_hub_list_folder(moe_hub_snapshot_path(cache, "").text, listing, &(moe_error){0});
}

// Other programs fetch a GGUF model without its draft head, and it runs without.
static bool holds_all(const moe_hub_cache *cache, const moe_hub_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        if (!moe_is_gguf_head_name(listing->files[i].name) &&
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

bool moe_hub_cache_is_unfinished(const moe_hub_cache *cache, const char *tag) {
    moe_hub_listing listing = {0};
    bool has_tree;
    bool unfinished = moe_hub_cache_list(cache, &listing, &has_tree) && has_tree &&
                      moe_hub_choose(&listing, tag, MOE_HUB_MODEL, &(moe_error){0}) &&
                      !is_complete(cache, &listing);
    moe_hub_listing_free(&listing);
    return unfinished;
}

// Not every program leaves a listing, and then the files have to speak for themselves. Where the
// hub may not be asked, a model without its tokenizer is better than none.
static bool looks_complete(const moe_hub_cache *cache, moe_hub_listing *chosen,
                           moe_hub_scope scope) {
    const char *gguf = moe_hub_chosen_gguf(chosen);
    bool has_projector = false;
    for (size_t i = 0; gguf && i < chosen->count; i++)
        has_projector |= moe_gguf_projector_rank(chosen->files[i].name, gguf) != MOE_UNSUITED;
    if (gguf)
        return scope != MOE_HUB_IMAGES || has_projector;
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
    moe_error error = {0}; // whatever is amiss, the answer is that a download is needed
    moe_hub_id parsed;
    moe_hub_cache cache;
    if (!moe_hub_id_parse(id, &parsed, &error) || !moe_hub_cache_locate(&cache, &parsed, &error) ||
        !moe_hub_cache_resolve(&cache, parsed.revision))
        return NULL;
    moe_hub_listing listing = {0};
    bool has_tree;
    bool complete =
        moe_hub_cache_list(&cache, &listing, &has_tree) &&
        moe_hub_choose(&listing, parsed.tag, scope, &error) &&
        (has_tree ? is_complete(&cache, &listing) : looks_complete(&cache, &listing, scope));
    char *path = complete ? moe_hub_cache_model_path(&cache, &listing) : NULL;
    moe_hub_listing_free(&listing);
    return path;
}

bool moe_hub_cached_commit(const moe_hub_id *id, char commit[MOE_SHA1_DIGITS + 1]) {
    moe_hub_cache cache;
    bool found = moe_hub_cache_locate(&cache, id, &(moe_error){0}) &&
                 moe_hub_cache_resolve(&cache, id->revision);
    if (found)
        memcpy(commit, cache.commit, sizeof cache.commit);
    return found;
}
