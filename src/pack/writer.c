#include "pack/writer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/platform.h"

enum {
    HAND_OVER_BYTES = 8 << 20, // the disk starts on these while more is read
    SYNC_BYTES = 128 << 20,    // bounds the page cache where the disk is the slower side
};

typedef struct {
    char *path;
    int fd;
    bool dirty;
} open_file;

struct moe_writer {
    size_t count;
    size_t since_hand_over, since_sync;
    open_file files[];
};

static struct stat status_of(const char *folder, const moe_output_file *file) {
    struct stat status = {0};
    char *path = moe_path_join(folder, file->name);
    if (!path || stat(path, &status) != 0)
        status = (struct stat){.st_size = -1};
    free(path);
    return status;
}

uint64_t moe_writer_space_needed(const moe_layout *layout, const bool *chosen, const char *folder) {
    uint64_t needed = 0;
    for (size_t i = 0; i < layout->file_count; i++) {
        if (chosen && !chosen[i])
            continue;
        uint64_t bytes = moe_round_up(layout->files[i].bytes, MOE_DIRECT_ALIGNMENT);
        needed +=
            bytes - moe_min(bytes, (uint64_t)status_of(folder, &layout->files[i]).st_blocks * 512);
    }
    return needed;
}

bool moe_writer_files_exist(const moe_layout *layout, const char *folder) {
    for (size_t i = 0; i < layout->file_count; i++)
        if (layout->files[i].kind != MOE_OUTPUT_SETTING &&
            (uint64_t)status_of(folder, &layout->files[i]).st_size != layout->files[i].bytes)
            return false;
    return true;
}

// Reserving the space keeps a file in one run on the disk although it is filled out of order.
static bool create(open_file *file, const moe_output_file *output, moe_error *error) {
    file->fd = open(file->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    moe_keep_uncompressed(file->fd);
    if (file->fd < 0)
        return moe_fail_errno(error, "create", file->path);
    if (!moe_reserve_space(file->fd, output->bytes) ||
        ftruncate(file->fd, (off_t)output->bytes) != 0)
        return moe_fail_errno(error, "write", file->path);
    file->dirty = true;
    return moe_write_at(file->fd, file->path, output->header.data, output->header.length, 0, error);
}

moe_writer *moe_writer_open(const moe_layout *layout, const bool *chosen, const char *folder,
                            moe_error *error) {
    moe_writer *writer = calloc(1, sizeof *writer + layout->file_count * sizeof *writer->files);
    bool ok = writer || moe_fail_memory(error);
    for (size_t i = 0; ok && i < layout->file_count; i++) {
        open_file *file = &writer->files[writer->count++];
        *file = (open_file){moe_path_join(folder, layout->files[i].name), .fd = -1};
        if (layout->files[i].kind != MOE_OUTPUT_SETTING && (!chosen || chosen[i]))
            ok = file->path ? create(file, &layout->files[i], error) : moe_fail_memory(error);
    }
    if (ok)
        return writer;
    moe_writer_close(writer);
    return NULL;
}

// Dropping a file's clean pages also starts writing its dirty ones.
static void hand_over(moe_writer *writer) {
    for (size_t i = 0; i < writer->count; i++)
        if (writer->files[i].dirty)
            moe_drop_cached(writer->files[i].fd, 0, 0);
    writer->since_hand_over = 0;
}

bool moe_writer_sync(moe_writer *writer, moe_error *error) {
    hand_over(writer);
    for (open_file *file = writer->files; file < writer->files + writer->count; file++) {
        if (!file->dirty)
            continue;
        if (!moe_sync_data(file->fd))
            return moe_fail_errno(error, "write", file->path);
        moe_drop_cached(file->fd, 0, 0);
        file->dirty = false;
    }
    writer->since_sync = 0;
    return true;
}

bool moe_writer_write(moe_writer *writer, size_t index, uint64_t offset, const void *bytes,
                      size_t length, moe_error *error) {
    open_file *file = &writer->files[index];
    file->dirty = true;
    if (!moe_write_at(file->fd, file->path, bytes, length, offset, error))
        return false;
    if ((writer->since_hand_over += length) >= HAND_OVER_BYTES)
        hand_over(writer);
    return (writer->since_sync += length) < SYNC_BYTES || moe_writer_sync(writer, error);
}

bool moe_writer_read(moe_writer *writer, size_t index, uint64_t offset, void *bytes, size_t length,
                     moe_error *error) {
    const open_file *file = &writer->files[index];
    bool ok = moe_read_at(file->fd, file->path, bytes, length, offset, error);
    moe_drop_cached(file->fd, 0, 0);
    return ok;
}

void moe_writer_close(moe_writer *writer) {
    for (size_t i = 0; writer && i < writer->count; i++) {
        if (writer->files[i].fd >= 0)
            close(writer->files[i].fd);
        free(writer->files[i].path);
    }
    free(writer);
}
