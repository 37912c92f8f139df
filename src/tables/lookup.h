// Tables far too large to load, whose rows depend on token ids alone. A step asks for all its rows
// before the first layer, and they are read while the layers run, through one bounded cache.
#pragma once

#include "tables/table.h"
#include "text/tokenizer.h"

// One layer's table.
typedef struct {
    const moe_stored *shards; // of one width; their rows are numbered through, in this order
    size_t shard_count;       // 0 for a layer without a table
    size_t rows_per_token;
    size_t integer_bytes; // unless 0, a row holds integers of this size, and no weights

    // Names the rows of the token at `position`; `tokens` is its sequence from the start.
    void (*choose)(const void *context, const int32_t *tokens, size_t position, uint64_t *rows);
    // Optional: must be given the model's tokenizer before `choose` is called.
    bool (*use_tokenizer)(void *context, const moe_tokenizer *tokenizer, moe_error *error);
    void *context;
} moe_lookup;

typedef struct moe_lookups moe_lookups;

// What is held in memory for `tokens`: a step's, and in what room they leave, those of the next.
// `tables` has an entry for each layer.
size_t moe_lookups_bytes(const moe_lookup *tables, size_t layers, size_t tokens);

moe_lookups *moe_lookups_open(moe_reader *reader, moe_pool *pool, const moe_lookup *tables,
                              size_t layers, size_t tokens, moe_error *error);
void moe_lookups_close(moe_lookups *lookups);

// What can be kept in memory of tables of weights. A row's scales and offsets are a small part of
// its bytes, but a read each.
typedef enum { MOE_HOLD_NONE, MOE_HOLD_SCALES, MOE_HOLD_ALL } moe_held_planes;

size_t moe_lookups_held_bytes(const moe_lookup *tables, size_t layers, moe_held_planes which);
// Before the first step.
bool moe_lookups_hold(moe_lookups *lookups, moe_held_planes which, moe_error *error);

// A step adds the positions [first, first + count) of each of its sequences, then starts.
void moe_lookups_add(moe_lookups *lookups, const int32_t *tokens, size_t first, size_t count);
// After those, names what the next step will probably add first. Their rows are read while this
// step runs, once its own are there.
void moe_lookups_add_next(moe_lookups *lookups, const int32_t *tokens, size_t first, size_t count);
void moe_lookups_start(moe_lookups *lookups);
// The same for a step of one layer, which has a table.
void moe_lookups_start_layer(moe_lookups *lookups, size_t layer);

// Waits, and returns the dequantized rows of the step's tokens from `first` on, side by side.
// `count` is how many tokens are wanted, and becomes how many there are. NULL on failure.
const float *moe_lookups_take(moe_lookups *lookups, size_t layer, size_t first, size_t *count,
                              moe_error *error);

// The same for one number of a table of integers, which has one row for each token. `from_end` is 1
// for the step's last token. 0 on failure.
uint64_t moe_lookups_take_integer(moe_lookups *lookups, size_t layer, size_t from_end,
                                  size_t column, moe_error *error);

// Ends the step, failed or not.
void moe_lookups_settle(moe_lookups *lookups);
