#include "support/op_rig.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/minifloat.h"
#include "base/numbers.h"
#include "support/random_matrix.h"
#include "support/testing.h"

enum { POISON = 0xFF, LEAD = 1, HEAD_GAP = 3, ROW_GAP = 2 };

struct rig_block {
    struct rig_block *next;
    void *memory;
    size_t bytes;
    moe_matrix matrix;
};

void rig_open(op_rig *rig, moe_backend *backend, size_t step_rows) {
    *rig = (op_rig){.backend = backend, .ops = backend->ops, .step_rows = step_rows, .seed = 1};
}

void rig_close(op_rig *rig) {
    rig->ops->join(rig->backend, &rig->error);
    for (struct rig_block *block = rig->blocks; block; block = block->next) {
        free_matrix(&block->matrix);
        if (!rig->backend->io)
            free(block->memory);
        else if (block->memory)
            rig->ops->release(rig->backend, block->memory, block->bytes);
    }
    moe_arena_free(&rig->arena);
}

void *rig_host(op_rig *rig, size_t count, size_t size) {
    void *memory = moe_arena_alloc(&rig->arena, moe_max(count, 1), size);
    if (!memory)
        abort();
    return memory;
}

static struct rig_block *new_block(op_rig *rig) {
    struct rig_block *block = rig_host(rig, 1, sizeof *block);
    block->next = rig->blocks;
    return rig->blocks = block;
}

// The host's memory comes from the heap, where a sanitizer knows its exact end.
static void *allocate(op_rig *rig, size_t bytes) {
    struct rig_block *block = new_block(rig);
    block->bytes = moe_max(bytes, 1);
    if (rig->backend->io)
        block->memory = rig->ops->allocate(rig->backend, block->bytes);
    else if (posix_memalign(&block->memory, 256, block->bytes))
        abort();
    if (!block->memory)
        abort();
    return block->memory;
}

void *rig_upload(op_rig *rig, const void *host, size_t bytes) {
    void *memory = allocate(rig, bytes);
    rig->ops->write(rig->backend, memory, host, bytes);
    return memory;
}

static void *poisoned(op_rig *rig, size_t bytes) {
    return memset(rig_host(rig, bytes, 1), POISON, bytes);
}

void *rig_memory(op_rig *rig, size_t bytes) {
    if (rig->backend->io)
        return rig_upload(rig, poisoned(rig, bytes), bytes);
    return memset(allocate(rig, bytes), POISON, bytes);
}

static float *host_numbers(op_rig *rig, size_t count, float low, float high) {
    float *numbers = rig_host(rig, count, sizeof(float));
    for (size_t i = 0; i < count; i++)
        numbers[i] = (low + high + (high - low) * random_float(&rig->seed)) / 2;
    return numbers;
}

float *rig_numbers(op_rig *rig, size_t count, float low, float high) {
    return rig_upload(rig, host_numbers(rig, count, low, high), count * sizeof(float));
}

const moe_matrix *rig_matrix(op_rig *rig, moe_matrix shape) {
    moe_matrix *host = &new_block(rig)->matrix;
    *host = random_matrix(shape, rig->step_rows % 32, &rig->seed);
    if (!rig->backend->io)
        return host;
    moe_matrix *device = rig_host(rig, 1, sizeof *device);
    *device = *host;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        if (host->plane[plane])
            device->plane[plane] =
                rig_upload(rig, host->plane[plane], moe_plane_bytes(host, plane));
    return device;
}

void rig_limit(op_rig *rig, moe_limits limits) {
    limits.rows = moe_min(rig->rows, rig->step_rows);
    limits.spans = moe_min(rig->sequence_count, limits.rows);
    for (size_t i = 0; i < rig->sequence_count; i++)
        limits.positions =
            moe_max(limits.positions, rig->sequences[i].position + rig->sequences[i].rows);
    rig->ops->use_workspace(rig->backend, &limits,
                            rig_memory(rig, rig->ops->workspace_bytes(rig->backend, &limits)));
}

static moe_view gapped(size_t rows, size_t heads, size_t width) {
    return (moe_view){
        NULL, rows, heads, width, heads * (width + HEAD_GAP) + ROW_GAP, width + HEAD_GAP};
}

// The last gap is left off, so that reading past the end is seen.
static size_t floats_of(moe_view view) {
    return LEAD + view.rows * view.row_stride - ROW_GAP - HEAD_GAP;
}

moe_view rig_output(op_rig *rig, size_t heads, size_t width) {
    moe_view view = gapped(rig->rows, heads, width);
    view.data = (float *)rig_memory(rig, floats_of(view) * sizeof(float)) + LEAD;
    return view;
}

