#include "prompt_cache/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/platform.h"

enum { BLOCK = MOE_DIRECT_ALIGNMENT, FORMAT_VERSION = 1, NANOSECONDS = 1000000000 };
// The coarsest step of a file system's clock.
static const int64_t TICK = 2LL * NANOSECONDS;

static const char MAGIC[] = {'m', 'o', 'e', 'c', 'a', 'c', 'h', 'e'};
// Under the lock there is only ever one, so a killed writer leaves nothing that lasts.
static const char UNFINISHED[] = "unfinished.moecache-part";

// The first block of a file; the body follows, padded with zeros to whole blocks.
typedef struct {
    char magic[8];
    uint64_t version, body_bytes;
    moe_entry_label label;
    uint64_t checksum; // of the body and its padding, then of this block with a zero here
    moe_entry_model model;
} header;
_Static_assert(sizeof(header) <= BLOCK, "the header is one block");

struct moe_cache_folder {
    DIR *directory;
    int fd;
    bool locked, lock_stuck; // stuck: the last wait for it was in vain
    // The folder's time when the index last matched it, or 0 if a change could hide behind that
    // time.
    int64_t listed_at;
    moe_entry_model model;
    char *buffer;
    XXH3_state_t *hash;
};

typedef struct {
    char text[96];
} file_name;

static file_name name_of(const moe_entry_label *label) {
    file_name name;
    snprintf(name.text, sizeof name.text,
             "%016" PRIx64 "%016" PRIx64 "-%" PRIu32 "-%016" PRIx64 "%016" PRIx64 ".moecache",
             label->parent.high, label->parent.low, label->kind, label->own.high, label->own.low);
    return name;
}

// Anything not named exactly so is someone else's, and is left alone.
static bool parse_name(const char *name, moe_entry_label *label) {
    *label = (moe_entry_label){0};
    return sscanf(name, "%16" SCNx64 "%16" SCNx64 "-%1" SCNu32 "-%16" SCNx64 "%16" SCNx64,
                  &label->parent.high, &label->parent.low, &label->kind, &label->own.high,
                  &label->own.low) == 5 &&
           strcmp(name, name_of(label).text) == 0;
}

char *moe_disk_default_path(void) {
    return moe_user_cache_path("moestream/prompts");
}

moe_cache_folder *moe_disk_open(const char *path, const char *model, moe_error *error) {
    bool existed = moe_is_folder(path);
    if (!moe_make_folders(path, error))
        return NULL;
    moe_cache_folder *folder = calloc(1, sizeof *folder);
    if (!folder || !(folder->buffer = aligned_alloc(BLOCK, MOE_DISK_BUFFER)) ||
        !(folder->hash = XXH3_createState()))
        moe_fail_memory(error);
    else if ((!existed && chmod(path, 0700) != 0) || !(folder->directory = opendir(path)))
        moe_fail_errno(error, "use the prompt cache", path);
    else
        folder->fd = dirfd(folder->directory);
    if (folder && folder->directory) {
        snprintf(folder->model.text, sizeof folder->model.text, "%s", model);
        return folder;
    }
    moe_disk_close(folder);
    return NULL;
}

void moe_disk_close(moe_cache_folder *folder) {
    if (!folder)
        return;
    if (folder->directory)
        closedir(folder->directory);
    XXH3_freeState(folder->hash);
    free(folder->buffer);
    free(folder);
}

bool moe_disk_lock(moe_cache_folder *folder, moe_error *error) {
    enum { PATIENCE_SECONDS = 5, PAUSE_MICROSECONDS = 2000 };
    double deadline = moe_now() + PATIENCE_SECONDS;
    while (flock(folder->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        folder->lock_stuck |= moe_now() > deadline;
        if (folder->lock_stuck)
            return moe_fail(error, MOE_ERROR_IO,
                            "cannot write the prompt cache: another process keeps it locked");
        usleep(PAUSE_MICROSECONDS);
    }
    folder->lock_stuck = false;
    folder->locked = true;
    unlinkat(folder->fd, UNFINISHED, 0);
    return true;
}

static int64_t nanoseconds_of(struct timespec time) {
    int64_t total;
    return __builtin_mul_overflow(time.tv_sec, NANOSECONDS, &total) ||
                   __builtin_add_overflow(total, time.tv_nsec, &total)
               ? 0
               : total;
}

int64_t moe_disk_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return nanoseconds_of(now);
}

// A time that no change from now on can be given.
static int64_t safely_past(void) {
    return moe_disk_now() - TICK;
}

static void set_time(const moe_cache_folder *folder, const char *name, int64_t time) {
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {time / NANOSECONDS, time % NANOSECONDS}};
    utimensat(folder->fd, name, times, AT_SYMLINK_NOFOLLOW);
}

