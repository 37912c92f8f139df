// Entries in RAM and on disk, each tier within its size.
#pragma once

#include <stdatomic.h>

#include "prompt_cache/disk.h"

// In each tier. It bounds the index's memory, and the time to list the folder.
enum { MOE_MAX_ENTRIES = 8192 };

typedef struct {
    moe_entry_index index;
    moe_cache_folder *folder; // or NULL
    size_t ram_limit, disk_limit;
    atomic_size_t ram_used;
    bool folder_in_ram; // as on tmpfs, so that `disk_limit` is its part of the budget
    size_t space_limit; // what the disk had room for when the lock was taken
    bool disk_failed;   // since then
    bool told_short;    // of space, which is said once
    // The first thing that was wrong with an entry, or with writing one, since this was cleared.
    moe_error trouble;
} moe_cache_tiers;

void moe_tiers_free(moe_cache_tiers *tiers);

// Learns of other processes' entries. Entries found earlier are no longer valid.
void moe_tiers_refresh(moe_cache_tiers *tiers);

// The entry that shares most tokens with the label, and how many; for a checkpoint, only the very
// one. NULL if there is none.
moe_entry *moe_tiers_find(moe_cache_tiers *tiers, const moe_entry_label *label, size_t *shared);

// A failure removes the entry, notes the trouble, and may leave anything in the body.
bool moe_tiers_get(moe_cache_tiers *tiers, moe_entry *entry, const moe_body *body);

// Between these two, `put` offers an entry to each tier that lacks it. A tier takes it if room can
// be made by evicting entries of less worth.
void moe_tiers_begin_puts(moe_cache_tiers *tiers);
void moe_tiers_put(moe_cache_tiers *tiers, const moe_entry_label *label, const moe_body *body,
                   int64_t worth);
void moe_tiers_end_puts(moe_cache_tiers *tiers);

// Raises an entry's worth.
void moe_tiers_touch(moe_cache_tiers *tiers, moe_entry *entry, int64_t worth);
