// A repository on the hub, pinned to one commit.
#pragma once

#include "hub/client.h"
#include "hub/hub.h"
#include "hub/id.h"
#include "hub/listing.h"

// A zeroed remote may be closed.
typedef struct {
    moe_hub_id id;
    moe_hub_client *client;
    char commit[MOE_SHA1_DIGITS + 1];
    json_object *tree;      // every file
    moe_hub_listing chosen; // those of the model
} moe_hub_remote;

// `commit` is as for moe_hub_open. Close it even on failure.
bool moe_hub_remote_open(moe_hub_remote *remote, const moe_hub_id *id, const char *commit,
                         moe_hub_scope scope, const moe_watcher *progress, moe_error *error);
void moe_hub_remote_close(moe_hub_remote *remote);

// Checks no hash.
bool moe_hub_remote_read(moe_hub_remote *remote, const moe_hub_file *file, uint64_t offset,
                         uint64_t length, moe_sink *sink, void *context, moe_error *error);

// Puts `name` before a failure, unless the user caused it by cancelling.
void moe_hub_blame(moe_error *error, const char *name);
