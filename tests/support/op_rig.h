// Drives a back end through its op table: memory, sequences, steps and the results they leave.
#pragma once

#include "base/arena.h"
#include "ops/view.h"

enum { RIG_ROWS = 160, RIG_SEQUENCES = 4 };

// Rows to come, after `position` earlier ones. A list of them ends with one of no rows.
typedef struct {
    size_t position, rows;
} rig_sequence;

typedef struct rig_result {
    struct rig_result *next;
    size_t count;
    float values[];
} rig_result;

typedef struct {
    moe_backend *backend;
    const moe_ops *ops;
    size_t step_rows; // the most that one step takes, across the ends of sequences
    uint64_t seed;
    bool expects_nan;
    moe_error error;
    rig_result *results; // the last first

    moe_span sequences[RIG_SEQUENCES]; // over all the rows, with their latest state
    size_t sequence_count, rows;
    moe_span spans[RIG_SEQUENCES]; // of this step
    size_t first_row, end_row;

    moe_arena arena;
    struct rig_block *blocks;
} op_rig;

void rig_open(op_rig *rig, moe_backend *backend, size_t step_rows);
void rig_close(op_rig *rig);

// Gives the back end the workspace for `limits`; rows, spans and positions are the sequences'.
void rig_limit(op_rig *rig, moe_limits limits);

// Everything below lives until the rig is closed. Memory that is not set holds NaN bits.
void *rig_host(op_rig *rig, size_t count, size_t size);
void *rig_memory(op_rig *rig, size_t bytes);
void *rig_upload(op_rig *rig, const void *host, size_t bytes);
float *rig_numbers(op_rig *rig, size_t count, float low, float high);
const moe_matrix *rig_matrix(op_rig *rig, moe_matrix shape);

// Views of all the rows, misaligned and with gaps between heads and rows. An input holds random
// numbers of up to `magnitude`.
moe_view rig_output(op_rig *rig, size_t heads, size_t width);
moe_view rig_input(op_rig *rig, size_t heads, size_t width, float magnitude);
void rig_set(op_rig *rig, moe_view view, size_t row, size_t column, float value);

void rig_sequences(op_rig *rig, const rig_sequence *sequences);
void rig_plain_rows(op_rig *rig, size_t rows);

// Gives every sequence pages that end with `last`, and stores random rows at the earlier positions.
void rig_pages(op_rig *rig, moe_kv last);
void rig_history(op_rig *rig, moe_kv cache);
// Fills the first `rows` of one head's part of a page, in host memory.
void rig_random_head(op_rig *rig, char *host, size_t width, size_t rows);
moe_kv rig_cache_after(const op_rig *rig, moe_kv before, size_t heads, size_t width);

// Gives every sequence recurrent blocks with `count` floats at `offset`, random unless it is new.
void rig_recurrent(op_rig *rig, size_t offset, size_t count);

// Ends a step and begins the next; false after the last, and then ready to start over.
bool rig_step(op_rig *rig);

static inline moe_view rig_now(const op_rig *rig, moe_view view) {
    return moe_view_rows(view, rig->first_row, rig->end_row - rig->first_row);
}

// Adds to the results. A NaN that was not expected, or a write to a gap of a whole view, is a
// error.
float *rig_new_result(op_rig *rig, size_t count);
void rig_keep(op_rig *rig, moe_view view);
void rig_keep_recurrent(op_rig *rig, size_t offset, size_t count);

// A hash of all the results.
uint64_t rig_digest(const op_rig *rig);

// The tolerance is a share of each result's largest magnitude; 0 asks for the same bits.
void rig_compare(const op_rig *rig, const op_rig *reference, float tolerance, moe_error *error);
