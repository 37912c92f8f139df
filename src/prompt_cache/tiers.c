#include "prompt_cache/tiers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/platform.h"
#include "base/size_text.h"

static size_t held(const moe_entry *entry, bool disk) {
    return disk ? entry->disk_bytes : moe_round_up(entry->ram_bytes, MOE_DIRECT_ALIGNMENT);
}

static void evict(moe_cache_tiers *tiers, moe_entry *entry, bool disk) {
    if (disk && entry->disk_bytes) {
        moe_disk_remove(tiers->folder, entry);
    } else if (!disk) {
        moe_unmap_pages(entry->ram, entry->ram_bytes);
        tiers->ram_used -= entry->ram_bytes;
        entry->ram = NULL;
        entry->ram_bytes = 0;
    }
}

static void forget(moe_cache_tiers *tiers, moe_entry *entry) {
    evict(tiers, entry, false);
    evict(tiers, entry, true);
}

void moe_tiers_free(moe_cache_tiers *tiers) {
    for (size_t i = 0; i < tiers->index.count; i++) {
        evict(tiers, tiers->index.entries[i], false);
        free(tiers->index.entries[i]);
    }
    free(tiers->index.entries);
    moe_disk_close(tiers->folder);
}

void moe_tiers_refresh(moe_cache_tiers *tiers) {
    if (tiers->folder)
        moe_disk_list(tiers->folder, &tiers->index, &tiers->trouble);
    moe_index_sweep(&tiers->index);
}

// Whether a tier holds the entry, with its tokens read.
static bool usable(moe_cache_tiers *tiers, moe_entry *entry) {
    if (!entry || (!entry->ram_bytes && !entry->disk_bytes))
        return false;
    if (entry->tokens_known || moe_disk_read(tiers->folder, entry, NULL, &tiers->trouble))
        return true;
    forget(tiers, entry);
    return false;
}

// The next usable entry of the label's parent and kind, from `*place` on; start with SIZE_MAX.
static moe_entry *next_sibling(moe_cache_tiers *tiers, const moe_entry_label *label,
                               size_t *place) {
    if (*place == SIZE_MAX)
        *place = moe_index_place(&tiers->index,
                                 &(moe_entry_label){.parent = label->parent, .kind = label->kind});
    while (*place < tiers->index.count) {
        moe_entry *entry = tiers->index.entries[(*place)++];
        if (entry->label.kind != label->kind ||
            memcmp(&entry->label.parent, &label->parent, sizeof label->parent) != 0)
            break;
        if (usable(tiers, entry))
            return entry;
    }
    return NULL;
}

moe_entry *moe_tiers_find(moe_cache_tiers *tiers, const moe_entry_label *label, size_t *shared) {
    // The keys only say where to look; it is the ids that decide.
    moe_entry *best = moe_index_find(&tiers->index, label);
    *shared = label->count;
    if (usable(tiers, best) && memcmp(&best->label, label, sizeof *label) == 0)
        return best;
    best = NULL;
    *shared = 0;
    size_t place = SIZE_MAX;
    for (moe_entry *entry;
         label->kind != MOE_ENTRY_CHECKPOINT && (entry = next_sibling(tiers, label, &place));) {
        size_t count = moe_entry_shares(&entry->label, label->tokens, label->count);
        if (count > *shared) {
            *shared = count;
            best = entry;
        }
    }
    return best;
}

bool moe_tiers_get(moe_cache_tiers *tiers, moe_entry *entry, const moe_body *body) {
    moe_error error = {0};
    if (entry->ram_bytes)
        moe_body_copy(body, 0, entry->ram, entry->ram_bytes, true);
    else
        moe_disk_read(tiers->folder, entry, body, &error);
    if (moe_body_settle(body, &error))
        return true;
    moe_fail(&tiers->trouble, error.status, "%s", error.message);
    forget(tiers, entry);
    return false;
}

void moe_tiers_touch(moe_cache_tiers *tiers, moe_entry *entry, int64_t worth) {
    if (worth < entry->worth)
        return;
    entry->worth = worth;
    if (entry->disk_bytes)
        moe_disk_touch(tiers->folder, entry);
}

static size_t disk_used(const moe_cache_tiers *tiers) {
    size_t used = 0;
    for (size_t i = 0; i < tiers->index.count; i++)
        used += tiers->index.entries[i]->disk_bytes;
    return used;
}

// Reaching the size that was asked for is no news. Being held below it is.
static void tell_if_short(moe_cache_tiers *tiers) {
    if (tiers->told_short || moe_failed(&tiers->trouble))
        return;
    if (tiers->space_limit < tiers->disk_limit)
        moe_fail(&tiers->trouble, MOE_ERROR_IO,
                 "its disk is nearly full, so it keeps to %s and drops the oldest entries; free "
                 "some space, or give moe_options.cache_dir a folder on another disk",
                 moe_size_format(tiers->space_limit).text);
    else if (tiers->folder_in_ram)
        moe_fail(&tiers->trouble, MOE_ERROR_IO,
                 "its folder is in RAM, so it keeps to %s of the budget and drops the oldest "
                 "entries; for more, give moe_options.cache_dir a folder on a disk",
                 moe_size_format(tiers->disk_limit).text);
    tiers->told_short = moe_failed(&tiers->trouble);
}

