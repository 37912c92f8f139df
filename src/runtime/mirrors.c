#include "runtime/mirrors.h"

#include <string.h>

#include "base/file.h"
#include "runtime/runtime.h"

// Comparing a large model whole would take minutes at each start. Another revision or quantization
// differs in its headers or throughout its tensors, and a copy that was broken off lacks its end.
enum {
    COMPARED_WHOLE = 256 << 20,
    SAMPLED_TENSORS = 8192,
    BLOCK = MOE_DIRECT_ALIGNMENT,
    LONGEST_READ = 256 << 10,
    READS_AT_ONCE = 16,
    BUFFER_BYTES = 2 * READS_AT_ONCE * LONGEST_READ,
};

const char *moe_mirror_path(const moe_checkpoint *checkpoint, size_t file, const char *mirror,
                            moe_arena *arena) {
    const char *name = checkpoint->files[file].source_file->name;
    if (!moe_is_file(mirror))
        return moe_arena_printf(arena, "%s/%s", mirror, name);
    // Further shards lie beside the first.
    int folder = (int)(moe_base_name(mirror) - mirror);
    return file ? moe_arena_printf(arena, "%.*s%s", folder, mirror, moe_base_name(name))
                : moe_arena_printf(arena, "%s", mirror);
}

typedef struct {
    const moe_checkpoint *checkpoint;
    const char **paths; // the mirror's
    moe_reader *readers[2];
    moe_read reads[READS_AT_ONCE][2];
    size_t count;
    char *buffer;
    const moe_watcher *progress;
    moe_error *error;
} comparison;

static bool fail_different(const comparison *self, size_t file, const char *how) {
    return moe_fail(self->error, MOE_ERROR_INPUT,
                    "the mirror %s is no copy of %s, since their %s differ; copy it again",
                    self->paths[file], self->checkpoint->files[file].path, how);
}

static void compare_reads(comparison *self) {
    for (size_t i = 0; i < self->count; i++) {
        moe_read *pair = self->reads[i];
        bool ours = moe_reader_wait(self->readers[0], &pair[0], self->error);
        if (moe_reader_wait(self->readers[1], &pair[1], self->error) && ours &&
            memcmp(pair[0].ranges->to, pair[1].ranges->to, pair->ranges->bytes) != 0)
            fail_different(self, pair->ranges->file, "contents");
    }
    self->count = 0;
    moe_progress_report(self->progress, "loading", 0, 0, self->error);
}

static void compare(comparison *self, size_t file, uint64_t start, uint64_t end) {
    end = moe_min(end, self->checkpoint->files[file].source_file->size);
    for (uint64_t at = moe_round_down(start, BLOCK); at < end && !moe_failed(self->error);
         at += LONGEST_READ) {
        for (size_t side = 0; side < 2; side++) {
            char *to = self->buffer + (2 * self->count + side) * LONGEST_READ;
            moe_read *read = &self->reads[self->count][side];
            *read =
                (moe_read){.ranges = {{file, at, moe_min(end - at, LONGEST_READ), to}}, .count = 1};
            moe_reader_submit(self->readers[side], read, true);
        }
        if (++self->count == READS_AT_ONCE)
            compare_reads(self);
    }
}

static uint64_t header_bytes(const moe_checkpoint *checkpoint, size_t file) {
    uint64_t first = UINT64_MAX;
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (checkpoint->tensors[i].file == file)
            first = moe_min(first, checkpoint->tensors[i].offset);
    return first;
}

static void compare_files(comparison *self) {
    const moe_checkpoint *checkpoint = self->checkpoint;
    uint64_t total = 0;
    for (size_t file = 0; file < checkpoint->file_count; file++) {
        total += checkpoint->files[file].source_file->size;
        if (moe_reader_stamp(self->readers[1], file).size !=
            checkpoint->files[file].source_file->size)
            fail_different(self, file, "sizes");
    }
    bool whole = total <= COMPARED_WHOLE;
    for (size_t file = 0; file < checkpoint->file_count; file++) {
        uint64_t size = checkpoint->files[file].source_file->size;
        compare(self, file, 0, whole ? size : header_bytes(checkpoint, file));
        compare(self, file, size - moe_min(size, BLOCK), size);
    }
    size_t tensors = checkpoint->tensor_count, samples = whole ? 0 : SAMPLED_TENSORS;
    // Where there are fewer tensors, as in a stack of experts, each is sampled in several places.
    for (size_t i = 0; tensors && i < samples; i++) {
        const moe_tensor *tensor = &checkpoint->tensors[i * tensors / samples];
        double place = ((double)(i * tensors % samples) + 0.5) / (double)samples;
        uint64_t at = tensor->offset + (uint64_t)(place * (double)moe_tensor_span(tensor));
        compare(self, tensor->file, at, moe_round_down(at, BLOCK) + BLOCK);
    }
    compare_reads(self);
}

static moe_reader *open_mirror(comparison *self, const char *mirror, moe_io_method method,
                               moe_arena *arena) {
    size_t count = self->checkpoint->file_count;
    bool named = (self->paths = moe_arena_alloc(arena, count, sizeof *self->paths));
    for (size_t file = 0; named && file < count; file++)
        named = (self->paths[file] = moe_mirror_path(self->checkpoint, file, mirror, arena));
    if (!named) {
        moe_fail_memory(self->error);
        return NULL;
    }
    for (size_t file = 0; file < count; file++)
        if (!moe_is_file(self->paths[file])) {
            moe_fail(self->error, MOE_ERROR_INPUT,
                     "the mirror lacks %s; name the folder or .gguf file of a whole copy",
                     self->paths[file]);
            return NULL;
        }
    if ((self->readers[1] =
             moe_reader_open(&moe_process_runtime()->io, self->paths, count, method, self->error)))
        compare_files(self);
    return self->readers[1];
}

bool moe_mirrors_add(const moe_checkpoint *checkpoint, const moe_settings *settings,
                     moe_reader *reader, moe_arena *arena, const moe_watcher *progress,
                     moe_error *error) {
    if (!settings->mirror_count)
        return true;
    comparison self = {.checkpoint = checkpoint,
                       .readers = {reader},
                       .buffer = moe_map_pages(BUFFER_BYTES),
                       .progress = progress,
                       .error = error};
    if (!self.buffer)
        return moe_fail_memory(error);
    moe_reader *mirrors[MOE_MAX_DRIVES] = {0};
    for (size_t i = 0; i < settings->mirror_count && !moe_failed(error); i++)
        mirrors[i] = open_mirror(&self, settings->mirrors[i], settings->io, arena);
    moe_unmap_pages(self.buffer, BUFFER_BYTES);
    for (size_t i = 0; i < settings->mirror_count; i++)
        if (moe_failed(error))
            moe_reader_close(mirrors[i]);
        else
            moe_reader_add_mirror(reader, mirrors[i], error);
    return !moe_failed(error);
}
