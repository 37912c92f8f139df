#include "runtime/vision/tower_weights.h"

#include <stdlib.h>

#include "runtime/weights.h"

typedef struct moe_tower_read {
    moe_read read;
    moe_matrix stored; // a vector as it is read
    float *widened;
} tower_read;

// A vector is read as a matrix, and widened behind that.
static moe_resident as_matrix(const moe_resident *resident, moe_matrix *for_vector) {
    return (moe_resident){.stored = resident->stored,
                          .matrix = resident->vector ? for_vector : resident->matrix};
}

static size_t read_bytes(const moe_resident *resident) {
    moe_resident matrix = as_matrix(resident, NULL);
    return moe_resident_bytes(&matrix, false);
}

static size_t host_bytes(const moe_resident *resident) {
    return read_bytes(resident) + (resident->vector ? moe_resident_bytes(resident, false) : 0);
}

static size_t stage_bytes(const moe_tower *tower, size_t stage, bool device) {
    size_t bytes = 0;
    for (size_t i = 0; i < tower->resident_count; i++)
        if (tower->residents[i].layer == stage)
            bytes += device ? moe_resident_bytes(&tower->residents[i], true)
                            : host_bytes(&tower->residents[i]);
    return bytes;
}

size_t moe_tower_buffer_bytes(const moe_tower *tower, size_t buffer) {
    size_t most = 0;
    for (size_t stage = buffer; stage < tower->stages; stage += 2)
        most = moe_max(most, stage_bytes(tower, stage, false));
    return most;
}

size_t moe_tower_device_bytes(const moe_tower *tower) {
    size_t most = 0;
    for (size_t stage = 0; stage < tower->stages; stage++)
        most = moe_max(most, stage_bytes(tower, stage, true));
    return most;
}

static void start_reads(moe_tower_weights *self) {
    const moe_resident *end = self->tower->residents + self->tower->resident_count;
    char *memory = self->buffers[self->stage % 2];
    self->residents += self->count;
    self->count = 0;
    for (const moe_resident *next = self->residents; next < end && next->layer == self->stage;
         memory += host_bytes(next++)) {
        tower_read *started = &self->reads[self->count++];
        *started = (tower_read){.widened = (float *)(memory + read_bytes(next))};
        moe_resident matrix = as_matrix(next, &started->stored);
        moe_place_on_host(&matrix, memory, &started->read);
        moe_reader_submit(self->reader, &started->read, true);
    }
}

bool moe_tower_weights_open(moe_tower_weights *weights, moe_error *error) {
    if (!(weights->reads = calloc(weights->tower->resident_count, sizeof *weights->reads)))
        return moe_fail_memory(error);
    weights->residents = weights->tower->residents;
    start_reads(weights);
    return true;
}

typedef struct {
    moe_backend *backend;
    bool pinned;
    char *next;
    moe_ticket last;
} uploader;

static const void *upload(uploader *to, const void *host, size_t bytes) {
    moe_backend *backend = to->backend;
    moe_transfer transfer = {to->next, host, bytes};
    if (to->pinned)
        to->last = backend->io->upload(backend, &transfer, 1, 0);
    else
        backend->ops->write(backend, transfer.to, host, bytes);
    to->next += moe_round_up(bytes, 256);
    return transfer.to;
}

static void place(const moe_tower_weights *self, size_t index, uploader *to) {
    const moe_resident *resident = &self->residents[index];
    const tower_read *landed = &self->reads[index];
    if (resident->vector) {
        size_t rows = landed->stored.rows, cols = landed->stored.cols;
        for (size_t row = 0; row < rows; row++)
            moe_dequantize_row(&landed->stored, row, landed->widened + row * cols);
        *resident->vector = self->on_device
                                ? upload(to, landed->widened, rows * cols * sizeof(float))
                                : landed->widened;
    } else if (self->on_device && resident->matrix != &self->tower->host_table) {
        for (size_t i = 0; i < MOE_PLANES; i++)
            if (resident->stored.extent[i].bytes)
                resident->matrix->plane[i] =
                    upload(to, resident->matrix->plane[i], resident->stored.extent[i].bytes);
    }
}

bool moe_tower_weights_next(moe_tower_weights *weights, moe_backend *backend, bool pinned,
                            moe_error *error) {
    uploader to = {backend, pinned, weights->on_device, 0};
    for (size_t i = 0; i < weights->count; i++)
        if (moe_reader_wait(weights->reader, &weights->reads[i].read, error) && !moe_failed(error))
            place(weights, i, &to);
    if (to.last)
        backend->io->await(backend, to.last);
    if (moe_failed(error)) {
        weights->count = 0;
        return false;
    }
    weights->stage++;
    start_reads(weights);
    return true;
}

void moe_tower_weights_close(moe_tower_weights *weights) {
    for (size_t i = 0; i < weights->count; i++)
        moe_reader_cancel(weights->reader, &weights->reads[i].read);
    for (size_t i = 0; i < weights->count; i++)
        moe_reader_wait(weights->reader, &weights->reads[i].read, &(moe_error){0});
    free(weights->reads);
}
