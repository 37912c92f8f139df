#include "runtime/weights.h"

#include <math.h>
#include <stdlib.h>

#include "base/segment.h"
#include "io/touch.h"
#include "nn/rope.h"
#include "runtime/step/streamed_layers.h"

enum { READS_UNDER_WAY = 64, STAGED_PART = 2 << 20 };

// A read goes straight to its final place, or into `staging` and from there to `to`.
typedef struct {
    moe_read read;
    char *staging;
    size_t staging_bytes, bytes;
    void *to;
    const moe_resident *vector; // to be widened on the way, or NULL
    moe_matrix staged;
} transfer;

typedef struct {
    moe_backend *backend;
    moe_reader *reader;
    const moe_watcher *progress;
    moe_error *error;
    transfer transfers[READS_UNDER_WAY];
    size_t started, finished;
    size_t staging_bytes, done, total;
} loader;

static bool belongs(const moe_bound_model *model, const moe_resident *resident, moe_share share) {
    size_t layer = moe_min(resident->layer, model->architecture.layers - 1);
    return layer >= share.layers.first && layer < share.layers.end &&
           !moe_is_streamed(resident, share.streamed);
}

static moe_extent whole_plane(const moe_stored *stored, size_t plane) {
    moe_extent extent = stored->extent[plane];
    extent.bytes *= stored->stack;
    return extent;
}

// On the host a plane keeps the alignment that it has in its file, so that it is never copied.
static size_t plane_room(moe_extent extent, bool device) {
    if (device || !extent.bytes)
        return moe_round_up(extent.bytes, 256);
    return moe_range_room(moe_range_around(extent.file, extent.offset, extent.bytes));
}

static size_t floats_room(size_t count) {
    return moe_round_up(count * sizeof(float), MOE_DIRECT_ALIGNMENT);
}

size_t moe_resident_bytes(const moe_resident *resident, bool device) {
    if (resident->vector)
        return floats_room(resident->stored.matrix.rows * resident->stored.matrix.cols);
    size_t room = 0;
    for (size_t plane = 0; plane < MOE_PLANES; plane++)
        room += plane_room(whole_plane(&resident->stored, plane), device);
    return room;
}

size_t moe_weights_bytes(const moe_bound_model *model, moe_share share, bool device) {
    size_t bytes = share.layers.first < share.layers.end
                       ? floats_room(moe_rope_frequency_count(&model->ropes))
                       : 0;
    for (size_t i = 0; i < moe_all_residents(model); i++) {
        if (!belongs(model, &model->residents[i], share))
            continue;
        size_t room = moe_resident_bytes(&model->residents[i], device);
        bytes = moe_within_segment(bytes, room, share.segment_bytes) + room;
    }
    return bytes;
}

static void transpose(float *to, const float *from, size_t rows, size_t cols, bool flipped) {
    for (size_t row = 0; row < rows; row++)
        for (size_t col = 0; col < cols; col++)
            to[(flipped ? cols - 1 - col : col) * rows + row] = from[row * cols + col];
}

static void softmax(float *values, size_t count) {
    float largest = -INFINITY, sum = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, values[i]);
    for (size_t i = 0; i < count; i++)
        sum += values[i] = (float)exp((double)(values[i] - largest));
    for (size_t i = 0; i < count; i++)
        values[i] /= sum;
}

static void widen(loader *self, const transfer *landed) {
    const moe_matrix *matrix = &landed->staged;
    size_t count = matrix->rows * matrix->cols;
    moe_transform transform = landed->vector->transform;
    bool flipped = transform == MOE_TRANSPOSED_AND_FLIPPED;
    size_t result = flipped || transform == MOE_TRANSPOSED ? count : 0;
    float *values = malloc((result + count) * sizeof *values);
    if (!values) {
        moe_fail_memory(self->error);
        return;
    }
    for (size_t row = 0; row < matrix->rows; row++) {
        moe_dequantize_row(matrix, row, values + row * matrix->cols);
        if (transform == MOE_ROW_SOFTMAX)
            softmax(values + row * matrix->cols, matrix->cols);
    }
    for (size_t i = 0; i < count; i++)
        if (transform == MOE_PLUS_ONE)
            values[i] += 1;
        else if (transform == MOE_MINUS_EXP)
            values[i] = (float)-exp((double)values[i]);
        else if (transform == MOE_ALL_ONES)
            values[i] = 1;
    if (result)
        transpose(values + result, values, matrix->rows, matrix->cols, flipped);
    self->backend->ops->write(self->backend, landed->to, values + result, count * sizeof *values);
    free(values);
}

