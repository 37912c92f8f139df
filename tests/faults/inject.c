// Makes the program's calls fail. cmake/faults.cmake has the linker divert each function that is
// named at the start of a line here; calls that libraries make among themselves are not diverted.
//
// $FAULT_TRIGGER  While this file exists, the next call from an untried place fails and removes it.
// $FAULT_LOG      The places tried, in this and earlier processes: key, function, return addresses.
// $FAULT_DEPTH    How many callers tell places apart.
// $FAULT_SHARE    Only one place in so many is tried.
// $FAULT_SPARE    If set, no call fails, but each place that is reached counts as tried.
// $FAULT_STUTTER  If set, reads and writes are in turn interrupted, cut short and left alone.
#include <dirent.h>
#include <elf.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <glob.h>
#include <json-c/json.h>
#include <liburing.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/numbers.h"

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names
#define WRAP(name, type, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters;   \
    type __wrap_##name parameters
#define REAL(name) __real_##name
#define FAIL(name, type, parameters, arguments, error, failure)      \
    WRAP(name, type, parameters) {                                   \
        return fails(#name, error) ? failure : REAL(name) arguments; \
    }
#define FAIL_NEW(name, parameters, arguments) \
    FAIL(name, void *, parameters, arguments, ENOMEM, NULL)
extern const char __executable_start[], etext[];
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

enum { MOST_PLACES = 1 << 16, MOST_DEPTH = 16, OWN_FRAMES = 2, BLOCK = 4096 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t tried[MOST_PLACES];
static const char *trigger;
static FILE *log_file;
static size_t depth, share;
static bool stutters, spares;

static uint64_t *slot_of(uint64_t key) {
    size_t slot = (key >> 32) % MOST_PLACES;
    while (tried[slot] && tried[slot] != key)
        slot = (slot + 1) % MOST_PLACES;
    return &tried[slot];
}

static void read_settings(void) {
    const char *log_path = getenv("FAULT_LOG"), *callers = getenv("FAULT_DEPTH");
    const char *one_in = getenv("FAULT_SHARE");
    stutters = getenv("FAULT_STUTTER");
    spares = getenv("FAULT_SPARE");
    if (!log_path || !callers || !one_in || !(log_file = fopen(log_path, "a+e")))
        return;
    depth = moe_min(strtoul(callers, NULL, 10), MOST_DEPTH);
    share = moe_max(strtoul(one_in, NULL, 10), 1);
    for (char line[1024]; fgets(line, sizeof line, log_file);) {
        uint64_t key = strtoull(line, NULL, 16);
        *slot_of(key) = key;
    }
    trigger = getenv("FAULT_TRIGGER");
}

// No sooner: CUDA's runtime is linked in, and does not survive a failure in its constructors.
WRAP(main, int, (int count, char **words)) {
    read_settings();
    return REAL(main)(count, words);
}

// Replaces addresses by offsets in the program, which are the same in every run.
static size_t keep_own(void *const *frames, size_t count, size_t *offsets) {
    size_t kept = 0;
    for (const char *at; kept < count && (at = frames[kept]) >= __executable_start && at < etext;)
        offsets[kept++] = (size_t)(at - __executable_start);
    return kept;
}

// As addr2line takes it: only a position-independent program is linked at 0.
static size_t link_address(size_t offset) {
    bool moved = ((const Elf64_Ehdr *)__executable_start)->e_type == ET_DYN;
    return offset + (moved ? 0 : (size_t)__executable_start);
}

__attribute__((noinline)) static bool fails(const char *function, int error) {
    if (!trigger)
        return false;
    int error_before = errno;
    void *frames[MOST_DEPTH + OWN_FRAMES + 1];
    size_t offsets[MOST_DEPTH], first = 0;
    size_t count = (size_t)backtrace(frames, MOE_COUNT(frames));
    while (frames[first++] != __builtin_return_address(0)) // a sanitizer adds a frame
        continue;
    count = keep_own(frames + first, moe_min(count - first, MOST_DEPTH), offsets);
    uint64_t key = (uint64_t)(function - __executable_start);
    for (size_t i = 0; i < moe_min(count, depth); i++)
        key = (key * 31 + offsets[i]) * 0x9e3779b97f4a7c15;

    pthread_mutex_lock(&lock);
    bool untried = (key >> 32) % share == 0 && !*slot_of(key);
    bool fail = untried && !spares && unlink(trigger) == 0;
    if (fail || (untried && spares)) {
        *slot_of(key) = key;
        fprintf(log_file, "%llx %s %d", (unsigned long long)key, function, error);
        for (size_t i = 0; i < count; i++)
            fprintf(log_file, " %zx", link_address(offsets[i]) - 1);
        fprintf(log_file, "\n");
        fflush(log_file);
    }
    pthread_mutex_unlock(&lock);
    errno = fail ? error : error_before;
    return fail;
}

static bool interrupted(void) {
    static _Thread_local bool last;
    last = stutters && !last;
    if (last)
        errno = EINTR;
    return last;
}

static size_t shortened(int fd, size_t bytes) {
    static _Thread_local bool last;
    last = stutters && !last;
    size_t half = last ? moe_round_down(bytes / 2, fcntl(fd, F_GETFL) & O_DIRECT ? BLOCK : 1) : 0;
    return half ? half : bytes;
}

// clang-format off
FAIL_NEW(malloc, (size_t size), (size))
FAIL_NEW(calloc, (size_t count, size_t size), (count, size))
FAIL_NEW(realloc, (void *old, size_t size), (old, size))
FAIL_NEW(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
FAIL_NEW(strdup, (const char *text), (text))
FAIL_NEW(strndup, (const char *text, size_t most), (text, most))
FAIL_NEW(realpath, (const char *path, char *result), (path, result))
FAIL_NEW(open_memstream, (char **data, size_t *size), (data, size))
FAIL_NEW(newlocale, (int parts, const char *name, void *base), (parts, name, base))
FAIL(glob, int, (const char *pattern, int flags, void *on_error, glob_t *found), (pattern, flags, on_error, found), ENOMEM, GLOB_NOSPACE)
FAIL(vasprintf, int, (char **text, const char *format, va_list values), (text, format, values), ENOMEM, -1)
FAIL(mmap, void *, (void *at, size_t size, int access, int flags, int fd, off_t offset), (at, size, access, flags, fd, offset), ENOMEM, MAP_FAILED)
FAIL(pthread_create, int, (pthread_t *thread, const void *options, void *(*run)(void *), void *with), (thread, options, run, with), EAGAIN, EAGAIN)

// These seldom need a new block, so their callers would seldom see malloc fail.
FAIL_NEW(moe_arena_alloc, (moe_arena *arena, size_t count, size_t size), (arena, count, size))
FAIL_NEW(moe_arena_text, (moe_arena *arena, const char *text, size_t size), (arena, text, size))
FAIL(moe_reserve, bool, (void *array, size_t *room, size_t needed, size_t size), (array, room, needed, size), ENOMEM, false)

FAIL_NEW(json_tokener_new, (void), ())
FAIL_NEW(json_tokener_new_ex, (int most), (most))
FAIL_NEW(json_object_new_object, (void), ())
FAIL_NEW(json_object_new_array, (void), ())
FAIL_NEW(json_object_new_array_ext, (int size), (size))
FAIL_NEW(json_object_new_boolean, (json_bool value), (value))
FAIL_NEW(json_object_new_int, (int32_t value), (value))
FAIL_NEW(json_object_new_int64, (int64_t value), (value))
FAIL_NEW(json_object_new_uint64, (uint64_t value), (value))
FAIL_NEW(json_object_new_double, (double value), (value))
FAIL_NEW(json_object_new_string, (const char *text), (text))
FAIL_NEW(json_object_new_string_len, (const char *text, int size), (text, size))
FAIL_NEW(json_object_to_json_string, (json_object *value), (value))
FAIL_NEW(json_object_to_json_string_ext, (json_object *value, int flags), (value, flags))
FAIL_NEW(json_object_to_json_string_length, (json_object *value, int flags, size_t *size), (value, flags, size))
FAIL(json_object_object_add, int, (json_object *to, const char *key, json_object *value), (to, key, value), ENOMEM, -1)
FAIL(json_object_array_add, int, (json_object *to, json_object *value), (to, value), ENOMEM, -1)
FAIL(json_object_deep_copy, int, (json_object *from, json_object **to, void *copier), (from, to, copier), ENOMEM, -1)

FAIL_NEW(pcre2_match_data_create_8, (uint32_t pairs, void *context), (pairs, context))
FAIL_NEW(pcre2_match_context_create_8, (void *context), (context))
FAIL_NEW(pcre2_jit_stack_create_8, (size_t least, size_t most, void *context), (least, most, context))
FAIL_NEW(XXH3_createState, (void), ())
FAIL_NEW(EVP_MD_CTX_new, (void), ())
FAIL_NEW(EVP_ENCODE_CTX_new, (void), ())
FAIL_NEW(png_create_read_struct, (const char *version, void *with, void *fail, void *warn), (version, with, fail, warn))
FAIL_NEW(png_create_info_struct, (void *png), (png))
FAIL_NEW(curl_easy_init, (void), ())
FAIL_NEW(curl_multi_init, (void), ())
FAIL_NEW(curl_url, (void), ())
FAIL_NEW(curl_easy_escape, (void *handle, const char *text, int size), (handle, text, size))
FAIL_NEW(MHD_create_response_from_buffer, (size_t size, void *data, int mode), (size, data, mode))
FAIL_NEW(MHD_create_response_from_callback, (uint64_t size, size_t block, void *reader, void *with, void *release), (size, block, reader, with, release))

FAIL(opendir, DIR *, (const char *path), (path), EIO, NULL)
FAIL(readdir, struct dirent *, (DIR *folder), (folder), EIO, NULL)
FAIL(fsync, int, (int fd), (fd), EIO, -1)
FAIL(fdatasync, int, (int fd), (fd), EIO, -1)
FAIL(mkdir, int, (const char *path, mode_t mode), (path, mode), ENOSPC, -1)
FAIL(mkstemp, int, (char *path), (path), ENOSPC, -1)
FAIL(symlink, int, (const char *target, const char *path), (target, path), ENOSPC, -1)
FAIL(rename, int, (const char *from, const char *to), (from, to), ENOSPC, -1)
FAIL(renameat, int, (int in, const char *from, int into, const char *to), (in, from, into, to), ENOSPC, -1)
FAIL(ftruncate, int, (int fd, off_t size), (fd, size), ENOSPC, -1)
FAIL(fallocate, int, (int fd, int mode, off_t from, off_t size), (fd, mode, from, size), ENOSPC, -1)
FAIL(eventfd, int, (unsigned count, int flags), (count, flags), ENOMEM, -1)
FAIL(io_uring_queue_init, int, (unsigned size, struct io_uring *ring, unsigned flags), (size, ring, flags), ENOMEM, -ENOMEM)
// clang-format on

WRAP(asprintf, int, (char **text, const char *format, ...)) {
    va_list values;
    va_start(values, format);
    int length = fails("asprintf", ENOMEM) ? -1 : REAL(vasprintf)(text, format, values);
    va_end(values);
    return length;
}

WRAP(fopen, FILE *, (const char *path, const char *mode)) {
    return fails("fopen", *mode == 'r' ? EIO : ENOSPC) ? NULL : REAL(fopen)(path, mode);
}

WRAP(openat, int, (int folder, const char *path, int flags, mode_t mode)) {
    bool fail = fails("openat", flags & O_CREAT ? ENOSPC : EIO);
    return fail ? -1 : REAL(openat)(folder, path, flags, mode);
}

WRAP(open, int, (const char *path, int flags, mode_t mode)) {
    return fails("open", flags & O_CREAT ? ENOSPC : EIO) ? -1 : REAL(open)(path, flags, mode);
}

static size_t stream_error(FILE *stream) {
    stream->_flags |= _IO_ERR_SEEN;
    return 0;
}

WRAP(fread, size_t, (void *to, size_t size, size_t count, FILE *stream)) {
    return fails("fread", EIO) ? stream_error(stream) : REAL(fread)(to, size, count, stream);
}

WRAP(fwrite, size_t, (const void *from, size_t size, size_t count, FILE *stream)) {
    bool fail = stream != stdout && stream != stderr &&
                fails("fwrite", fileno(stream) < 0 ? ENOMEM : ENOSPC);
    return fail ? stream_error(stream) : REAL(fwrite)(from, size, count, stream);
}

WRAP(read, ssize_t, (int fd, void *to, size_t bytes)) {
    return interrupted() || fails("read", EIO) ? -1 : REAL(read)(fd, to, shortened(fd, bytes));
}

WRAP(pread, ssize_t, (int fd, void *to, size_t bytes, off_t offset)) {
    bool fail = interrupted() || fails("pread", EIO);
    return fail ? -1 : REAL(pread)(fd, to, shortened(fd, bytes), offset);
}

WRAP(pwrite, ssize_t, (int fd, const void *from, size_t bytes, off_t offset)) {
    bool fail = interrupted() || fails("pwrite", ENOSPC);
    return fail ? -1 : REAL(pwrite)(fd, from, shortened(fd, bytes), offset);
}

// The ring's reads are spoiled before the kernel sees them.
WRAP(io_uring_submit_and_wait, int, (struct io_uring * ring, unsigned wanted)) {
    if (interrupted())
        return -EINTR;
    for (unsigned i = ring->sq.sqe_head; i != ring->sq.sqe_tail; i++) {
        struct io_uring_sqe *entry = &ring->sq.sqes[i & *ring->sq.kring_mask];
        if (entry->len < BLOCK)
            continue;
        entry->len = (unsigned)shortened(entry->fd, entry->len);
        if (fails("io_uring_read", EBADF))
            entry->fd = -1;
    }
    return REAL(io_uring_submit_and_wait)(ring, wanted);
}
