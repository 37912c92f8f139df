// Checksum scans: reading a weight file through, to find what in it is damaged.
#pragma once

#include "base/progress.h"
#include "format/checksums.h"

// Counts the bytes of one scan or several, for the progress reports.
typedef struct {
    const moe_watcher *progress;
    uint64_t done, total;
} moe_scan_meter;

// Sets a flag for each checksum that does not match, or whose expert has padding that is not zero.
bool moe_find_damage(moe_source *source, const moe_source_file *file,
                     const moe_checksums *checksums, bool *damaged, moe_scan_meter *meter,
                     moe_error *error);

// Fails unless a local file matches a packed folder's checksums, or the SHA-256 that its blob is
// named after. `checked` receives whether it has either.
bool moe_check_weight_file(const moe_checkpoint *checkpoint, size_t file, bool *checked,
                           moe_scan_meter *meter, moe_error *error);
