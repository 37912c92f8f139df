// Whole small files, and exact reads and writes.
#pragma once

#include <dirent.h>
#include <glob.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"

// A heap string, or NULL when memory runs out.
char *moe_path_join(const char *folder, const char *name);

// What follows the last slash.
const char *moe_base_name(const char *path);

// Both follow symbolic links.
bool moe_is_file(const char *path);
bool moe_is_folder(const char *path);

// The next name in the folder, or NULL at its end and on a failure.
const char *moe_folder_next(DIR *listing, const char *path, moe_error *error);

// The paths below `folder` that match a shell pattern, sorted; none if it cannot be read. `found`
// starts zeroed, and is for globfree whatever the outcome.
bool moe_glob(const char *folder, const char *pattern, glob_t *found, moe_error *error);

// The path of a file that the folder may lack, or NULL. A link that leads nowhere is a failure,
// since going on without the file would give other results.
const char *moe_optional_file(moe_arena *arena, const char *folder, const char *name,
                              moe_error *error);

// Fails if a file's first bytes are what a clone without Git LFS leaves in its place.
bool moe_refuse_lfs_pointer(const char *path, const char *bytes, size_t length, moe_error *error);

#define moe_fail_too_large(error, name, limit)                                                 \
    moe_fail(error, MOE_ERROR_INPUT,                                                           \
             "%s is larger than the limit of %zu bytes; check that it is the right one", name, \
             (size_t)(limit))

// Appends the file to `contents`. One of more than `limit` bytes is refused, as is an LFS pointer.
bool moe_file_read(const char *path, size_t limit, moe_buffer *contents, moe_error *error);

// Readers see the old contents or the new, never a part, even after a power cut.
bool moe_file_replace(const char *path, const void *bytes, size_t length, moe_error *error);

// Like mkdir -p.
bool moe_make_folders(const char *path, moe_error *error);
// The same for the folders that lead to a file.
bool moe_make_parents(const char *path, moe_error *error);

// Bytes that may still be written there. UINT64_MAX where the file system does not say, as many
// network and FUSE mounts do not.
uint64_t moe_free_space(const char *folder);

// All the bytes or a failure; `path` is for the message.
bool moe_read_at(int fd, const char *path, void *bytes, size_t length, uint64_t offset,
                 moe_error *error);
bool moe_write_at(int fd, const char *path, const void *bytes, size_t length, uint64_t offset,
                  moe_error *error);

// Records "cannot <action> <path>: <errno's text>".
#define moe_fail_errno(error, action, path) (moe_error_errno(error, action, path), moe_false())
void moe_error_errno(moe_error *error, const char *action, const char *path);
