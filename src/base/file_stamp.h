// File metadata that tells one version of a file from another without reading it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/platform.h"

typedef struct {
    uint64_t inode, size;
    // mtime and ctime, in nanoseconds since 1970. A program can set the first back, but not the
    // second, which also moves with a rename, a new link or a chmod.
    uint64_t modified, changed;
} moe_file_stamp;

static inline uint64_t moe_nanoseconds_of(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static inline moe_file_stamp moe_stamp_of(const struct stat *status) {
    moe_file_times times = moe_times_of(status);
    return (moe_file_stamp){status->st_ino, (uint64_t)status->st_size,
                            moe_nanoseconds_of(times.modified), moe_nanoseconds_of(times.changed)};
}

// The inode is left out, since FAT and some network file systems renumber a file that is not open.
static inline bool moe_same_stamp(moe_file_stamp a, moe_file_stamp b) {
    return a.size == b.size && a.modified == b.modified && a.changed == b.changed;
}
