// Change detection for an open file: notices that it was written to, and lets a rename, an unlink
// or a chmod pass.
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "base/file_stamp.h"

typedef struct {
    moe_file_stamp stamp; // when the watch began
    size_t samples;       // blocks, evenly spread over the file
    uint64_t sample_hash;
    _Atomic uint64_t cleared; // the latest ctime that proved harmless
    atomic_bool overwritten;
} moe_file_watch;

// `fd` may be open for direct reads, and `path` is for messages.
bool moe_file_watch_start(moe_file_watch *watch, int fd, const char *path, size_t samples,
                          moe_error *error);

// Call it after a read: a write moves the file's times before it changes a byte. Any thread may.
bool moe_file_watch_check(moe_file_watch *watch, int fd, const char *path, moe_error *error);
