// Repair of a finished packed folder, in place: only the experts and tensors that are damaged are
// written again, so whatever worked goes on working even if this is cut off.
#pragma once

#include "pack/folder.h"
#include "pack/layout.h"

// Also adds the weight files and settings that the layout has and the manifest lacks, such as a
// vision tower. Files that the two lay out differently are left alone, and only checked.
bool moe_repair(const moe_folder *folder, json_object *manifest, const moe_layout *layout,
                const moe_watcher *progress, moe_error *error);