static void finish_oldest(loader *self) {
    transfer *oldest = &self->transfers[self->finished++ % READS_UNDER_WAY];
    if (moe_failed(self->error))
        moe_reader_cancel(self->reader, &oldest->read);
    if (moe_reader_wait(self->reader, &oldest->read, self->error) && oldest->staging) {
        if (oldest->vector)
            widen(self, oldest);
        else
            self->backend->ops->write(self->backend, oldest->to, oldest->staged.plane[0],
                                      oldest->bytes);
    }
    free(oldest->staging);
    self->staging_bytes -= oldest->staging_bytes;
    self->done += oldest->bytes;
    moe_progress_report(self->progress, "loading", moe_min(self->done, self->total - 1),
                        self->total, self->error);
}

// Lays the extents out from `to` on; `places` learns where each will lie.
static void aim(moe_read *read, const moe_extent *extents, size_t count, char *to,
                const void **places) {
    read->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!extents[i].bytes)
            continue;
        moe_range *range = &read->ranges[read->count++];
        *range = moe_range_around(extents[i].file, extents[i].offset, extents[i].bytes);
        range->to = to;
        places[i] = to + extents[i].offset % MOE_DIRECT_ALIGNMENT;
        to += moe_range_room(*range);
    }
}

static transfer *next_transfer(loader *self, size_t staging_bytes) {
    while (self->started - self->finished == READS_UNDER_WAY ||
           (self->staging_bytes && self->staging_bytes + staging_bytes > MOE_LOADING_BYTES))
        finish_oldest(self);
    transfer *next = &self->transfers[self->started % READS_UNDER_WAY];
    *next = (transfer){.staging_bytes = staging_bytes};
    return next;
}

static void submit(loader *self, transfer *next) {
    self->started++;
    self->staging_bytes += next->staging_bytes;
    moe_reader_submit(self->reader, &next->read, true);
}

static transfer *start_staged(loader *self, const moe_extent *extents, size_t count,
                              const void **places) {
    size_t room = 0, bytes = 0;
    for (size_t i = 0; i < count; i++) {
        room += plane_room(extents[i], false);
        bytes += extents[i].bytes;
    }
    transfer *next = next_transfer(self, room);
    if (!(next->staging = aligned_alloc(MOE_DIRECT_ALIGNMENT, room))) {
        moe_fail_memory(self->error);
        return NULL;
    }
    next->bytes = bytes;
    aim(&next->read, extents, count, next->staging, places);
    submit(self, next);
    return next;
}

static void load_vector(loader *self, const moe_resident *resident, char *memory) {
    moe_matrix staged = resident->stored.matrix;
    transfer *started = start_staged(self, resident->stored.extent, MOE_PLANES, staged.plane);
    if (!started)
        return;
    started->vector = resident;
    started->staged = staged;
    started->to = memory;
    *resident->vector = (const float *)memory;
}

static void upload_plane(loader *self, moe_extent plane, char *memory) {
    for (size_t done = 0; done < plane.bytes && !moe_failed(self->error); done += STAGED_PART) {
        moe_extent part = {plane.file, plane.offset + done,
                           moe_min(plane.bytes - done, STAGED_PART)};
        const void *place = NULL;
        transfer *started = start_staged(self, &part, 1, &place);
        if (!started)
            return;
        started->staged.plane[0] = place;
        started->to = memory + done;
    }
}

static moe_matrix *shape_matrix(const moe_resident *resident, moe_extent planes[MOE_PLANES]) {
    *resident->matrix = resident->stored.matrix;
    resident->matrix->rows *= resident->stored.stack;
    for (size_t plane = 0; plane < MOE_PLANES; plane++)
        planes[plane] = whole_plane(&resident->stored, plane);
    return resident->matrix;
}