// The folder's time, or 0 if it is so recent that the next change might leave it as it is.
static int64_t settled_time(const moe_cache_folder *folder) {
    struct stat status;
    int64_t time =
        fstat(folder->fd, &status) == 0 ? nanoseconds_of(moe_times_of(&status).modified) : 0;
    return time <= safely_past() ? time : 0;
}

// The index holds what was written under the lock. Setting the folder's time back lets this process
// and the others trust it at once.
void moe_disk_unlock(moe_cache_folder *folder) {
    if (folder->locked && !settled_time(folder)) {
        set_time(folder, ".", safely_past());
        folder->listed_at = settled_time(folder);
    }
    folder->locked = false;
    flock(folder->fd, LOCK_UN);
}

void moe_disk_look(moe_cache_folder *folder, moe_entry *entry) {
    struct stat status;
    bool present =
        fstatat(folder->fd, name_of(&entry->label).text, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode);
    entry->disk_bytes = present ? moe_max((size_t)status.st_size, BLOCK) : 0;
    if (present)
        entry->worth = nanoseconds_of(moe_times_of(&status).modified);
}

void moe_disk_list(moe_cache_folder *folder, moe_entry_index *index, moe_error *error) {
    int64_t time = settled_time(folder);
    if (time && time == folder->listed_at)
        return;
    folder->listed_at = time;
    // The top bit marks, for the moment, the entries whose files have not been seen again.
    const size_t unseen = (size_t)1 << 63;
    for (size_t i = 0; i < index->count; i++)
        index->entries[i]->disk_bytes |= unseen;
    rewinddir(folder->directory);
    for (const char *name;
         (name = moe_folder_next(folder->directory, "the prompt cache", error));) {
        moe_entry_label label;
        if (!parse_name(name, &label))
            continue;
        moe_entry *entry = moe_index_add(index, &label);
        if (!entry)
            moe_fail_memory(error);
        else if (!(entry->disk_bytes &= ~unseen))
            moe_disk_look(folder, entry);
    }
    for (size_t i = 0; i < index->count; i++)
        if (index->entries[i]->disk_bytes & unseen)
            index->entries[i]->disk_bytes = 0;
}

size_t moe_disk_capacity(const moe_cache_folder *folder, size_t used) {
    struct statvfs disk;
    if (fstatvfs(folder->fd, &disk) != 0 || !disk.f_blocks) // many FUSE mounts do not say
        return SIZE_MAX;
    size_t margin = moe_min((size_t)disk.f_blocks * disk.f_frsize / 10, 2 * MOE_GIB);
    size_t within_reach = used + (size_t)disk.f_bavail * disk.f_frsize;
    return within_reach - moe_min(within_reach, margin);
}

size_t moe_disk_bytes(size_t body_bytes) {
    return BLOCK + moe_round_up(body_bytes, BLOCK);
}

static bool damaged(const char *name, const char *how, moe_error *error) {
    return moe_fail(error, MOE_ERROR_INPUT, "the cache entry %s %s", name, how);
}

static bool read_header(moe_cache_folder *folder, int fd, const char *name, const moe_entry *entry,
                        header *head, moe_error *error) {
    if (!moe_read_at(fd, name, folder->buffer, BLOCK, 0, &(moe_error){0}))
        return damaged(name, "is cut short or unreadable", error);
    memcpy(head, folder->buffer, sizeof *head);
    if (memcmp(head->magic, MAGIC, sizeof MAGIC) != 0)
        return damaged(name, "is damaged", error);
    if (head->version != FORMAT_VERSION)
        return damaged(name, "is in another release's format", error);
    moe_entry_label expected =
        moe_entry_label_of(entry->label.parent, entry->label.kind, head->label.tokens,
                           moe_min(head->label.count, MOE_PAGE_POSITIONS));
    return (memcmp(&expected, &head->label, sizeof expected) == 0 &&
            memcmp(&expected.own, &entry->label.own, sizeof expected.own) == 0) ||
           damaged(name, "is damaged, or belongs to another model or prompt", error);
}

// Completes the checksum with the header's block, which the buffer holds.
static uint64_t seal(moe_cache_folder *folder) {
    memset(folder->buffer + offsetof(header, checksum), 0, sizeof(uint64_t));
    XXH3_64bits_update(folder->hash, folder->buffer, BLOCK);
    return XXH3_64bits_digest(folder->hash);
}

