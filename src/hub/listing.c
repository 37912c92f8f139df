#include "hub/listing.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "hub/id.h"

enum { TREE_VERSION = 1, MAX_FILES = 100000, MAX_FOLDER_DEPTH = 5 };
#define MAX_FILE_SIZE ((int64_t)1 << 46) // so that all the sizes add up in 63 bits

static bool fail_crowded(moe_error *error) {
    return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                    "the repository has over %d files; download the model and name its folder",
                    MAX_FILES);
}

bool moe_hub_listing_add(moe_hub_listing *listing, moe_hub_file file, moe_error *error) {
    if (!moe_hub_name_is_safe(file.name))
        return true;
    if (listing->count == MAX_FILES)
        return fail_crowded(error);
    moe_arena *arena = &listing->arena;
    moe_hub_file copy = {
        .name = moe_arena_text(arena, file.name, strlen(file.name)),
        .hash = file.hash ? moe_arena_text(arena, file.hash, strlen(file.hash)) : NULL,
        .size = file.size,
    };
    if (!copy.name || (file.hash && !copy.hash) ||
        !moe_reserve(&listing->files, &listing->capacity, listing->count + 1, sizeof copy))
        return moe_fail_memory(error);
    listing->files[listing->count++] = copy;
    return true;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const moe_hub_file *)a)->name, ((const moe_hub_file *)b)->name);
}

void moe_hub_listing_sort(moe_hub_listing *listing) {
    if (listing->count)
        qsort(listing->files, listing->count, sizeof *listing->files, by_name);
}

// `prefix` is empty, or a subfolder and a slash.
static bool add_folder(const char *folder, const char *prefix, int depth, moe_hub_listing *listing,
                       moe_error *error) {
    const char *path = moe_arena_printf(&listing->arena, "%s/%s", folder, prefix);
    DIR *entries = path ? opendir(path) : NULL;
    if (!entries)
        return path ? moe_fail_errno(error, "list", path) : moe_fail_memory(error);
    for (const char *entry;
         !moe_failed(error) && (entry = moe_folder_next(entries, path, error));) {
        struct stat status;
        if (fstatat(dirfd(entries), entry, &status, 0) != 0) // a link may lead nowhere
            continue;
        bool is_folder = S_ISDIR(status.st_mode);
        const char *name =
            moe_arena_printf(&listing->arena, "%s%s%s", prefix, entry, is_folder ? "/" : "");
        if (!name)
            moe_fail_memory(error);
        else if (S_ISREG(status.st_mode))
            moe_hub_listing_add(listing, (moe_hub_file){name, NULL, (uint64_t)status.st_size},
                                error);
        else if (is_folder && *entry != '.' && depth < MAX_FOLDER_DEPTH)
            add_folder(folder, name, depth + 1, listing, error);
    }
    closedir(entries);
    return !moe_failed(error);
}

bool moe_hub_list_folder(const char *folder, moe_hub_listing *listing, moe_error *error) {
    bool ok = add_folder(folder, "", 0, listing, error);
    moe_hub_listing_sort(listing);
    return ok;
}

const moe_hub_file *moe_hub_listing_find(const moe_hub_listing *listing, const char *name) {
    moe_hub_file key = {.name = name};
    return listing->count ? bsearch(&key, listing->files, listing->count, sizeof key, by_name)
                          : NULL;
}

void moe_hub_listing_free(moe_hub_listing *listing) {
    free(listing->files);
    moe_arena_free(&listing->arena);
    *listing = (moe_hub_listing){0};
}

static bool copy_member(json_object *to, const char *key, const json_object *from,
                        const char *member) {
    json_object *value = moe_json_get(from, member);
    return !value || moe_json_set(to, key, json_object_get(value));
}

json_object *moe_hub_tree_new(void) {
    json_object *tree = json_object_new_object();
    if (tree && moe_json_set(tree, "format_version", json_object_new_int(TREE_VERSION)) &&
        moe_json_set(tree, "files", json_object_new_object()))
        return tree;
    json_object_put(tree);
    return NULL;
}

bool moe_hub_tree_add_page(json_object *tree, const json_object *page, moe_error *error) {
    json_object *files = moe_json_get(tree, "files");
    for (size_t i = 0; i < moe_json_length(page); i++) {
        const json_object *item = json_object_array_get_idx(page, i);
        const json_object *lfs = moe_json_get(item, "lfs");
        const char *type = moe_json_text(item, "type"), *name = moe_json_text(item, "path");
        if (!type || strcmp(type, "file") != 0 || !name || !moe_hub_name_is_safe(name))
            continue;
        if (json_object_object_length(files) == MAX_FILES)
            return fail_crowded(error);
        json_object *entry = json_object_new_object();
        if (!moe_json_set(files, name, entry) || !copy_member(entry, "size", item, "size") ||
            !copy_member(entry, "blob_id", item, "oid") ||
            !copy_member(entry, "lfs_sha256", lfs, "oid") ||
            !copy_member(entry, "lfs_size", lfs, "size") ||
            !copy_member(entry, "xet_hash", item, "xetHash"))
            return moe_fail_memory(error);
    }
    return true;
}

bool moe_hub_tree_is_masked(const json_object *tree) {
    json_object_iter file;
    json_object_object_foreachC(moe_json_get(tree, "files"), file) {
        const char *hash = moe_json_text(file.val, "lfs_sha256");
        if (hash && *hash == '*')
            return true;
    }
    return false;
}

static bool list_entry(const char *name, const json_object *entry, moe_hub_listing *listing,
                       moe_error *error) {
    // The blob id of a file in Git LFS is that of its pointer.
    bool large = moe_json_get(entry, "lfs_sha256");
    const char *hash = moe_json_text(entry, large ? "lfs_sha256" : "blob_id");
    const json_object *lfs_size = moe_json_get(entry, "lfs_size");
    int64_t size;
    if (!moe_hub_is_hash(hash, large ? MOE_SHA256_DIGITS : MOE_SHA1_DIGITS) ||
        !moe_json_integer(lfs_size ? lfs_size : moe_json_get(entry, "size"), &size) || size < 0 ||
        size > MAX_FILE_SIZE)
        return moe_fail(error, MOE_ERROR_NETWORK,
                        "%s is listed with no valid hash or size; check HF_ENDPOINT", name);
    return moe_hub_listing_add(listing, (moe_hub_file){name, hash, (uint64_t)size}, error);
}

bool moe_hub_tree_list(const json_object *tree, moe_hub_listing *listing, moe_error *error) {
    json_object *files = moe_json_get(tree, "files");
    if (json_object_get_int(moe_json_get(tree, "format_version")) != TREE_VERSION ||
        !json_object_is_type(files, json_type_object))
        return moe_fail(error, MOE_ERROR_UNSUPPORTED, "the listing is in an unknown format");
    json_object_iter file;
    json_object_object_foreachC(files, file) {
        if (!list_entry(file.key, file.val, listing, error))
            return false;
    }
    moe_hub_listing_sort(listing);
    return true;
}
