// Mirrors: copies of a model's weight files on other drives, which are read beside the first.
#pragma once

#include "base/progress.h"
#include "format/checkpoint.h"
#include "runtime/settings.h"

// Where the mirror, which is a folder or a .gguf file, has its copy of a weight file. NULL when
// memory runs out.
const char *moe_mirror_path(const moe_checkpoint *checkpoint, size_t file, const char *mirror,
                            moe_arena *arena);

// Checks that each of the settings' mirrors holds the same bytes as the reader's files, and adds
// it. The arena must outlive the reader.
bool moe_mirrors_add(const moe_checkpoint *checkpoint, const moe_settings *settings,
                     moe_reader *reader, moe_arena *arena, const moe_watcher *progress,
                     moe_error *error);
