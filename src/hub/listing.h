// A file listing: of one commit of a repository, or of a folder.
#pragma once

#include "base/arena.h"
#include "base/json.h"

typedef struct {
    const char *name; // safe to join to a folder
    const char *hash; // hex digits only; NULL in a listing made from the files on disk
    uint64_t size;
} moe_hub_file;

// A zeroed listing is empty.
typedef struct {
    moe_hub_file *files;
    size_t count, capacity;
    moe_arena arena;
} moe_hub_listing;

// Copies the strings. A name that could lead out of a folder is left out.
bool moe_hub_listing_add(moe_hub_listing *listing, moe_hub_file file, moe_error *error);
void moe_hub_listing_sort(moe_hub_listing *listing);

// Fills an empty listing with the files in and below a folder, links followed, and sorts it.
bool moe_hub_list_folder(const char *folder, moe_hub_listing *listing, moe_error *error);

// Needs a sorted listing.
const moe_hub_file *moe_hub_listing_find(const moe_hub_listing *listing, const char *name);
void moe_hub_listing_free(moe_hub_listing *listing);

// A tree is a listing as the cache keeps it, in trees/COMMIT.json. NULL when memory runs out.
json_object *moe_hub_tree_new(void);

// Adds the files in one page of the hub's answer, an array.
bool moe_hub_tree_add_page(json_object *tree, const json_object *page, moe_error *error);

// Whether the hub has blanked out hashes, as it does for those outside a gate.
bool moe_hub_tree_is_masked(const json_object *tree);

// Fills an empty listing, and sorts it.
bool moe_hub_tree_list(const json_object *tree, moe_hub_listing *listing, moe_error *error);
