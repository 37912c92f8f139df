// Layer-major prefill. A span of a prompt goes through one layer, a tile of rows at a time, before
// it goes through the next, so that each expert and each streamed dense layer is read once for the
// whole span. The bits are those of ordinary steps. An engine has one span under way at most, and
// other sequences may take ordinary steps in between. On rank 0, each call acts on all ranks.
#pragma once

#include "runtime/step/forward.h"

// The most tokens in a span, and so the most work that a cancel loses.
enum { MOE_MAX_SPAN = 32768 };

// Positions at which the prompt cache wants recurrent state, in any order.
typedef struct {
    const size_t *positions;
    size_t count;
} moe_positions;

// The tokens that follow a sequence, which has room for them.
typedef struct {
    moe_sequence *sequence;
    const int32_t *tokens;
    size_t count;
    size_t outputs;         // of the last tokens
    moe_positions needed;   // the span ends at the first of these that it has no memory for
    moe_positions optional; // these are left out instead, the last first
} moe_prefill_request;

// Takes memory from the expert cache for as long a span as fits. False, with nothing changed, where
// ordinary steps will do: few weights are read twice, or there is no room.
bool moe_layer_major_begin(const moe_prefill_request *request);

// The tokens of the sequence's span; 0 if it has none.
size_t moe_layer_major_count(const moe_sequence *sequence);

// Runs one tile through one layer. After a failure the span is dropped, and its sequence as it was.
bool moe_layer_major_advance(moe_engine *engine, moe_error *error);
// The work so far, counted in tokens. The span is ready for its finish once that is all of them.
size_t moe_layer_major_progress(const moe_engine *engine);

// Gives the outputs, appends the span to its sequence and stores its checkpoints, as steps would
// have. `part` is the whole span. After a failure the sequence holds a prefix.
bool moe_layer_major_finish(const moe_step_part *part, const moe_step_hooks *hooks,
                            moe_error *error);

// Gives the span's memory back, if the sequence has one.
void moe_layer_major_drop(const moe_sequence *sequence);
