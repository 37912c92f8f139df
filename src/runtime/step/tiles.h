// The tiles of a layer-major prefill, and the memory that they keep from layer to layer.
#pragma once

#include "runtime/step/layer_major.h"

enum { MOE_MAX_CUTS = 256 }; // checkpoints inside one span

// What a stage can give a span, in bytes, of the `unused` room beside its state.
typedef struct {
    size_t allowed;
    size_t ample; // what also leaves room to prefetch the next layer
    size_t layer; // the most that one layer's experts take
    bool streams; // ordinary steps would read much of the model again and again
} moe_span_room;

moe_span_room moe_span_room_of(const moe_bound_model *model, const moe_stage_plan *plan,
                               size_t unused, bool in_cluster);

// Whether a span of so many rows and cuts could be had. Each rank adds its answer.
typedef struct {
    size_t rows, cuts;
    bool ample;   // it must fit that part of the room
    bool fits;    // on every rank so far
    bool streams; // on any
} moe_prefill_query;

void moe_answer_prefill_query(moe_engine *engine, moe_prefill_query *query);

// All that decides a span's tiles, so that every rank makes the same.
typedef struct {
    size_t count, outputs, cut_count;
    uint16_t cuts[MOE_MAX_CUTS]; // ascending rows, at which recurrent state is kept
} moe_prefill_shape;

_Static_assert(MOE_MAX_SPAN <= UINT16_MAX, "a cut can name any row");

// Makes the tiles on this rank. False, with nothing changed, if their memory cannot be had.
bool moe_open_tiles(moe_sequence *sequence, const int32_t *tokens, const moe_prefill_shape *shape);

typedef struct {
    size_t first, rows; // within the span
    bool checkpoint;    // the recurrent state at its end is kept
    float *kept[MOE_TIERS];
    // Where its layers write their recurrent state, each to its own part, and the next tile reads
    // it.
    void *recurrent[MOE_TIERS];
} moe_prefill_tile;

// One tile's way through one layer.
typedef struct {
    size_t layer, iteration, tile;
} moe_tile_run;

typedef struct moe_layer_major {
    moe_sequence *sequence;
    size_t count, outputs;
    moe_tile_run next;
    size_t finished; // tiles that have been appended to the sequence
    void *own_recurrent[MOE_TIERS], *own_spare[MOE_TIERS]; // the sequence's blocks at the start
    char *block[MOE_TIERS];
    size_t block_bytes[MOE_TIERS];
    size_t tile_count;
    moe_prefill_tile tiles[];
} moe_layer_major;

// What rank 0 has the other ranks do.

// Runs the tile through the layer, if that is this rank's. Hidden states pass from rank to rank in
// engine->residual: `*bytes` have come, and then so many are to go on.
bool moe_run_tile(moe_engine *engine, moe_tile_run run, size_t *bytes, moe_error *error);

// What a step does after its layers, for the next tile, which is the `part`.
bool moe_finish_tile(const moe_step_part *part, const moe_step_hooks *hooks, moe_error *error);
