#include "runtime/integrity.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>
// Where the library was built with it, this gives the same hashes with the widest vectors.
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include "base/file.h"
#include "format/checksums.h"

enum {
    READ_BYTES = 8 << 20,
    // A lookup table has one checksum for gigabytes, of which a run reads a few rows. A larger one
    // is read through only once for each version of its file.
    LARGEST_REREAD_TABLE = 1 << 30,
};

struct moe_integrity {
    const moe_checkpoint *checkpoint;
    moe_reader *reader;
    pthread_mutex_t lock;
    bool **verified; // by file, then checksum

    // A tensor that arrives in consecutive reads, and the file offset that it is hashed up to.
    const moe_tensor *partial;
    uint64_t partial_end;
    XXH3_state_t *hash;
    moe_arena arena;
};

static uint64_t end_of(const moe_range *range) {
    return range->offset + range->bytes;
}

static const char *byte_at(const moe_range *range, uint64_t offset) {
    return (const char *)range->to + (offset - range->offset);
}

// The read's copy of some bytes of a file, or NULL if it lacks any of them.
static const char *find_bytes(const moe_read *read, size_t file, uint64_t offset, uint64_t bytes) {
    for (const moe_range *range = read->ranges; range < read->ranges + read->count; range++)
        if (range->file == file && range->offset <= offset && offset + bytes <= end_of(range))
            return byte_at(range, offset);
    return NULL;
}

// An expert's checksum is the sum of those of its parts: its slab of each stack, and the tensors
// that are its alone. False if the read lacks one.
static bool hash_expert(const moe_checksums *checksums, size_t expert, const moe_read *read,
                        uint64_t *sum) {
    uint64_t start = checksums->header_bytes + expert * checksums->record_bytes;
    *sum = 0;
    for (size_t i = 0; i < checksums->tensor_count; i++) {
        const moe_tensor *tensor = checksums->tensors[i];
        bool stack =
            tensor->rank && tensor->shape[0] > 1 && tensor->stride == checksums->record_bytes;
        uint64_t offset = tensor->offset + (stack ? expert * tensor->stride : 0);
        uint64_t bytes = tensor->bytes / (stack ? tensor->shape[0] : 1);
        if (offset < start || offset - start >= checksums->record_bytes)
            continue;
        const char *part = find_bytes(read, tensor->file, offset, bytes);
        if (!part)
            return false;
        *sum += XXH3_64bits_withSeed(part, bytes, offset);
    }
    return true;
}

static bool conclude(moe_integrity *self, size_t file, size_t index, uint64_t found,
                     moe_error *error) {
    const moe_weight_file *weights = &self->checkpoint->files[file];
    self->verified[file][index] = found == weights->checksums->expected[index];
    if (self->verified[file][index])
        return true;
    // A failed read, as on a file system with checksums, and no error of the request under way.
    moe_error damage = {0};
    moe_checksums_fail(weights, index, false, &damage);
    return moe_fail(error, MOE_ERROR_IO, "%s", damage.message);
}

static size_t expert_at(const moe_checksums *checksums, uint64_t offset) {
    return (offset - checksums->header_bytes) / checksums->record_bytes;
}

// With mirrors, the next read of an expert may come from another copy.
static bool expert_is_due(const moe_integrity *self, const moe_range *range) {
    const moe_checksums *checksums = self->checkpoint->files[range->file].checksums;
    size_t expert = expert_at(checksums, range->offset);
    return expert < checksums->count &&
           (moe_reader_is_mirrored(self->reader) || !self->verified[range->file][expert]);
}

static bool check_expert(moe_integrity *self, const moe_read *read, const moe_range *range,
                         moe_error *error) {
    const moe_checksums *checksums = self->checkpoint->files[range->file].checksums;
    size_t expert = expert_at(checksums, range->offset);
    uint64_t sum;
    return !expert_is_due(self, range) || !hash_expert(checksums, expert, read, &sum) ||
           conclude(self, range->file, expert, sum, error);
}

