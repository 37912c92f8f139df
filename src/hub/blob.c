#include "hub/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/platform.h"

enum { DROP_BYTES = 4 << 20, SYNC_BYTES = 32 << 20, REREAD_BYTES = 1 << 20 };

typedef struct {
    moe_hub_fetcher *fetcher;
    const moe_hub_file *file;
    moe_hub_path path;
    int fd;
    uint64_t length; // hashed so far
    moe_digest digest;
    bool damaged;
} partial;

static bool has_blob(const moe_hub_cache *cache, const moe_hub_file *file) {
    moe_hub_path blob = moe_hub_blob_path(cache, file, "");
    return moe_is_file(blob.text) && moe_hub_size_on_disk(&blob) == file->size;
}

static uint64_t resumable_bytes(const moe_hub_cache *cache, const moe_hub_file *file) {
    moe_hub_path path = moe_hub_blob_path(cache, file, MOE_HUB_INCOMPLETE);
    uint64_t size = moe_hub_size_on_disk(&path);
    return size <= file->size ? size : 0;
}

uint64_t moe_hub_blob_lacks(const moe_hub_cache *cache, const moe_hub_file *file) {
    if (moe_hub_cache_holds(cache, file) || has_blob(cache, file))
        return 0;
    return file->size - resumable_bytes(cache, file);
}

static bool flush(const partial *p, moe_error *error) {
    return fsync(p->fd) == 0 || moe_fail_errno(error, "write", p->path.text);
}

// Hashes the next bytes of the file, and keeps them out of the page cache, which counts against
// the memory budget. Asking to drop dirty pages starts their write-back, so the rarer flush, which
// bounds them on a slow disk, has little left to wait for.
static bool advance(partial *p, const void *bytes, size_t length, moe_error *error) {
    moe_digest_add(&p->digest, bytes, length);
    p->length += length;
    if (p->length % SYNC_BYTES < length && !flush(p, error))
        return false;
    if (p->length % DROP_BYTES < length)
        moe_drop_cached(p->fd, 0, p->length);
    const moe_hub_fetcher *fetcher = p->fetcher;
    return moe_progress_report(fetcher->progress, p->file->name,
                               fetcher->total ? fetcher->done + p->length : 0, fetcher->total,
                               error);
}

static bool append(void *context, const void *bytes, size_t length, moe_error *error) {
    partial *p = context;
    return moe_write_at(p->fd, p->path.text, bytes, length, p->length, error) &&
           advance(p, bytes, length, error);
}

static bool reread(partial *p, uint64_t kept, moe_error *error) {
    char *block = malloc(REREAD_BYTES);
    bool ok = block || moe_fail_memory(error);
    while (ok && p->length < kept) {
        size_t length = moe_min(REREAD_BYTES, kept - p->length);
        ok = moe_read_at(p->fd, p->path.text, block, length, p->length, error) &&
             advance(p, block, length, error);
    }
    free(block);
    return ok;
}

// Keeps the first `kept` bytes, and downloads the rest.
static bool fill(partial *p, uint64_t kept, moe_error *error) {
    const moe_hub_file *file = p->file;
    p->length = 0;
    p->digest = moe_digest_start(file->hash, file->size);
    bool ok =
        (ftruncate(p->fd, (off_t)kept) == 0 || moe_fail_errno(error, "write", p->path.text)) &&
        reread(p, kept, error) &&
        moe_hub_remote_read(&p->fetcher->remote, file, kept, file->size - kept, append, p, error);
    p->damaged = ok && !moe_digest_check(&p->digest, error);
    return ok && !p->damaged && flush(p, error);
}

static bool download_blob(moe_hub_fetcher *fetcher, const moe_hub_file *file, moe_error *error) {
    const moe_hub_cache *cache = &fetcher->cache;
    partial p = {.fetcher = fetcher,
                 .file = file,
                 .path = moe_hub_blob_path(cache, file, MOE_HUB_INCOMPLETE)};
    if (!moe_make_parents(p.path.text, error) || !moe_hub_write_receipt(cache, file, error))
        return false;
    p.fd = open(p.path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    moe_keep_uncompressed(p.fd);
    if (p.fd < 0)
        return moe_fail_errno(error, "create", p.path.text);
    uint64_t kept = resumable_bytes(cache, file);
    bool ok = fill(&p, kept, error);
    if (p.damaged && kept) { // a crash may have spoiled what was kept
        *error = (moe_error){0};
        ok = fill(&p, 0, error);
    }
    if (p.damaged)
        unlink(p.path.text);
    moe_drop_cached(p.fd, 0, 0);
    close(p.fd);
    moe_hub_path blob = moe_hub_blob_path(cache, file, "");
    return ok &&
           (rename(p.path.text, blob.text) == 0 || moe_fail_errno(error, "write", blob.text)) &&
           moe_hub_write_receipt(cache, file, error);
}

static bool link_blob(const moe_hub_cache *cache, const moe_hub_file *file, moe_error *error) {
    moe_hub_path link = moe_hub_snapshot_path(cache, file->name), target = {"../../"};
    for (const char *slash = strchr(file->name, '/'); slash; slash = strchr(slash + 1, '/'))
        target = moe_hub_path_add(&target, "../");
    target = moe_hub_path_add(&target, "blobs/%s", file->hash);
    if (!moe_make_parents(link.text, error))
        return false;
    unlink(link.text);
    if (symlink(target.text, link.text) == 0)
        return true;
    // On a disk with no links, such as exFAT, the snapshot holds the file itself.
    moe_hub_path blob = moe_hub_blob_path(cache, file, "");
    return ((errno == EPERM || errno == ENOSYS || errno == ENOTSUP) &&
            rename(blob.text, link.text) == 0) ||
           moe_fail_errno(error, "create", link.text);
}

// A file system that has no locks is used without.
static bool take_lock(int fd, const moe_watcher *progress, moe_error *error) {
    while (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        if (!moe_hub_pause("waiting for another download of this model", progress, error))
            return false;
    return true;
}

bool moe_hub_blob_fetch(moe_hub_fetcher *fetcher, const moe_hub_file *file, moe_error *error) {
    const moe_hub_cache *cache = &fetcher->cache;
    if (!moe_make_folders(cache->locks.text, error))
        return false;
    moe_hub_path lock_path = moe_hub_lock_path(cache, file);
    int lock = open(lock_path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (lock < 0)
        return moe_fail_errno(error, "create", lock_path.text);
    bool ok = take_lock(lock, fetcher->progress, error) &&
              (moe_hub_cache_holds(cache, file) ||
               ((has_blob(cache, file) || download_blob(fetcher, file, error)) &&
                link_blob(cache, file, error)));
    close(lock);
    if (!ok)
        moe_hub_blame(error, file->name);
    return ok;
}
