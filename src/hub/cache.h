// One repository's place in the Hugging Face cache, which other programs share:
//
//   models--ORG--NAME/refs/REVISION          a commit
//                    /trees/COMMIT.json      its listing
//                    /snapshots/COMMIT/FILE  a link to a blob
//                    /blobs/HASH             with .incomplete added until it is verified
//                    /.moestream/HASH        a receipt: moestream downloaded that blob
//   .locks/models--ORG--NAME/HASH.lock
#pragma once

#include <limits.h>

#include "hub/hub.h"
#include "hub/id.h"
#include "hub/listing.h"

typedef struct {
    char text[PATH_MAX];
} moe_hub_path;

typedef struct {
    moe_hub_path folder, locks;
    char commit[MOE_SHA1_DIGITS + 1]; // the snapshot in use
} moe_hub_cache;

// Touches nothing on disk.
bool moe_hub_cache_locate(moe_hub_cache *cache, const moe_hub_id *id, moe_error *error);

// Appends to a path. One that does not fit becomes a name that the system refuses as too long.
moe_hub_path moe_hub_path_add(const moe_hub_path *folder, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
moe_hub_path moe_hub_snapshot_path(const moe_hub_cache *cache, const char *name);
moe_hub_path moe_hub_tree_path(const moe_hub_cache *cache);
moe_hub_path moe_hub_lock_path(const moe_hub_cache *cache, const moe_hub_file *file);
moe_hub_path moe_hub_receipt_path(const moe_hub_cache *cache, const moe_hub_file *file);

#define MOE_HUB_INCOMPLETE ".incomplete"
moe_hub_path moe_hub_blob_path(const moe_hub_cache *cache, const moe_hub_file *file,
                               const char *ending);

// Makes the snapshot of a branch, tag or commit the one in use. False if the cache knows none.
bool moe_hub_cache_resolve(moe_hub_cache *cache, const char *revision);

// The repository's files where the cache has their listing, else those in the snapshot.
bool moe_hub_cache_list(const moe_hub_cache *cache, moe_hub_listing *listing, bool *has_tree);

// Whether the snapshot's listing shows that the model lacks a file. False if that cannot be told.
bool moe_hub_cache_is_unfinished(const moe_hub_cache *cache, const char *tag);

// A receipt holds the time of the finished file, so that it does not stand for a copy that another
// program fetched later. Write one when a download begins, and again when it has ended.
bool moe_hub_write_receipt(const moe_hub_cache *cache, const moe_hub_file *file, moe_error *error);
bool moe_hub_has_receipt(const moe_hub_cache *cache, const moe_hub_file *file);

// 0 where there is no such file.
uint64_t moe_hub_size_on_disk(const moe_hub_path *path);

bool moe_hub_cache_holds(const moe_hub_cache *cache, const moe_hub_file *file);

// The snapshot's folder, or the GGUF file among `chosen`, as a heap string.
char *moe_hub_cache_model_path(const moe_hub_cache *cache, const moe_hub_listing *chosen);