// Evicts nothing unless that can make the room.
static bool make_room(moe_cache_tiers *tiers, bool disk, size_t bytes, int64_t worth) {
    size_t limit = disk ? moe_min(tiers->disk_limit, tiers->space_limit) : tiers->ram_limit;
    for (;;) {
        size_t used = 0, count = 0, staying = 0;
        moe_entry *least = NULL;
        for (size_t i = 0; i < tiers->index.count; i++) {
            moe_entry *entry = tiers->index.entries[i];
            size_t size = held(entry, disk);
            used += size;
            count += size > 0;
            staying += entry->worth >= worth ? size : 0;
            if (size && entry->worth < worth && (!least || entry->worth < least->worth))
                least = entry;
        }
        if (used + bytes <= limit && count < MOE_MAX_ENTRIES)
            return true;
        if (disk && used + bytes > limit)
            tell_if_short(tiers);
        if (!least || staying + bytes > limit)
            return false;
        // Another process may have used it since. Worths only rise, so no other needs a look.
        int64_t known = least->worth;
        if (disk)
            moe_disk_look(tiers->folder, least);
        if (least->worth <= known)
            evict(tiers, least, disk);
    }
}

void moe_tiers_begin_puts(moe_cache_tiers *tiers) {
    tiers->disk_failed = tiers->folder && !moe_disk_lock(tiers->folder, &tiers->trouble);
    moe_tiers_refresh(tiers);
    if (!tiers->folder || tiers->disk_failed)
        return;
    tiers->space_limit = moe_disk_capacity(tiers->folder, disk_used(tiers));
    // The folder may have been filled under a larger limit, or the disk by others.
    make_room(tiers, true, 0, INT64_MAX);
}

void moe_tiers_end_puts(moe_cache_tiers *tiers) {
    if (tiers->folder)
        moe_disk_unlock(tiers->folder);
}

// A page that has grown makes its shorter selves redundant.
static void drop_prefixes(moe_cache_tiers *tiers, const moe_entry *longer) {
    const moe_entry_label *label = &longer->label;
    size_t place = SIZE_MAX;
    for (moe_entry *entry;
         label->kind != MOE_ENTRY_CHECKPOINT && (entry = next_sibling(tiers, label, &place));)
        if (entry != longer &&
            moe_entry_shares(&entry->label, label->tokens, label->count) == entry->label.count) {
            if (longer->ram_bytes)
                evict(tiers, entry, false);
            if (longer->disk_bytes)
                evict(tiers, entry, true);
        }
}

static void copy_to_ram(moe_cache_tiers *tiers, moe_entry *entry, const moe_body *body) {
    size_t bytes = moe_body_bytes(body);
    char *copy = moe_map_pages(bytes);
    if (!copy)
        return;
    moe_body_copy(body, 0, copy, bytes, false);
    if (moe_body_settle(body, &(moe_error){0})) {
        entry->ram = copy;
        entry->ram_bytes = bytes;
        tiers->ram_used += bytes;
    } else {
        moe_unmap_pages(copy, bytes);
    }
}

static void write_entry(moe_cache_tiers *tiers, moe_entry *entry, const moe_body *body) {
    moe_error error = {0};
    if (moe_disk_write(tiers->folder, entry, body, &error))
        return;
    int cause = errno;
    tiers->disk_failed = true;
    moe_fail(&tiers->trouble, error.status, "%s", error.message);
    if (cause != ENOSPC && cause != EDQUOT)
        return;
    // The free space did not show this coming, and never shows a quota.
    tiers->space_limit = disk_used(tiers) / 10 * 9;
    if (cause == EDQUOT)
        tiers->disk_limit = tiers->space_limit;
    make_room(tiers, true, 0, INT64_MAX);
}

void moe_tiers_put(moe_cache_tiers *tiers, const moe_entry_label *label, const moe_body *body,
                   int64_t worth) {
    size_t shared, bytes = moe_body_bytes(body);
    moe_entry *entry = moe_tiers_find(tiers, label, &shared);
    if (entry && shared == label->count) {
        moe_tiers_touch(tiers, entry, worth);
        if (entry->label.count > label->count)
            return;
    } else {
        entry = NULL;
    }
    bool in_ram = entry && entry->ram_bytes, on_disk = entry && entry->disk_bytes;
    bool to_ram =
        !in_ram && make_room(tiers, false, moe_round_up(bytes, MOE_DIRECT_ALIGNMENT), worth);
    bool to_disk = !on_disk && tiers->folder && !tiers->disk_failed &&
                   make_room(tiers, true, moe_disk_bytes(bytes), worth);
    if ((!to_ram && !to_disk) || !(entry = moe_index_add(&tiers->index, label)))
        return;
    entry->label = *label;
    entry->tokens_known = true;
    if (to_ram)
        copy_to_ram(tiers, entry, body);
    if (to_disk)
        write_entry(tiers, entry, body);
    moe_tiers_touch(tiers, entry, worth > entry->worth ? worth : entry->worth);
    drop_prefixes(tiers, entry);
}
