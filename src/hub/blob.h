// Downloads one file into the cache.
#pragma once

#include "hub/cache.h"
#include "hub/remote.h"

typedef struct {
    moe_hub_remote remote;
    moe_hub_cache cache;
    const moe_watcher *progress;
    uint64_t done, total; // bytes of the finished files, and of all
} moe_hub_fetcher;

// How much of the file the cache has yet to receive.
uint64_t moe_hub_blob_lacks(const moe_hub_cache *cache, const moe_hub_file *file);

// Completes and verifies the file's blob, carrying on from any earlier attempt, and links it into
// the snapshot. Waits for another process that is doing the same.
bool moe_hub_blob_fetch(moe_hub_fetcher *fetcher, const moe_hub_file *file, moe_error *error);
