#include "runtime/weights.h"

#include <math.h>
#include <stdlib.h>

#include "blocks/rope.h"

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
    const moe_progress *progress;
    moe_fault *fault;
    transfer transfers[READS_UNDER_WAY];
    size_t started, finished;
    size_t staging_bytes, done, total;
} loader;

static bool belongs(const moe_bound_model *model, const moe_resident *resident,
                    moe_layer_range range) {
    size_t layer = moe_min(resident->layer, model->architecture.layers - 1);
    return layer >= range.first && layer < range.end;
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

static size_t resident_room(const moe_resident *resident, bool device) {
    if (resident->vector)
        return floats_room(resident->stored.matrix.rows * resident->stored.matrix.cols);
    size_t room = 0;
    for (size_t plane = 0; plane < MOE_PLANES; plane++)
        room += plane_room(whole_plane(&resident->stored, plane), device);
    return room;
}

static size_t frequency_count(const moe_architecture *shape) {
    return (shape->rope.width + shape->second_rope.width) / 2;
}

size_t moe_weights_bytes(const moe_bound_model *model, moe_layer_range range, bool device) {
    size_t bytes = range.first < range.end ? floats_room(frequency_count(&model->architecture)) : 0;
    for (size_t i = 0; i < model->resident_count; i++)
        if (belongs(model, &model->residents[i], range))
            bytes += resident_room(&model->residents[i], device);
    return bytes;
}

static void widen(loader *self, const transfer *landed) {
    const moe_matrix *matrix = &landed->staged;
    size_t count = matrix->rows * matrix->cols;
    float *values = malloc(count * sizeof *values);
    if (!values) {
        moe_fail_memory(self->fault);
        return;
    }
    for (size_t row = 0; row < matrix->rows; row++)
        moe_dequantize_row(matrix, row, values + row * matrix->cols);
    for (size_t i = 0; i < count; i++)
        if (landed->vector->transform == MOE_PLUS_ONE)
            values[i] += 1;
        else if (landed->vector->transform == MOE_MINUS_EXP)
            values[i] = (float)-exp((double)values[i]);
    self->backend->ops->write(self->backend, landed->to, values, count * sizeof *values);
    free(values);
}

static void finish_oldest(loader *self) {
    transfer *oldest = &self->transfers[self->finished++ % READS_UNDER_WAY];
    if (moe_failed(self->fault))
        moe_reader_cancel(self->reader, &oldest->read);
    if (moe_reader_wait(self->reader, &oldest->read, self->fault) && oldest->staging) {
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
                        self->total, self->fault);
}

// Reads the extents to `memory`, or if that is NULL, to staging; `places` learns where each lies.
static transfer *start(loader *self, const moe_extent *extents, size_t count, char *memory,
                       const void **places) {
    size_t staging_bytes = 0;
    for (size_t i = 0; !memory && i < count; i++)
        staging_bytes += plane_room(extents[i], false);
    while (self->started - self->finished == READS_UNDER_WAY ||
           (self->staging_bytes && self->staging_bytes + staging_bytes > MOE_LOADING_BYTES))
        finish_oldest(self);
    char *staging = memory ? NULL : aligned_alloc(MOE_DIRECT_ALIGNMENT, staging_bytes);
    if (!memory && !staging) {
        moe_fail_memory(self->fault);
        return NULL;
    }
    transfer *next = &self->transfers[self->started++ % READS_UNDER_WAY];
    *next = (transfer){.staging = staging, .staging_bytes = staging_bytes};
    self->staging_bytes += staging_bytes;
    char *to = memory ? memory : staging;
    for (size_t i = 0; i < count; i++) {
        if (!extents[i].bytes)
            continue;
        moe_range *range = &next->read.ranges[next->read.count++];
        *range = moe_range_around(extents[i].file, extents[i].offset, extents[i].bytes);
        range->to = to;
        places[i] = to + extents[i].offset % MOE_DIRECT_ALIGNMENT;
        to += moe_range_room(*range);
        next->bytes += extents[i].bytes;
    }
    moe_reader_submit(self->reader, &next->read, true);
    return next;
}

static void load_vector(loader *self, const moe_resident *resident, char *memory) {
    moe_matrix staged = resident->stored.matrix;
    transfer *started = start(self, resident->stored.extent, MOE_PLANES, NULL, staged.plane);
    if (!started)
        return;
    started->vector = resident;
    started->staged = staged;
    started->to = memory;
    *resident->vector = (const float *)memory;
}

static void upload_plane(loader *self, moe_extent plane, char *memory) {
    for (size_t done = 0; done < plane.bytes && !moe_failed(self->fault); done += STAGED_PART) {
        moe_extent part = {plane.file, plane.offset + done,
                           moe_min(plane.bytes - done, STAGED_PART)};
        const void *place = NULL;
        transfer *started = start(self, &part, 1, NULL, &place);
        if (!started)
            return;
        started->staged.plane[0] = place;
        started->to = memory + done;
    }
}

static void load_matrix(loader *self, const moe_resident *resident, char *memory) {
    moe_matrix *matrix = resident->matrix;
    *matrix = resident->stored.matrix;
    matrix->rows *= resident->stored.stack;
    moe_extent planes[MOE_PLANES];
    for (size_t plane = 0; plane < MOE_PLANES; plane++)
        planes[plane] = whole_plane(&resident->stored, plane);
    if (!self->backend->link) {
        start(self, planes, MOE_PLANES, memory, matrix->plane);
        return;
    }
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
    size_t count = frequency_count(&model->architecture), bytes = count * sizeof(float);
    float *frequencies = calloc(2, bytes);
    if (!frequencies) {
        moe_fail_memory(self->fault);
        return;
    }
    moe_rope_frequencies(&model->architecture.rope, frequencies);
    moe_rope_frequencies(&model->architecture.second_rope,
                         frequencies + model->architecture.rope.width / 2);
    if (model->rope_divisors.stack) {
        const float *loaded;
        moe_resident divisors = {.stored = model->rope_divisors, .vector = &loaded};
        load_vector(self, &divisors, memory);
        finish_all(self);
        self->backend->ops->read(self->backend, frequencies + count, memory, bytes);
        for (size_t i = 0; i < count; i++)
            frequencies[i] /= frequencies[count + i];
    }
    self->backend->ops->write(self->backend, memory, frequencies, bytes);
    free(frequencies);
}

bool moe_weights_load(const moe_bound_model *model, moe_layer_range range, moe_backend *backend,
                      char *memory, moe_reader *reader, const moe_progress *progress,
                      moe_fault *fault) {
    loader *self = calloc(1, sizeof *self);
    if (!self)
        return moe_fail_memory(fault);
    bool device = backend->link;
    size_t total = moe_weights_bytes(model, range, device);
    self->backend = backend;
    self->reader = reader;
    self->progress = progress;
    self->fault = fault;
    self->total = total;

    load_frequencies(self, model, memory);
    memory += floats_room(frequency_count(&model->architecture));
    for (size_t i = 0; i < model->resident_count && !moe_failed(fault); i++) {
        const moe_resident *resident = &model->residents[i];
        if (!belongs(model, resident, range))
            continue;
        (resident->vector ? load_vector : load_matrix)(self, resident, memory);
        memory += resident_room(resident, device);
    }
    finish_all(self);
    free(self);
    return backend->ops->join(backend, fault) && !moe_failed(fault) &&
           moe_progress_report(progress, "loading", total, total, fault);
}
