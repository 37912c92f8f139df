// A matrix that is read by row, and may stay on disk: the token embedding.
#pragma once

#include "base/pool.h"
#include "format/stored.h"
#include "io/reader.h"

// One row on its way from disk; `matrix` is that row alone, where it will lie.
typedef struct {
    moe_read read;
    moe_matrix matrix;
} moe_row_read;

// `memory` is aligned for direct reads, and has this much room.
size_t moe_row_room(const moe_stored *stored);
void moe_row_start(moe_reader *reader, moe_row_read *row, const moe_stored *stored, size_t index,
                   char *memory);

typedef struct moe_table moe_table;

// The reader and the stored matrix's checkpoint must outlive the table.
moe_table *moe_table_open(moe_reader *reader, const moe_stored *stored, moe_error *error);
void moe_table_close(moe_table *table);

// What an open table holds in memory.
size_t moe_table_bytes(const moe_stored *stored);

// Reads the whole table into that much more memory. Rows are then dequantized on the pool.
size_t moe_table_held_bytes(const moe_stored *stored);
bool moe_table_hold(moe_table *table, moe_pool *pool, moe_error *error);
// One row of a table that is held, with the planes that the table was opened with.
moe_matrix moe_table_row(const moe_table *table, size_t index);

// values [count, cols] = the given rows, dequantized.
bool moe_table_read(moe_table *table, const int32_t *rows, size_t count, float *values,
                    moe_error *error);
