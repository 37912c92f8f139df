#include "prompt_cache/inventory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "prompt_cache/tiers.h"

static const char *find_folder(const char *path, moe_arena *arena, moe_error *error) {
    char *usual = path ? NULL : moe_disk_default_path();
    const char *folder = path || usual ? moe_arena_printf(arena, "%s", path ? path : usual) : NULL;
    if (!path && !usual)
        moe_fail(error, MOE_ERROR_ARGUMENT,
                 "there is no home folder for the prompt cache; set HOME or XDG_CACHE_HOME");
    else if (!folder)
        moe_fail_memory(error);
    free(usual);
    return folder;
}

// NULL with no error if there is no such folder.
static moe_cache_folder *open_existing(const char *folder, moe_error *error) {
    bool absent = !folder || (access(folder, F_OK) != 0 && errno == ENOENT);
    return absent ? NULL : moe_disk_open(folder, "", error);
}

static void list_entries(moe_cache_tiers *tiers, moe_error *error) {
    moe_tiers_refresh(tiers);
    if (moe_failed(&tiers->trouble))
        moe_fail(error, tiers->trouble.status, "%s", tiers->trouble.message);
}

static bool count_entry(moe_cache_inventory *inventory, const char *model, const moe_entry *entry,
                        moe_arena *arena) {
    moe_cache_usage *usage = inventory->models;
    while (usage < inventory->models + inventory->count && strcmp(usage->model, model) != 0)
        usage++;
    if (!usage->model) {
        if (!(usage->model = moe_arena_printf(arena, "%s", model)))
            return false;
        inventory->count++;
    }
    int64_t used = entry->worth / 1000000000;
    usage->entries++;
    usage->bytes += entry->disk_bytes;
    usage->last_used = used > usage->last_used ? used : usage->last_used;
    return true;
}

static int latest_first(const void *left, const void *right) {
    const moe_cache_usage *a = left, *b = right;
    return a->last_used != b->last_used ? (a->last_used < b->last_used ? 1 : -1)
                                        : strcmp(a->model, b->model);
}

bool moe_cache_take_inventory(const char *path, moe_arena *arena, moe_cache_inventory *inventory,
                              moe_error *error) {
    *inventory = (moe_cache_inventory){.folder = find_folder(path, arena, error)};
    moe_cache_tiers tiers = {.folder = open_existing(inventory->folder, error)};
    list_entries(&tiers, error);
    bool ok = (inventory->models =
                   moe_arena_alloc(arena, tiers.index.count + 1, sizeof *inventory->models));
    for (size_t i = 0; ok && i < tiers.index.count; i++) {
        const moe_entry *entry = tiers.index.entries[i];
        ok = count_entry(inventory, moe_disk_model_of(tiers.folder, entry).text, entry, arena);
    }
    moe_tiers_free(&tiers);
    if (!ok)
        return moe_fail_memory(error);
    qsort(inventory->models, inventory->count, sizeof *inventory->models, latest_first);
    return !moe_failed(error);
}

bool moe_cache_delete_all(const char *path, uint64_t *bytes, moe_error *error) {
    moe_arena arena = {0};
    const char *folder = find_folder(path, &arena, error);
    moe_cache_tiers tiers = {.folder = open_existing(folder, error)};
    *bytes = 0;
    if (tiers.folder && moe_disk_lock(tiers.folder, error)) {
        list_entries(&tiers, error);
        for (size_t i = 0; i < tiers.index.count; i++) {
            size_t size = tiers.index.entries[i]->disk_bytes;
            if (moe_disk_remove(tiers.folder, tiers.index.entries[i]))
                *bytes += size;
            else
                moe_error_errno(error, "clear the prompt cache in", folder);
        }
        moe_disk_unlock(tiers.folder);
    }
    moe_tiers_free(&tiers);
    moe_arena_free(&arena);
    return !moe_failed(error);
}
