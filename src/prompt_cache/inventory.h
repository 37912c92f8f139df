// Listing and clearing the prompt cache's folder, with no model loaded. A NULL `path` stands for
// the default folder, and one that does not exist is empty.
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

// One model's entries.
typedef struct {
    const char *model; // its path; empty where the entries are damaged or do not say
    size_t entries;
    uint64_t bytes;
    int64_t last_used; // seconds since 1970
} moe_cache_usage;

typedef struct {
    const char *folder;
    moe_cache_usage *models; // the most recently used first
    size_t count;
} moe_cache_inventory;

// All that the inventory points to is in `arena`.
bool moe_cache_take_inventory(const char *path, moe_arena *arena, moe_cache_inventory *inventory,
                              moe_error *error);

// Deletes every entry, and no other file. `bytes` receives the space that they took.
bool moe_cache_delete_all(const char *path, uint64_t *bytes, moe_error *error);
