// The environment variables of the hub's own client.
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct {
    const char *endpoint;  // with no trailing slash
    const char *token;     // or NULL
    const char *ca_bundle; // or NULL for the system's
    const char *ca_folder; // likewise
    double timeout;        // seconds of silence after which a connection counts as broken
} moe_hub_settings;

// The variable that forbids requests, or NULL.
const char *moe_hub_offline(void);

// The strings live in `arena` or in the environment.
bool moe_hub_settings_read(moe_hub_settings *settings, moe_arena *arena, moe_error *error);
const char *moe_hub_cache_root(moe_arena *arena, moe_error *error);
