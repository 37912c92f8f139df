// An output folder, held by one process at a time.
#pragma once

#include <dirent.h>

#include "base/buffer.h"
#include "base/json.h"

typedef struct {
    const char *path;
    DIR *listing; // carries the lock, which ends with the process however that ends
    bool has_manifest, has_journal;
    bool has_others; // any file but those two
} moe_folder;

// Locks a folder that exists, and clears away the half-written manifests of killed runs.
bool moe_folder_open(moe_folder *folder, const char *path, moe_error *error);
void moe_folder_close(moe_folder *folder);

// A JSON file of any folder, locked or not; NULL if it is missing or damaged.
json_object *moe_folder_peek(const char *path, const char *name);

// Replaces a file in one step that survives a power cut.
bool moe_folder_put(const moe_folder *folder, const char *name, const moe_buffer *text,
                    moe_error *error);

// Writes a setting, whole or not at all, unless the folder has a file of that name.
bool moe_folder_add_setting(const moe_folder *folder, const char *name, const moe_buffer *text,
                            moe_error *error);

// It is no failure if the file is not there.
bool moe_folder_remove(const moe_folder *folder, const char *name, moe_error *error);

// Removes the weight files that packing writes, and perhaps the settings and the projector.
bool moe_folder_clear(const moe_folder *folder, bool settings, moe_error *error);

bool moe_folder_check_space(const moe_folder *folder, uint64_t needed, moe_error *error);