void moe_place_on_host(const moe_resident *resident, char *memory, moe_read *read) {
    moe_extent planes[MOE_PLANES];
    moe_matrix *matrix = shape_matrix(resident, planes);
    aim(read, planes, MOE_PLANES, memory, matrix->plane);
}

static void load_matrix(loader *self, const moe_resident *resident, char *memory) {
    if (!self->backend->io) {
        transfer *next = next_transfer(self, 0);
        next->bytes = moe_resident_bytes(resident, false);
        moe_place_on_host(resident, memory, &next->read);
        submit(self, next);
        return;
    }
    moe_extent planes[MOE_PLANES];
    moe_matrix *matrix = shape_matrix(resident, planes);
    for (size_t plane = 0; plane < MOE_PLANES; plane++) {
        matrix->plane[plane] = planes[plane].bytes ? memory : NULL;
        upload_plane(self, planes[plane], memory);
        memory += plane_room(planes[plane], true);
    }
}

static void finish_all(loader *self) {
    while (self->finished < self->started)
        finish_oldest(self);
}

static void load_frequencies(loader *self, const moe_bound_model *model, char *memory) {
    size_t count = moe_rope_frequency_count(&model->ropes), bytes = count * sizeof(float);
    if (!count)
        return;
    float *frequencies = calloc(2, bytes);
    if (!frequencies) {
        moe_fail_memory(self->error);
        return;
    }
    moe_rope_frequencies(&model->ropes, frequencies);
    if (model->rope_divisors.stack) {
        const float *loaded;
        moe_resident divisors = {.stored = model->rope_divisors, .vector = &loaded};
        load_vector(self, &divisors, memory);
        finish_all(self);
        self->backend->ops->read(self->backend, frequencies + count, memory, bytes);
        size_t first, divided = moe_rope_divided(&model->ropes, &first);
        for (size_t i = 0; i < divided; i++)
            frequencies[first + i] /= frequencies[count + i];
    }
    self->backend->ops->write(self->backend, memory, frequencies, bytes);
    free(frequencies);
}

typedef struct {
    char *next, *end;
} untouched;

// On every thread, while the reads that went before are under way.
static void touch_up_to(untouched *rest, const char *needed, moe_pool *pool) {
    if (needed <= rest->next)
        return;
    size_t left = (size_t)(rest->end - rest->next);
    size_t stride = moe_pool_threads(pool) * MOE_HUGE_PAGE;
    size_t bytes = moe_min(moe_round_up((size_t)(needed - rest->next), stride), left);
    moe_touch_together(pool, rest->next, bytes);
    rest->next += bytes;
}

bool moe_weights_load(const moe_bound_model *model, moe_share share, moe_backend *backend,
                      char *memory, moe_reader *reader, moe_pool *pool, const moe_watcher *progress,
                      moe_error *error) {
    loader *self = calloc(1, sizeof *self);
    if (!self)
        return moe_fail_memory(error);
    bool device = backend->io;
    size_t total = moe_weights_bytes(model, share, device);
    self->backend = backend;
    self->reader = reader;
    self->progress = progress;
    self->error = error;
    self->total = total;

    untouched rest = {device ? memory + total : memory, memory + total};
    size_t room = floats_room(moe_rope_frequency_count(&model->ropes));
    touch_up_to(&rest, memory + room, pool);
    load_frequencies(self, model, memory);
    for (size_t i = 0, used = room; i < moe_all_residents(model) && !moe_failed(error); i++) {
        const moe_resident *resident = &model->residents[i];
        if (!belongs(model, resident, share))
            continue;
        room = moe_resident_bytes(resident, device);
        used = moe_within_segment(used, room, share.segment_bytes);
        touch_up_to(&rest, memory + used + room, pool);
        (resident->vector ? load_vector : load_matrix)(self, resident, memory + used);
        used += room;
    }
    finish_all(self);
    free(self);
    return backend->ops->join(backend, error) && !moe_failed(error) &&
           moe_progress_report(progress, "loading", total, total, error);
}
