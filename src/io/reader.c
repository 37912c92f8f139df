#include "io/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "io/queue.h"

// Blocks that are sampled to tell an overwritten file from a renamed one.
enum { ALL_SAMPLES = 256, MOST_FILE_SAMPLES = 64 };

// Some file systems accept the flag and refuse only the read.
static bool reads_directly(int fd) {
    _Alignas(MOE_DIRECT_ALIGNMENT) char block[MOE_DIRECT_ALIGNMENT];
    if (!moe_set_direct(fd, true))
        return false;
    if (pread(fd, block, sizeof block, 0) >= 0 || errno != EINVAL)
        return true;
    moe_set_direct(fd, false);
    return false;
}

static bool open_files(moe_reader *reader, const char *const *paths, size_t count, bool direct,
                       moe_error *error) {
    moe_open_file *files = reader->drives[reader->drive_count++].files =
        calloc(count, sizeof *files);
    if (!files)
        return moe_fail_memory(error);
    for (; reader->file_count < count; reader->file_count++) {
        const char *path = paths[reader->file_count];
        int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            return moe_fail_errno(error, "open", path);
        moe_disable_readahead(fd);
        files[reader->file_count] = (moe_open_file){.path = path,
                                                    .fd = fd,
                                                    .direct = direct && reads_directly(fd),
                                                    .compressible = moe_may_be_compressed(fd)};
    }
    for (moe_open_file *file = files; file < files + count; file++) {
        size_t samples = moe_min(moe_ceil_div(ALL_SAMPLES, count), MOST_FILE_SAMPLES);
        if (!moe_file_watch_start(&file->watch, file->fd, file->path, samples, error))
            return false;
    }
    return true;
}

static bool all_direct(const moe_reader *reader) {
    for (size_t i = 0; i < reader->file_count; i++)
        if (!reader->drives->files[i].direct)
            return false;
    return true;
}

static bool start_threads(moe_reader *reader, moe_error *error) {
    int code = moe_pread_start(reader);
    return !code || moe_fail(error, MOE_ERROR_MEMORY, "cannot start the threads that read: %s",
                             strerror(code));
}

static bool start_driver(moe_reader *reader, moe_io_method method, moe_error *error) {
    // A buffered read copies, which one thread could not keep up with.
    if (method != MOE_IO_PREAD && all_direct(reader)) {
        int refusal = moe_uring_start(reader);
        if (!refusal)
            return true;
        if (method == MOE_IO_URING)
            return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                            "io_uring is not available here: %s; use moe_options.io = pread",
                            strerror(refusal));
    }
    return start_threads(reader, error);
}

moe_reader *moe_reader_open(const char *const *paths, size_t count, moe_io_method method,
                            moe_error *error) {
    moe_reader *reader = calloc(1, sizeof *reader);
    if (!reader) {
        moe_fail_memory(error);
        return NULL;
    }
    pthread_mutex_init(&reader->lock, NULL);
    pthread_cond_init(&reader->work, NULL);
    pthread_cond_init(&reader->finished, NULL);
    if (open_files(reader, paths, count, method != MOE_IO_BUFFERED, error) &&
        start_driver(reader, method, error))
        return reader;
    moe_reader_close(reader);
    return NULL;
}

void moe_reader_close(moe_reader *reader) {
    if (!reader)
        return;
    pthread_mutex_lock(&reader->lock);
    reader->closing = true;
    pthread_mutex_unlock(&reader->lock);
    pthread_cond_broadcast(&reader->work);
    if (reader->uring)
        moe_uring_wake(reader->uring);
    for (size_t i = 0; i < reader->thread_count; i++)
        pthread_join(reader->threads[i], NULL);
    if (reader->uring)
        moe_uring_free(reader->uring);
    for (moe_drive *drive = reader->drives; drive < reader->drives + reader->drive_count; drive++) {
        for (size_t i = 0; i < reader->file_count; i++)
            close(drive->files[i].fd);
        free(drive->files);
    }
    pthread_cond_destroy(&reader->finished);
    pthread_cond_destroy(&reader->work);
    pthread_mutex_destroy(&reader->lock);
    free(reader);
}

bool moe_reader_add_mirror(moe_reader *reader, moe_reader *mirror, moe_error *error) {
    pthread_mutex_lock(&reader->lock);
    reader->drives[reader->drive_count++] = (moe_drive){.files = mirror->drives->files};
    reader->drives[0] = (moe_drive){.files = reader->drives->files}; // all start out alike
    pthread_mutex_unlock(&reader->lock);
    pthread_mutex_lock(&mirror->lock);
    mirror->drive_count = 0;
    pthread_mutex_unlock(&mirror->lock);
    moe_reader_close(mirror);
    return reader->uring || start_threads(reader, error);
}

bool moe_reader_is_mirrored(const moe_reader *reader) {
    return reader->drive_count > 1;
}

void moe_reader_take_note(moe_reader *reader, moe_error *note) {
    pthread_mutex_lock(&reader->lock);
    *note = reader->note;
    reader->note.status = MOE_OK;
    pthread_mutex_unlock(&reader->lock);
}

moe_file_stamp moe_reader_stamp(const moe_reader *reader, size_t file) {
    return reader->drives->files[file].watch.stamp;
}

void moe_reader_set_inspector(moe_reader *reader, moe_read_inspector *inspector, void *context) {
    reader->inspector = inspector;
    reader->inspector_context = context;
}

const char *moe_reader_method(const moe_reader *reader) {
    return reader->uring ? "io_uring" : all_direct(reader) ? "pread" : "buffered";
}

uint64_t moe_reader_bytes(const moe_reader *reader) {
    return atomic_load(&reader->bytes_read);
}

double moe_reader_busy_seconds(moe_reader *reader) {
    pthread_mutex_lock(&reader->lock);
    double seconds = reader->busy_seconds;
    pthread_mutex_unlock(&reader->lock);
    return seconds;
}