// The first of the file's tensors that ends after `offset`.
static size_t tensor_at(const moe_checksums *checksums, uint64_t offset) {
    size_t low = 0, high = checksums->tensor_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (checksums->tensors[middle]->offset + checksums->tensors[middle]->bytes > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static bool check_tensor(moe_integrity *self, const moe_tensor *tensor, size_t index,
                         const moe_range *range, moe_error *error) {
    uint64_t end = tensor->offset + tensor->bytes;
    if (tensor->offset >= range->offset) {
        XXH3_64bits_reset_withSeed(self->hash, tensor->offset);
        self->partial = tensor;
        self->partial_end = tensor->offset;
    }
    uint64_t from = self->partial_end, to = moe_min(end, end_of(range));
    if (self->partial != tensor || from < range->offset || from >= to)
        return true;
    XXH3_64bits_update(self->hash, byte_at(range, from), to - from);
    self->partial_end = to;
    return to < end || conclude(self, range->file, index, XXH3_64bits_digest(self->hash), error);
}

static bool check_tensors(moe_integrity *self, const moe_range *range, moe_error *error) {
    const moe_checksums *checksums = self->checkpoint->files[range->file].checksums;
    for (size_t i = tensor_at(checksums, range->offset);
         i < checksums->tensor_count && checksums->tensors[i]->offset < end_of(range); i++)
        if (!self->verified[range->file][i] &&
            !check_tensor(self, checksums->tensors[i], i, range, error))
            return false;
    return true;
}

static bool is_due(const moe_integrity *self, const moe_range *range) {
    const moe_checksums *checksums = self->checkpoint->files[range->file].checksums;
    if (!checksums || checksums->record_bytes)
        return checksums && expert_is_due(self, range);
    for (size_t i = tensor_at(checksums, range->offset);
         i < checksums->tensor_count && checksums->tensors[i]->offset < end_of(range); i++)
        if (!self->verified[range->file][i])
            return true;
    return false;
}

static bool wants(void *context, const moe_read *read) {
    moe_integrity *self = context;
    bool due = false;
    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; !due && i < read->count; i++)
        due = is_due(self, &read->ranges[i]);
    pthread_mutex_unlock(&self->lock);
    return due;
}

static bool inspect(void *context, const moe_read *read, moe_error *error) {
    moe_integrity *self = context;
    bool ok = true;
    pthread_mutex_lock(&self->lock);
    for (const moe_range *range = read->ranges; ok && range < read->ranges + read->count; range++) {
        const moe_checksums *checksums = self->checkpoint->files[range->file].checksums;
        if (checksums)
            ok = checksums->record_bytes ? check_expert(self, read, range, error)
                                         : check_tensors(self, range, error);
    }
    pthread_mutex_unlock(&self->lock);
    if (!ok && moe_reader_is_mirrored(self->reader))
        moe_error_prefix(error, "in the model or in a mirror of it");
    return ok;
}

static bool allocate(moe_integrity *self) {
    const moe_checkpoint *checkpoint = self->checkpoint;
    self->verified = moe_arena_alloc(&self->arena, checkpoint->file_count, sizeof(bool *));
    for (size_t i = 0; self->verified && i < checkpoint->file_count; i++) {
        const moe_checksums *checksums = checkpoint->files[i].checksums;
        if (checksums &&
            !(self->verified[i] = moe_arena_alloc(&self->arena, checksums->count, sizeof(bool))))
            return false;
    }
    return self->verified && (self->hash = XXH3_createState());
}

moe_integrity *moe_integrity_open(const moe_checkpoint *checkpoint, moe_reader *reader,
                                  moe_error *error) {
    moe_integrity *self = malloc(sizeof *self);
    if (self) {
        *self = (moe_integrity){.checkpoint = checkpoint, .reader = reader};
        pthread_mutex_init(&self->lock, NULL);
    }
    if (!self || !allocate(self)) {
        moe_integrity_close(self);
        moe_fail_memory(error);
        return NULL;
    }
    moe_reader_set_inspector(reader, (moe_read_inspector){wants, inspect, self});
    return self;
}

void moe_integrity_close(moe_integrity *integrity) {
    if (!integrity)
        return;
    pthread_mutex_destroy(&integrity->lock);
    XXH3_freeState(integrity->hash);
    moe_arena_free(&integrity->arena);
    free(integrity);
}

typedef struct {
    moe_integrity *integrity;
    char *buffer;         // made at first need
    uint64_t done, total; // bytes of the large table that is being read, if any
    const moe_watcher *progress;
    moe_error *error;
} sweep;

// The reads themselves do the checking.
static void read_tensor(sweep *s, const moe_tensor *tensor) {
    const moe_integrity *self = s->integrity;
    const moe_checksums *checksums = self->checkpoint->files[tensor->file].checksums;
    if (!checksums || checksums->record_bytes || !tensor->bytes ||
        self->verified[tensor->file][tensor_at(checksums, tensor->offset)])
        return;
    if (!s->buffer && !(s->buffer = moe_map_pages(READ_BYTES)))
        moe_fail_memory(s->error);
    uint64_t end = tensor->offset + tensor->bytes;
    for (uint64_t at = moe_round_down(tensor->offset, MOE_DIRECT_ALIGNMENT);
         at < end && !moe_failed(s->error); at += READ_BYTES) {
        moe_read read = {.ranges = {{tensor->file, at, moe_min(end - at, READ_BYTES), s->buffer}},
                         .count = 1};
        moe_reader_submit(self->reader, &read, true);
        if (moe_reader_wait(self->reader, &read, s->error))
            moe_progress_report(s->progress, "loading",
                                moe_min(s->done += read.ranges->bytes, s->total), s->total,
                                s->error);
    }
}

static void read_matrix(sweep *s, const moe_stored *stored) {
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        if (stored->tensor[plane])
            read_tensor(s, stored->tensor[plane]);
}

// The name of an empty file in the user's cache, whose presence says that the table has passed. Any
// write to the table's files gives another name. NULL if there is no such cache.
static char *pass_path(moe_integrity *self, const moe_lookup *table) {
    uint64_t key = 0;
    for (size_t i = 0; i < table->shard_count * MOE_PLANES; i++) {
        const moe_tensor *tensor = table->shards[i / MOE_PLANES].tensor[i % MOE_PLANES];
        if (!tensor)
            continue;
        const moe_weight_file *file = &self->checkpoint->files[tensor->file];
        moe_file_stamp stamp = moe_reader_stamp(self->reader, tensor->file);
        char *path = realpath(file->path, NULL);
        if (!path)
            return NULL;
        key = XXH3_64bits_withSeed(path, strlen(path), key + tensor->offset);
        key = XXH3_64bits_withSeed(&stamp, sizeof stamp, key);
        free(path);
    }
    char name[48];
    snprintf(name, sizeof name, "moestream/verified/%016" PRIx64, key);
    return moe_user_cache_path(name);
}

static void read_table(sweep *s, const moe_lookup *table) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < table->shard_count; i++) { // shards may be parts of one tensor
        const moe_tensor *codes = table->shards[i].tensor[MOE_CODES];
        if (s->integrity->checkpoint->files[codes->file].checksums &&
            (!i || codes != table->shards[i - 1].tensor[MOE_CODES]))
            bytes += codes->bytes;
    }
    s->done = 0;
    s->total = bytes > LARGEST_REREAD_TABLE ? bytes : 0;
    char *pass = s->total ? pass_path(s->integrity, table) : NULL;
    if (!pass || !moe_is_file(pass)) {
        for (size_t i = 0; i < table->shard_count; i++)
            read_matrix(s, &table->shards[i]);
        moe_error only_slows_the_next_start = {0};
        if (pass && !moe_failed(s->error) && moe_make_parents(pass, &only_slows_the_next_start))
            moe_file_replace(pass, "", 0, &only_slows_the_next_start);
    }
    s->total = 0;
    free(pass);
}