moe_view rig_input(op_rig *rig, size_t heads, size_t width, float magnitude) {
    moe_view view = gapped(rig->rows, heads, width);
    size_t bytes = floats_of(view) * sizeof(float);
    float *host = poisoned(rig, bytes);
    view.data = host + LEAD;
    for (size_t i = 0; i < view.rows * heads; i++)
        for (size_t j = 0; j < width; j++)
            moe_view_at(view, i / heads, i % heads)[j] = magnitude * random_float(&rig->seed);
    view.data = (float *)rig_upload(rig, host, bytes) + LEAD;
    return view;
}

void rig_set(op_rig *rig, moe_view view, size_t row, size_t column, float value) {
    rig->ops->write(rig->backend, moe_view_at(view, row, 0) + column, &value, sizeof value);
}

void rig_sequences(op_rig *rig, const rig_sequence *sequences) {
    rig->sequence_count = rig->rows = 0;
    for (const rig_sequence *next = sequences; next->rows; rig->rows += next++->rows) {
        size_t pages = moe_ceil_div(next->position + next->rows, MOE_PAGE_POSITIONS);
        rig->sequences[rig->sequence_count++] =
            (moe_span){.first_row = rig->rows,
                       .rows = next->rows,
                       .position = next->position,
                       .pages = rig_host(rig, pages, sizeof(void *))};
    }
}

void rig_plain_rows(op_rig *rig, size_t rows) {
    rig_sequences(rig, (rig_sequence[]){{0, rows}, {0, 0}});
}

static size_t cache_end(const op_rig *rig, moe_kv cache) {
    return cache.offset +
           cache.heads * moe_kv_head_bytes(moe_kv_type_of(rig->backend), cache.width);
}

moe_kv rig_cache_after(const op_rig *rig, moe_kv before, size_t heads, size_t width) {
    return (moe_kv){
        .offset = moe_round_up(cache_end(rig, before), 256), .heads = heads, .width = width};
}

void rig_pages(op_rig *rig, moe_kv last) {
    for (moe_span *sequence = rig->sequences; sequence < rig->sequences + rig->sequence_count;
         sequence++)
        for (size_t page = 0; page * MOE_PAGE_POSITIONS < sequence->position + sequence->rows;
             page++)
            ((void **)sequence->pages)[page] = rig_memory(rig, cache_end(rig, last));
}

void rig_random_head(op_rig *rig, char *host, size_t width, size_t rows) {
    moe_kv_type type = moe_kv_type_of(rig->backend);
    for (size_t position = 0; position < rows; position++) {
        moe_kv_row row = moe_kv_head_row(host, type, width, position);
        for (size_t i = 0; i < width; i++) {
            float x = random_float(&rig->seed);
            if (type == MOE_KV_TYPE_INT8)
                ((int8_t *)row.values)[i] = (int8_t)(127 * x);
            else if (type == MOE_KV_TYPE_INT16)
                ((int16_t *)row.values)[i] = (int16_t)(8191 * x);
            else if (type == MOE_KV_TYPE_F16)
                ((uint16_t *)row.values)[i] = moe_to_f16(x);
            else
                ((float *)row.values)[i] = x;
        }
        if (row.scale)
            *row.scale =
                (0.75F + random_float(&rig->seed) / 4) / (type == MOE_KV_TYPE_INT8 ? 127 : 8191);
    }
}

// Written directly: a step may not have as many rows.
void rig_history(op_rig *rig, moe_kv cache) {
    size_t bytes = moe_kv_head_bytes(moe_kv_type_of(rig->backend), cache.width);
    char *host = rig_host(rig, bytes, 1);
    for (moe_span *sequence = rig->sequences; sequence < rig->sequences + rig->sequence_count;
         sequence++) {
        for (size_t first = 0; first < sequence->position; first += MOE_PAGE_POSITIONS) {
            char *page = (char *)sequence->pages[first / MOE_PAGE_POSITIONS] + cache.offset;
            for (size_t head = 0; head < cache.heads; head++) {
                memset(host, 0xFF, bytes);
                rig_random_head(rig, host, cache.width,
                                moe_min(sequence->position - first, MOE_PAGE_POSITIONS));
                rig->ops->write(rig->backend, page + head * bytes, host, bytes);
            }
        }
    }
}

void rig_recurrent(op_rig *rig, size_t offset, size_t count) {
    for (moe_span *sequence = rig->sequences; sequence < rig->sequences + rig->sequence_count;
         sequence++) {
        char *state = rig_memory(rig, offset + count * sizeof(float));
        if (sequence->position && count)
            rig->ops->write(rig->backend, state + offset, host_numbers(rig, count, -1, 1),
                            count * sizeof(float));
        sequence->recurrent = state;
        sequence->next_recurrent = rig_memory(rig, offset + count * sizeof(float));
    }
}

