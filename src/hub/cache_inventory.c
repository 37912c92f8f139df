// The models in the Hugging Face cache: listing them, and deleting those that moestream downloaded.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "format/gguf_names.h"
#include "hub/cache.h"
#include "hub/choice.h"
#include "hub/settings.h"

typedef struct {
    moe_hub_id id;
    moe_hub_cache cache;
    bool has_tree;
    moe_download_visitor *visit;
    void *context;
} snapshot_scan;

static uint64_t bytes_received(const moe_hub_cache *cache, const moe_hub_file *file) {
    moe_hub_path linked = moe_hub_snapshot_path(cache, file->name);
    if (moe_is_file(linked.text) || !file->hash)
        return moe_hub_size_on_disk(&linked);
    moe_hub_path partial = moe_hub_blob_path(cache, file, MOE_HUB_INCOMPLETE);
    return moe_hub_size_on_disk(&partial);
}

static bool visit_model(void *context, const char *tag, const moe_hub_listing *weights,
                        moe_error *error) {
    snapshot_scan *s = context;
    moe_download found = {0};
    for (size_t i = 0; i < weights->count; i++)
        found.bytes += bytes_received(&s->cache, &weights->files[i]);
    if (!found.bytes)
        return true;
    snprintf(s->id.tag, sizeof s->id.tag, "%s", tag);
    moe_hub_id_text id = moe_hub_id_format(&s->id);
    char *whole = moe_hub_cached(id.text, MOE_HUB_MODEL);
    char *path = whole ? whole : moe_hub_cache_model_path(&s->cache, weights);
    found.id = id.text;
    found.path = path;
    // With no listing to say what else the repository has, the weights alone decide.
    found.finished = whole || (!s->has_tree && !moe_hub_lacks_a_part(weights));
    bool ok = path ? s->visit(s->context, &found, error) : moe_fail_memory(error);
    free(path);
    return ok;
}

// The branch or tag that stands for the snapshot, best of all main; else its commit.
static void name_revision(snapshot_scan *s, const moe_hub_listing *refs) {
    moe_hub_cache named = s->cache;
    const char *revision = s->cache.commit;
    for (const moe_hub_file *ref = refs->files; ref < refs->files + refs->count; ref++)
        if (strcmp(revision, "main") != 0 && moe_hub_cache_resolve(&named, ref->name) &&
            strcmp(named.commit, s->cache.commit) == 0)
            revision = ref->name;
    snprintf(s->id.revision, sizeof s->id.revision, "%s", revision);
}

static bool scan_repository(snapshot_scan *s, moe_error *error) {
    moe_hub_listing refs = {0};
    glob_t found = {0};
    moe_hub_list_folder(moe_hub_path_add(&s->cache.folder, "/refs").text, &refs, &(moe_error){0});
    bool ok = moe_glob(s->cache.folder.text, "snapshots/*", &found, error);
    for (size_t i = 0; ok && i < found.gl_pathc; i++) {
        moe_hub_listing files = {0};
        if (moe_hub_cache_resolve(&s->cache, moe_base_name(found.gl_pathv[i])) &&
            moe_hub_cache_list(&s->cache, &files, &s->has_tree)) {
            name_revision(s, &refs);
            ok = moe_hub_each_model(&files, visit_model, s, error);
        }
        moe_hub_listing_free(&files);
    }
    globfree(&found);
    moe_hub_listing_free(&refs);
    return ok;
}

bool moe_hub_cache_scan(moe_download_visitor *visit, void *context, moe_error *error) {
    moe_arena arena = {0};
    const char *root = moe_hub_cache_root(&arena, &(moe_error){0});
    glob_t found = {0};
    bool ok = !root || moe_glob(root, "models--*--*", &found, error);
    for (size_t i = 0; ok && i < found.gl_pathc; i++) {
        const char *org = moe_base_name(found.gl_pathv[i]) + strlen("models--");
        const char *name = strstr(org, "--");
        const char *id = moe_arena_printf(&arena, "%.*s/%s", (int)(name - org), org, name + 2);
        snapshot_scan s = {.visit = visit, .context = context};
        if (!id)
            ok = moe_fail_memory(error);
        else if (moe_hub_id_parse(id, &s.id, &(moe_error){0}))
            ok = moe_hub_cache_locate(&s.cache, &s.id, error) && scan_repository(&s, error);
    }
    globfree(&found);
    moe_arena_free(&arena);
    return ok;
}

// Whether any snapshot still links to the blob.
static bool is_linked(const moe_hub_cache *cache, const moe_hub_file *file) {
    moe_hub_path snapshots = moe_hub_path_add(&cache->folder, "/snapshots");
    moe_hub_listing links = {0};
    bool linked = !moe_hub_list_folder(snapshots.text, &links, &(moe_error){0});
    for (size_t i = 0; !linked && i < links.count; i++) {
        moe_hub_path link = moe_hub_path_add(&snapshots, "/%s", links.files[i].name), target = {0};
        linked = readlink(link.text, target.text, sizeof target.text - 1) > 0 &&
                 strcmp(moe_base_name(target.text), file->hash) == 0;
    }
    moe_hub_listing_free(&links);
    return linked;
}

static bool delete_file(moe_hub_path path, uint64_t *bytes, moe_error *error) {
    struct stat status;
    if (lstat(path.text, &status) == 0 && S_ISREG(status.st_mode))
        *bytes += (uint64_t)status.st_size;
    return unlink(path.text) == 0 || errno == ENOENT || moe_fail_errno(error, "remove", path.text);
}