bool moe_integrity_check_rest(moe_integrity *integrity, const moe_bound_model *model,
                              const moe_watcher *progress, moe_error *error) {
    const moe_checkpoint *checkpoint = model->checkpoint;
    sweep s = {integrity, .progress = progress, .error = error};
    for (size_t i = 0; i < moe_all_residents(model); i++)
        read_matrix(&s, &model->residents[i].stored);
    read_matrix(&s, &model->embedding);
    read_matrix(&s, &model->draft.links);
    // A draft head's experts have no records, and so no checksums, of their own.
    for (size_t layer = 0; layer < moe_all_layers(&model->architecture); layer++) {
        const moe_expert_locations *locations = &model->expert_locations[layer];
        for (size_t e = 0; e < locations->count; e++)
            for (size_t i = 0; i < moe_expert_tensors(&locations->experts[e]); i++)
                read_matrix(&s, moe_expert_tensor(&locations->experts[e], i));
    }
    for (size_t layer = 0; layer < model->architecture.layers; layer++)
        read_table(&s, &model->lookups[layer]);
    // Integer constants were read while binding, and not through the reader.
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (strcmp(checkpoint->tensors[i].dtype, "I64") == 0)
            read_tensor(&s, &checkpoint->tensors[i]);
    if (s.buffer)
        moe_unmap_pages(s.buffer, READ_BYTES);
    return !moe_failed(error);
}
