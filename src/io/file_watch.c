#include "io/file_watch.h"

#include <errno.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/numbers.h"

enum { BLOCK = MOE_DIRECT_ALIGNMENT };

static bool read_stamp(int fd, const char *path, moe_file_stamp *stamp, moe_error *error) {
    struct stat status;
    if (fstat(fd, &status) != 0)
        return moe_fail_errno(error, "read", path);
    *stamp = moe_stamp_of(&status);
    return true;
}

static bool hash_samples(const moe_file_watch *watch, int fd, const char *path, uint64_t *hash,
                         moe_error *error) {
    _Alignas(BLOCK) char block[BLOCK];
    size_t blocks = watch->stamp.size / BLOCK, samples = moe_min(watch->samples, blocks);
    *hash = 0;
    for (size_t i = 0; i < samples;) {
        uint64_t offset = (2 * i + 1) * blocks / (2 * samples) * BLOCK;
        ssize_t count = pread(fd, block, BLOCK, (off_t)offset);
        if (count < 0 && errno != EINTR)
            return moe_fail_errno(error, "read", path);
        if (count < 0)
            continue;
        moe_drop_cached(fd, offset - moe_min(offset, MOE_COMPRESSED_EXTENT),
                        BLOCK + 2 * MOE_COMPRESSED_EXTENT);
        *hash = XXH3_64bits_withSeed(block, (size_t)count, *hash);
        i++;
    }
    return true;
}

bool moe_file_watch_start(moe_file_watch *watch, int fd, const char *path, size_t samples,
                          moe_error *error) {
    *watch = (moe_file_watch){.samples = samples};
    if (!read_stamp(fd, path, &watch->stamp, error))
        return false;
    watch->cleared = watch->stamp.changed;
    return hash_samples(watch, fd, path, &watch->sample_hash, error);
}

bool moe_file_watch_check(moe_file_watch *watch, int fd, const char *path, moe_error *error) {
    moe_file_stamp now;
    if (!read_stamp(fd, path, &now, error))
        return false;
    if (now.size != watch->stamp.size || now.modified != watch->stamp.modified) {
        watch->overwritten = true;
    } else if (now.changed != watch->cleared) {
        // Only the bytes tell a rename from a copy that kept the mtime, as `cp -p` can.
        uint64_t hash;
        if (!hash_samples(watch, fd, path, &hash, error))
            return false;
        if (hash != watch->sample_hash)
            watch->overwritten = true;
        watch->cleared = now.changed;
    }
    return !watch->overwritten ||
           moe_fail(error, MOE_ERROR_IO, "%s was changed while in use; load the model again", path);
}
