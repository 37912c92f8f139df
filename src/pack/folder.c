#include "pack/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/size_text.h"
#include "format/packed.h"
#include "format/text_files.h"
#include "pack/layout.h"

// What moe_file_replace leaves behind when it is killed.
static bool is_leftover(const char *name) {
    return moe_name_ends(name, ".tmp") && (moe_name_starts(name, MOE_PACKED_MANIFEST ".") ||
                                           moe_name_starts(name, MOE_PACKED_JOURNAL "."));
}

static bool take_stock(moe_folder *folder, moe_error *error) {
    for (const char *name; (name = moe_folder_next(folder->listing, folder->path, error));) {
        if (strcmp(name, MOE_PACKED_MANIFEST) == 0)
            folder->has_manifest = true;
        else if (strcmp(name, MOE_PACKED_JOURNAL) == 0)
            folder->has_journal = true;
        else if (!is_leftover(name)) // a fresh file system has lost+found
            folder->has_others |= strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
                                  strcmp(name, "lost+found") != 0;
        else if (!moe_folder_remove(folder, name, error))
            return false;
    }
    return !moe_failed(error);
}

bool moe_folder_open(moe_folder *folder, const char *path, moe_error *error) {
    *folder = (moe_folder){path, .listing = opendir(path)};
    if (!folder->listing)
        return moe_fail_errno(error, "open the folder", path);
    // Some network file systems cannot lock a folder; that is no reason to refuse them.
    if (flock(dirfd(folder->listing), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return moe_fail(error, MOE_ERROR_IO,
                        "another moestream process is writing %s; wait for it to finish", path);
    return take_stock(folder, error);
}

void moe_folder_close(moe_folder *folder) {
    if (folder->listing)
        closedir(folder->listing);
    folder->listing = NULL;
}

json_object *moe_folder_peek(const char *path, const char *name) {
    char *file = moe_path_join(path, name);
    json_object *root = file && moe_is_file(file) ? moe_json_load(file, &(moe_error){0}) : NULL;
    free(file);
    return root;
}

bool moe_folder_put(const moe_folder *folder, const char *name, const moe_buffer *text,
                    moe_error *error) {
    char *path = moe_path_join(folder->path, name);
    bool ok = path && !text->failed ? moe_file_replace(path, text->data, text->length, error)
                                    : moe_fail_memory(error);
    if (ok && fsync(dirfd(folder->listing)) != 0 && errno != EINVAL)
        ok = moe_fail_errno(error, "write", path);
    free(path);
    return ok;
}

// By way of a name that is cleared away after a kill.
bool moe_folder_add_setting(const moe_folder *folder, const char *name, const moe_buffer *text,
                            moe_error *error) {
    static const char DRAFT[] = MOE_PACKED_MANIFEST ".setting.tmp";
    int fd = dirfd(folder->listing);
    if (faccessat(fd, name, F_OK, 0) == 0)
        return true;
    char *path = moe_path_join(folder->path, name);
    bool ok = (path ? moe_make_parents(path, error) : moe_fail_memory(error)) &&
              moe_folder_put(folder, DRAFT, text, error) &&
              (renameat(fd, DRAFT, fd, name) == 0 || moe_fail_errno(error, "write", path));
    free(path);
    return ok;
}

bool moe_folder_remove(const moe_folder *folder, const char *name, moe_error *error) {
    return unlinkat(dirfd(folder->listing), name, 0) == 0 || errno == ENOENT ||
           moe_fail(error, MOE_ERROR_IO, "cannot remove %s/%s: %s", folder->path, name,
                    strerror(errno));
}

static bool may_be_the_users(const char *name) {
    return moe_is_packed_setting_name(name) || strcmp(name, MOE_PACKED_PROJECTOR) == 0;
}

bool moe_folder_clear(const moe_folder *folder, bool settings, moe_error *error) {
    for (const char *const *name = moe_text_files; settings && *name; name++)
        if (strchr(*name, '/') && !moe_folder_remove(folder, *name, error))
            return false;
    unlinkat(dirfd(folder->listing), MOE_TEMPLATES_FOLDER, AT_REMOVEDIR); // unless it holds more
    unlinkat(dirfd(folder->listing), MOE_POOLING_FOLDER, AT_REMOVEDIR);
    rewinddir(folder->listing);
    for (const char *name; (name = moe_folder_next(folder->listing, folder->path, error));)
        if ((may_be_the_users(name) ? settings : moe_is_packed_weights_name(name)) &&
            !moe_folder_remove(folder, name, error))
            return false;
    return !moe_failed(error);
}

bool moe_folder_check_space(const moe_folder *folder, uint64_t needed, moe_error *error) {
    uint64_t available = moe_free_space(folder->path);
    return needed <= available ||
           moe_fail(error, MOE_ERROR_IO,
                    "not enough disk space for %s: it needs %s, and %s is free; free some space, "
                    "or choose another disk with -o",
                    folder->path, moe_size_format(needed).text, moe_size_format(available).text);
}