static bool read_body(moe_cache_folder *folder, int fd, const char *name, const header *head,
                      const moe_body *body, moe_error *error) {
    size_t bytes = moe_body_bytes(body);
    // Hidden states take only as many rows as the entry has, which may be fewer than a page's.
    if (head->label.kind == MOE_ENTRY_HIDDEN)
        bytes = bytes / MOE_PAGE_POSITIONS * head->label.count;
    char first_block[BLOCK];
    memcpy(first_block, folder->buffer, BLOCK);
    XXH3_64bits_reset(folder->hash);
    for (size_t done = 0; done < bytes; done += MOE_DISK_BUFFER) {
        size_t length = moe_min(bytes - done, MOE_DISK_BUFFER), room = moe_round_up(length, BLOCK);
        if (!moe_read_at(fd, name, folder->buffer, room, BLOCK + done, &(moe_error){0}))
            return damaged(name, "is cut short or unreadable", error);
        XXH3_64bits_update(folder->hash, folder->buffer, room);
        moe_body_copy(body, done, folder->buffer, length, true);
        moe_drop_cached(fd, 0, 0);
    }
    memcpy(folder->buffer, first_block, BLOCK);
    return (head->body_bytes == bytes && seal(folder) == head->checksum) ||
           damaged(name, "is damaged: its checksum does not match", error);
}

bool moe_disk_read(moe_cache_folder *folder, moe_entry *entry, const moe_body *body,
                   moe_error *error) {
    file_name name = name_of(&entry->label);
    int fd = openat(folder->fd, name.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return moe_fail_errno(error, "open the cache entry", name.text);
    moe_set_direct(fd, true);
    header head;
    bool ok = read_header(folder, fd, name.text, entry, &head, error) &&
              (!body || read_body(folder, fd, name.text, &head, body, error));
    close(fd);
    if (ok) {
        entry->label = head.label;
        entry->tokens_known = true;
    }
    return ok;
}

moe_entry_model moe_disk_model_of(moe_cache_folder *folder, const moe_entry *entry) {
    file_name name = name_of(&entry->label);
    int fd = openat(folder->fd, name.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    header head;
    bool read = fd >= 0 && read_header(folder, fd, name.text, entry, &head, &(moe_error){0});
    if (fd >= 0)
        close(fd);
    head.model.text[read ? sizeof head.model.text - 1 : 0] = '\0';
    return head.model;
}

// Nothing is synced for safety's sake: after a power cut, the checksum tells.
static bool write_file(moe_cache_folder *folder, int fd, const moe_entry *entry,
                       const moe_body *body, moe_error *error) {
    static const char what[] = "the prompt cache";
    bool direct = moe_set_direct(fd, true);
    size_t bytes = moe_body_bytes(body);
    XXH3_64bits_reset(folder->hash);
    for (size_t done = 0; done < bytes; done += MOE_DISK_BUFFER) {
        size_t length = moe_min(bytes - done, MOE_DISK_BUFFER), room = moe_round_up(length, BLOCK);
        moe_body_copy(body, done, folder->buffer, length, false);
        memset(folder->buffer + length, 0, room - length);
        XXH3_64bits_update(folder->hash, folder->buffer, room);
        if (!moe_write_at(fd, what, folder->buffer, room, BLOCK + done, error))
            return false;
        if (!direct && moe_sync_data(fd))
            moe_drop_cached(fd, 0, 0);
    }
    header head = {.version = FORMAT_VERSION,
                   .body_bytes = bytes,
                   .label = entry->label,
                   .model = folder->model};
    memcpy(head.magic, MAGIC, sizeof MAGIC);
    memset(folder->buffer, 0, BLOCK);
    memcpy(folder->buffer, &head, sizeof head);
    head.checksum = seal(folder);
    memcpy(folder->buffer, &head, sizeof head);
    return moe_body_settle(body, error) && moe_write_at(fd, what, folder->buffer, BLOCK, 0, error);
}

bool moe_disk_write(moe_cache_folder *folder, moe_entry *entry, const moe_body *body,
                    moe_error *error) {
    int fd = openat(folder->fd, UNFINISHED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return moe_fail_errno(error, "write", "the prompt cache");
    bool ok = write_file(folder, fd, entry, body, error) &&
              (renameat(folder->fd, UNFINISHED, folder->fd, name_of(&entry->label).text) == 0 ||
               moe_fail_errno(error, "write", "the prompt cache"));
    int cause = errno;
    close(fd);
    if (ok)
        entry->disk_bytes = moe_disk_bytes(moe_body_bytes(body));
    else
        unlinkat(folder->fd, UNFINISHED, 0);
    errno = cause;
    return ok;
}

bool moe_disk_remove(moe_cache_folder *folder, moe_entry *entry) {
    entry->disk_bytes = 0;
    return unlinkat(folder->fd, name_of(&entry->label).text, 0) == 0 || errno == ENOENT;
}

void moe_disk_touch(moe_cache_folder *folder, const moe_entry *entry) {
    set_time(folder, name_of(&entry->label).text, entry->worth);
}
