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
    moe_open_file *files = reader->copies[reader->copy_count++].files =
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
        if (!reader->copies->files[i].direct)
            return false;
    return true;
}

static bool fail_to_start(int code, moe_error *error) {
    return moe_fail(error, MOE_ERROR_MEMORY, "cannot start the threads that read: %s",
                    strerror(code));
}

static bool join_queue(moe_reader *reader, moe_io_method method, moe_error *error) {
    // A buffered read copies, which one thread could not keep up with.
    if (method != MOE_IO_PREAD && all_direct(reader)) {
        int refusal = moe_queue_join(reader, true);
        if (!refusal)
            return true;
        if (reader->queue)
            return fail_to_start(refusal, error);
        if (method == MOE_IO_URING)
            return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                            "io_uring is not available here: %s; use moe_options.io = pread",
                            strerror(refusal));
    }
    int code = moe_queue_join(reader, false);
    return !code || fail_to_start(code, error);
}

moe_reader *moe_reader_open(moe_io_queues *queues, const char *const *paths, size_t count,
                            moe_io_method method, moe_error *error) {
    moe_reader *reader = calloc(1, sizeof *reader);
    if (!reader) {
        moe_fail_memory(error);
        return NULL;
    }
    reader->queues = queues;
    pthread_cond_init(&reader->finished, NULL);
    if (open_files(reader, paths, count, method != MOE_IO_BUFFERED, error) &&
        join_queue(reader, method, error))
        return reader;
    moe_reader_close(reader);
    return NULL;
}

void moe_reader_close(moe_reader *reader) {
    if (!reader)
        return;
    moe_queue_leave(reader);
    for (moe_file_copy *copy = reader->copies; copy < reader->copies + reader->copy_count; copy++) {
        for (size_t i = 0; copy->files && i < reader->file_count; i++)
            close(copy->files[i].fd);
        free(copy->files);
    }
    pthread_cond_destroy(&reader->finished);
    free(reader);
}

bool moe_reader_add_mirror(moe_reader *reader, moe_reader *mirror, moe_error *error) {
    moe_open_file *files = mirror->copies->files;
    mirror->copies->files = NULL;
    moe_reader_close(mirror);
    int code = moe_queue_add_copy(reader, files);
    return !code || fail_to_start(code, error);
}

bool moe_reader_is_mirrored(const moe_reader *reader) {
    return reader->copy_count > 1;
}

void moe_reader_take_note(moe_reader *reader, moe_error *note) {
    pthread_mutex_lock(&reader->queue->lock);
    *note = reader->note;
    reader->note.status = MOE_OK;
    pthread_mutex_unlock(&reader->queue->lock);
}

moe_file_stamp moe_reader_stamp(const moe_reader *reader, size_t file) {
    return reader->copies->files[file].watch.stamp;
}

void moe_reader_set_inspector(moe_reader *reader, moe_read_inspector inspector) {
    reader->inspector = inspector;
}

const char *moe_reader_method(const moe_reader *reader) {
    return reader->queue->uring ? "io_uring" : all_direct(reader) ? "pread" : "buffered";
}

uint64_t moe_reader_bytes(const moe_reader *reader) {
    return atomic_load(&reader->bytes_read);
}

double moe_reader_busy_seconds(moe_reader *reader) {
    pthread_mutex_lock(&reader->queue->lock);
    double seconds = reader->busy_seconds;
    pthread_mutex_unlock(&reader->queue->lock);
    return seconds;
}