static bool remove_blob(const moe_hub_cache *cache, const moe_hub_file *file, uint64_t *bytes,
                        moe_error *error) {
    moe_hub_path lock_path = moe_hub_lock_path(cache, file);
    int lock = open(lock_path.text, O_RDWR | O_CLOEXEC);
    bool ok = (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
               moe_fail(error, MOE_ERROR_IO, "another process is downloading %s; stop it first",
                        file->name)) &&
              delete_file(moe_hub_snapshot_path(cache, file->name), bytes, error) &&
              (is_linked(cache, file) ||
               (delete_file(moe_hub_blob_path(cache, file, ""), bytes, error) &&
                delete_file(moe_hub_blob_path(cache, file, MOE_HUB_INCOMPLETE), bytes, error) &&
                delete_file(moe_hub_receipt_path(cache, file), &(uint64_t){0}, error)));
    if (lock >= 0)
        close(lock);
    return ok;
}

// Removes the empty folders that lead to `path`, up to the repository's own.
static void prune(const moe_hub_cache *cache, moe_hub_path path) {
    do
        *strrchr(path.text, '/') = '\0';
    while (strlen(path.text) >= strlen(cache->folder.text) &&
           (rmdir(path.text) == 0 || errno == ENOENT));
}

static void forget_empty_snapshot(const moe_hub_cache *cache, const char *revision) {
    moe_hub_cache named = *cache;
    bool is_named =
        moe_hub_cache_resolve(&named, revision) && strcmp(named.commit, cache->commit) == 0;
    if (moe_is_folder(moe_hub_snapshot_path(cache, "").text))
        return;
    const moe_hub_path records[] = {moe_hub_path_add(&cache->folder, "/refs/%s", revision),
                                    moe_hub_tree_path(cache)};
    for (size_t i = !is_named; i < MOE_COUNT(records); i++) {
        unlink(records[i].text);
        prune(cache, records[i]);
    }
}

// Side files, such as the tokenizer or a draft head, stay as long as other weights may need them.
static bool is_side_file(const char *name) {
    return !moe_name_ends(name, ".safetensors") && !moe_is_gguf_model_name(name);
}

// True too if it cannot be listed.
static bool holds_weights(const moe_hub_cache *cache) {
    moe_hub_listing files = {0};
    moe_hub_path snapshot = moe_hub_snapshot_path(cache, "");
    bool found = !moe_hub_list_folder(snapshot.text, &files, &(moe_error){0}) &&
                 moe_is_folder(snapshot.text);
    for (size_t i = 0; i < files.count; i++)
        found |= !is_side_file(files.files[i].name) || moe_name_ends(files.files[i].name, ".bin");
    moe_hub_listing_free(&files);
    return found;
}

static bool remove_own(const moe_hub_cache *cache, const moe_hub_listing *model, bool side_files,
                       uint64_t *bytes, moe_error *error) {
    bool removed = false;
    for (const moe_hub_file *file = model->files; file < model->files + model->count; file++)
        if (is_side_file(file->name) == side_files && !moe_failed(error) &&
            moe_hub_has_receipt(cache, file))
            removed |= remove_blob(cache, file, bytes, error);
    return removed;
}

static bool remove_from_snapshot(const moe_hub_cache *cache, const moe_hub_id *id, uint64_t *bytes,
                                 moe_error *error) {
    moe_hub_listing model = {0};
    bool has_tree = false, removed = false;
    if (moe_hub_cache_list(cache, &model, &has_tree) && has_tree &&
        moe_hub_choose(&model, id->tag, MOE_HUB_IMAGES, &(moe_error){0})) {
        removed = remove_own(cache, &model, false, bytes, error);
        removed |= !holds_weights(cache) && remove_own(cache, &model, true, bytes, error);
    }
    for (const moe_hub_file *file = model.files; removed && file < model.files + model.count;
         file++) {
        prune(cache, moe_hub_snapshot_path(cache, file->name));
        prune(cache, moe_hub_blob_path(cache, file, ""));
        prune(cache, moe_hub_receipt_path(cache, file));
    }
    if (removed)
        forget_empty_snapshot(cache, id->revision);
    moe_hub_listing_free(&model);
    return removed;
}

bool moe_hub_cache_remove(const moe_hub_id *id, uint64_t *bytes, moe_error *error) {
    moe_hub_cache cache;
    if (!moe_hub_cache_locate(&cache, id, &(moe_error){0}))
        return false;
    bool removed = moe_hub_cache_resolve(&cache, id->revision) &&
                   remove_from_snapshot(&cache, id, bytes, error);
    // A branch moves to a snapshot only when that is whole, so no name leads to one that is not.
    glob_t found = {0};
    if (!moe_hub_is_hash(id->revision, MOE_SHA1_DIGITS))
        moe_glob(cache.folder.text, "snapshots/*", &found, error);
    for (size_t i = 0; i < found.gl_pathc && !moe_failed(error); i++)
        removed |= moe_hub_cache_resolve(&cache, moe_base_name(found.gl_pathv[i])) &&
                   moe_hub_cache_is_unfinished(&cache, id->tag) &&
                   remove_from_snapshot(&cache, id, bytes, error);
    globfree(&found);
    return removed;
}
