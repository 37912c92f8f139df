#include "tables/table.h"

#include <stdlib.h>

#include "base/platform.h"
#include "io/touch.h"

// Rows under way at once: these reads are tiny, so their cost is all latency.
enum { WAVE = 32 };

struct moe_table {
    moe_reader *reader;
    moe_stored stored;
    size_t row_room;
    char *memory;
    moe_row_read rows[WAVE];

    char *held; // all the rows, or NULL
    moe_matrix whole;
    moe_pool *pool;
};

size_t moe_table_held_bytes(const moe_stored *stored) {
    size_t room = 0;
    for (size_t plane = 0; plane < MOE_PLANES; plane++)
        if (stored->extent[plane].bytes)
            room += moe_round_up(stored->extent[plane].bytes, MOE_DIRECT_ALIGNMENT) +
                    MOE_DIRECT_ALIGNMENT;
    return room;
}

size_t moe_row_room(const moe_stored *stored) {
    moe_stored row = moe_stored_slice(stored, 0, 0, 1);
    return moe_table_held_bytes(&row);
}

size_t moe_table_bytes(const moe_stored *stored) {
    return sizeof(moe_table) + WAVE * moe_row_room(stored);
}

moe_table *moe_table_open(moe_reader *reader, const moe_stored *stored, moe_error *error) {
    moe_table *table = calloc(1, sizeof *table);
    size_t room = moe_row_room(stored);
    if (!table || !(table->memory = aligned_alloc(MOE_DIRECT_ALIGNMENT, WAVE * room))) {
        free(table);
        moe_fail_memory(error);
        return NULL;
    }
    table->reader = reader;
    table->stored = *stored;
    table->row_room = room;
    return table;
}

void moe_table_close(moe_table *table) {
    if (!table)
        return;
    if (table->held)
        moe_unmap_pages(table->held, moe_table_held_bytes(&table->stored));
    free(table->memory);
    free(table);
}

static void start_read(moe_reader *reader, moe_row_read *row, moe_stored slice, char *memory) {
    moe_read *read = &row->read;
    row->matrix = slice.matrix;
    read->count = 0;
    for (size_t plane = 0; plane < MOE_PLANES; plane++) {
        moe_extent extent = slice.extent[plane];
        if (!extent.bytes)
            continue;
        moe_range *range = &read->ranges[read->count++];
        *range = moe_range_around(extent.file, extent.offset, extent.bytes);
        range->to = memory;
        row->matrix.plane[plane] = memory + extent.offset % MOE_DIRECT_ALIGNMENT;
        memory += moe_range_room(*range);
    }
    moe_reader_submit(reader, read, true);
}

void moe_row_start(moe_reader *reader, moe_row_read *row, const moe_stored *stored, size_t index,
                   char *memory) {
    start_read(reader, row, moe_stored_slice(stored, 0, index, 1), memory);
}

bool moe_table_hold(moe_table *table, moe_pool *pool, moe_error *error) {
    size_t bytes = moe_table_held_bytes(&table->stored);
    if (!(table->held = moe_map_pages(bytes)))
        return moe_fail_memory(error);
    moe_touch_together(pool, table->held, bytes);
    start_read(table->reader, table->rows, table->stored, table->held);
    table->whole = table->rows->matrix;
    table->pool = pool;
    return moe_reader_wait(table->reader, &table->rows->read, error);
}

moe_matrix moe_table_row(const moe_table *table, size_t index) {
    size_t skip[MOE_PLANES];
    moe_matrix row = moe_matrix_slice(&table->whole, index, 1, skip);
    for (size_t plane = 0; plane < MOE_PLANES; plane++)
        row.plane[plane] = table->whole.plane[plane]
                               ? (const char *)table->whole.plane[plane] + skip[plane]
                               : NULL;
    return row;
}

typedef struct {
    const moe_matrix *whole;
    const int32_t *rows;
    size_t count;
    float *values;
} wanted_rows;

static void dequantize_wave(void *context, size_t wave, size_t thread) {
    (void)thread;
    const wanted_rows *wanted = context;
    for (size_t i = wave * WAVE; i < moe_min((wave + 1) * WAVE, wanted->count); i++)
        moe_dequantize_row(wanted->whole, (size_t)wanted->rows[i],
                           wanted->values + i * wanted->whole->cols);
}

bool moe_table_read(moe_table *table, const int32_t *rows, size_t count, float *values,
                    moe_error *error) {
    if (table->held) {
        moe_pool_run(table->pool, moe_ceil_div(count, WAVE), dequantize_wave,
                     &(wanted_rows){&table->whole, rows, count, values});
        return true;
    }
    for (size_t first = 0; first < count && !moe_failed(error); first += WAVE) {
        size_t wave = moe_min(WAVE, count - first);
        for (size_t i = 0; i < wave; i++)
            moe_row_start(table->reader, &table->rows[i], &table->stored, (size_t)rows[first + i],
                          table->memory + i * table->row_room);
        for (size_t i = 0; i < wave; i++)
            if (moe_reader_wait(table->reader, &table->rows[i].read, error))
                moe_dequantize_row(&table->rows[i].matrix, 0,
                                   values + (first + i) * table->stored.matrix.cols);
    }
    return !moe_failed(error);
}
