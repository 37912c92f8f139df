// Model discovery: every model on this machine, whichever program put it there, and the names that
// find them. Nothing here makes a request.
#pragma once

#include "base/arena.h"
#include "hub/hub.h"

typedef enum {
    MOE_ORIGIN_PULLED,
    MOE_ORIGIN_HUB_CACHE,
    MOE_ORIGIN_LM_STUDIO,
    MOE_ORIGIN_OLLAMA,
} moe_origin;

typedef struct {
    moe_origin origin;
    const char *name;
    const char *path;    // what to open
    const char *weights; // where they lie: the same, but for an Ollama model's blob
    uint64_t bytes;
    bool finished;
} moe_catalog_entry;

// A zeroed catalog is empty.
typedef struct {
    moe_catalog_entry *entries;
    size_t count, capacity;
    moe_arena arena;
} moe_catalog;

// By origin, which is the order in which a name is looked up, and then by name.
bool moe_catalog_scan(moe_catalog *catalog, moe_error *error);
void moe_catalog_free(moe_catalog *catalog);

// The path, as a heap string, of the model that a path or a name stands for. A hub id that has no
// whole copy here gives its unfinished pull, or else NULL with no error.
char *moe_catalog_find(const char *name, moe_hub_scope scope, moe_error *error);

// Deletes what moestream downloaded under that name; `bytes` receives the space that it took.
bool moe_catalog_remove(const char *name, uint64_t *bytes, moe_error *error);