bool rig_step(op_rig *rig) {
    rig->ops->join(rig->backend, &rig->error);
    rig->first_row = rig->end_row;
    rig->end_row = moe_min(rig->first_row + rig->step_rows, rig->rows);
    size_t count = 0;
    for (moe_span *sequence = rig->sequences; sequence < rig->sequences + rig->sequence_count;
         sequence++) {
        size_t first = moe_max(sequence->first_row, rig->first_row);
        size_t end = moe_min(sequence->first_row + sequence->rows, rig->end_row);
        if (first >= end)
            continue;
        moe_span *span = &rig->spans[count++];
        *span = *sequence;
        span->first_row = first - rig->first_row;
        span->rows = end - first;
        span->position += first - sequence->first_row;
        // Half of the splits say what the spare block holds.
        sequence->block_distance = span->position && rig->step_rows % 2 ? span->rows : 0;
        sequence->recurrent = span->next_recurrent;
        sequence->next_recurrent = (void *)span->recurrent;
    }
    if (count)
        rig->ops->begin(rig->backend, rig->spans, count);
    else
        rig->end_row = 0;
    return count > 0;
}

float *rig_new_result(op_rig *rig, size_t count) {
    rig_result *result = rig_host(rig, 1, sizeof *result + count * sizeof(float));
    *result = (rig_result){rig->results, count};
    rig->results = result;
    return result->values;
}

static void check_written(op_rig *rig) {
    for (size_t i = 0; i < rig->results->count && !rig->expects_nan; i++)
        if (isnan(rig->results->values[i]))
            moe_fail(&rig->error, MOE_ERROR_DEVICE, "output %zu is NaN or was not written", i);
}

void rig_keep(op_rig *rig, moe_view view) {
    size_t count = floats_of(view), row_bytes = view.width * sizeof(float);
    float *host = rig_host(rig, count, sizeof(float));
    float *kept = rig_new_result(rig, view.rows * view.heads * view.width);
    rig->ops->read(rig->backend, host, view.data - LEAD, count * sizeof(float));
    view.data = host + LEAD;
    for (size_t i = 0; i < view.rows * view.heads; i++) {
        float *head = moe_view_at(view, i / view.heads, i % view.heads);
        memcpy(kept + i * view.width, head, row_bytes);
        memset(head, POISON, row_bytes);
    }
    check_written(rig);
    for (size_t i = 0; i < count; i++)
        if (moe_bits_of_float(host[i]) != UINT32_MAX)
            moe_fail(&rig->error, MOE_ERROR_DEVICE, "float %zu, in a gap of a view, was written",
                     i);
}

void rig_keep_recurrent(op_rig *rig, size_t offset, size_t count) {
    for (size_t i = 0; i < rig->sequence_count && count; i++) {
        rig->ops->read(rig->backend, rig_new_result(rig, count),
                       (const char *)rig->sequences[i].recurrent + offset, count * sizeof(float));
        check_written(rig);
    }
}

// NaNs differ between processors, and count as one.
static bool agree(float got, float expected, float allowed) {
    if (isnan(expected) || isnan(got))
        return isnan(expected) && isnan(got);
    return moe_bits_of_float(got) == moe_bits_of_float(expected) || fabsf(got - expected) < allowed;
}

void rig_compare(const op_rig *rig, const op_rig *reference, float tolerance, moe_error *error) {
    const rig_result *got = rig->results, *expected = reference->results;
    if (!got)
        moe_fail(error, MOE_ERROR_DEVICE, "the case left no results");
    for (size_t back = 0; got; got = got->next, expected = expected->next, back++) {
        float largest = 0;
        for (size_t i = 0; i < got->count; i++)
            if (isfinite(expected->values[i]))
                largest = fmaxf(largest, fabsf(expected->values[i]));
        for (size_t i = 0; i < got->count; i++)
            if (!agree(got->values[i], expected->values[i], tolerance * largest))
                moe_fail(error, MOE_ERROR_DEVICE,
                         "in steps of %zu rows, number %zu of the last result but %zu is %.9g, but "
                         "%.9g on %s in one step (largest %g)",
                         rig->step_rows, i, back, got->values[i], expected->values[i],
                         reference->backend->name, largest);
    }
}

// FNV-1a, a number at a time. NaNs differ between processors, and count as one.
uint64_t rig_digest(const op_rig *rig) {
    uint64_t hash = 0xCBF29CE484222325;
    for (const rig_result *result = rig->results; result; result = result->next)
        for (size_t i = 0; i < result->count; i++)
            hash = (hash ^ moe_bits_of_float(isnan(result->values[i]) ? NAN : result->values[i])) *
                   0x100000001B3;
    return hash;
}
