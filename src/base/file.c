#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

void moe_error_errno(moe_error *error, const char *action, const char *path) {
    bool full = errno == ENOSPC || errno == EDQUOT;
    moe_error_record(error, MOE_ERROR_IO, "cannot %s %s: %s%s", action, path, strerror(errno),
                     full ? "; free some space and run the command again" : "");
}

char *moe_path_join(const char *folder, const char *name) {
    size_t length = strlen(folder);
    const char *separator = length && folder[length - 1] == '/' ? "" : "/";
    char *path;
    return asprintf(&path, "%s%s%s", folder, separator, name) < 0 ? NULL : path;
}

const char *moe_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool moe_is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool moe_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

const char *moe_folder_next(DIR *listing, const char *path, moe_error *error) {
    errno = 0;
    const struct dirent *entry = readdir(listing);
    if (!entry && errno)
        moe_error_errno(error, "list", path);
    return entry ? entry->d_name : NULL;
}

bool moe_glob(const char *folder, const char *pattern, glob_t *found, moe_error *error) {
    moe_buffer whole = {0};
    for (; *folder; folder++)
        moe_buffer_printf(&whole, "%s%c", strchr("*?[\\", *folder) ? "\\" : "", *folder);
    moe_buffer_printf(&whole, "/%s", pattern);
    bool ok = !whole.failed && glob(whole.data, 0, NULL, found) != GLOB_NOSPACE;
    moe_buffer_free(&whole);
    return ok || moe_fail_memory(error);
}

const char *moe_optional_file(moe_arena *arena, const char *folder, const char *name,
                              moe_error *error) {
    const char *path = moe_arena_printf(arena, "%s/%s", folder, name);
    struct stat status;
    if (!path)
        moe_fail_memory(error);
    else if (stat(path, &status) == 0)
        return S_ISREG(status.st_mode) && !moe_failed(error) ? path : NULL;
    else if (lstat(path, &status) == 0)
        moe_fail(error, MOE_ERROR_INPUT,
                 "%s is a link to a file that is gone; download the model again, or copy it with "
                 "`cp -L`",
                 path);
    return NULL;
}

bool moe_refuse_lfs_pointer(const char *path, const char *bytes, size_t length, moe_error *error) {
    static const char start[] = "version https://git-lfs";
    return length < sizeof start - 1 || memcmp(bytes, start, sizeof start - 1) != 0 ||
           moe_fail(
               error, MOE_ERROR_INPUT,
               "%s is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
               path);
}

bool moe_file_read(const char *path, size_t limit, moe_buffer *contents, moe_error *error) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return moe_fail_errno(error, "open", path);
    struct stat status;
    bool oversized = fstat(fd, &status) == 0 && (size_t)status.st_size > limit;
    char block[16384];
    size_t start = contents->length, total = 0;
    bool ok = true;
    for (ssize_t count = 1; ok && count && !oversized; oversized = total > limit) {
        if ((count = read(fd, block, sizeof block)) >= 0) {
            moe_buffer_append(contents, block, (size_t)count);
            total += (size_t)count;
        } else if (errno != EINTR) {
            ok = moe_fail_errno(error, "read", path);
        }
    }
    close(fd);
    if (oversized)
        return moe_fail_too_large(error, path, limit);
    if (contents->failed)
        return moe_fail_memory(error);
    return ok && moe_refuse_lfs_pointer(path, contents->data + start, total, error);
}

bool moe_file_replace(const char *path, const void *bytes, size_t length, moe_error *error) {
    char *partial;
    if (asprintf(&partial, "%s.%ld.tmp", path, (long)getpid()) < 0)
        return moe_fail_memory(error);
    int fd = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    bool ok =
        (fd >= 0 || moe_fail_errno(error, "create", path)) &&
        moe_write_at(fd, path, bytes, length, 0, error) &&
        ((fsync(fd) == 0 && rename(partial, path) == 0) || moe_fail_errno(error, "write", path));
    if (fd >= 0)
        close(fd);
    if (!ok)
        unlink(partial);
    free(partial);
    return ok;
}

static bool make_folders(const char *path, size_t length, moe_error *error) {
    char *prefix = strdup(path);
    if (!prefix)
        return moe_fail_memory(error);
    bool ok = true;
    for (size_t end = 1; ok && end <= length; end++) {
        if (path[end] != '/' && end != length)
            continue;
        prefix[end] = '\0';
        ok = moe_is_folder(prefix) || mkdir(prefix, 0777) == 0 ||
             (errno == EEXIST && moe_is_folder(prefix)) ||
             moe_fail_errno(error, "create the folder", prefix);
        prefix[end] = path[end];
    }
    free(prefix);
    return ok;
}

bool moe_make_folders(const char *path, moe_error *error) {
    return make_folders(path, strlen(path), error);
}

bool moe_make_parents(const char *path, moe_error *error) {
    const char *slash = strrchr(path, '/');
    return !slash || make_folders(path, (size_t)(slash - path), error);
}

uint64_t moe_free_space(const char *folder) {
    struct statvfs disk;
    return statvfs(folder, &disk) == 0 && disk.f_blocks ? (uint64_t)disk.f_bavail * disk.f_frsize
                                                        : UINT64_MAX;
}

bool moe_read_at(int fd, const char *path, void *bytes, size_t length, uint64_t offset,
                 moe_error *error) {
    for (size_t done = 0; done < length;) {
        ssize_t count = pread(fd, (char *)bytes + done, length - done, (off_t)(offset + done));
        if (count == 0)
            return moe_fail(error, MOE_ERROR_INPUT,
                            "%s is cut short before byte %" PRIu64 "; restore it", path,
                            offset + length);
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return moe_fail_errno(error, "read", path);
    }
    return true;
}

bool moe_write_at(int fd, const char *path, const void *bytes, size_t length, uint64_t offset,
                  moe_error *error) {
    for (size_t done = 0; done < length;) {
        ssize_t count =
            pwrite(fd, (const char *)bytes + done, length - done, (off_t)(offset + done));
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return moe_fail_errno(error, "write", path);
    }
    return true;
}
