// The latest rows of a draft head's sequence, for an op whose state is such a history. That state
// slides with every run, but a head runs a position more than once. So it also keeps the rows in a
// ring, by position, and lays the history out anew before each run.
#pragma once

#include "nn/binder.h"

typedef struct {
    size_t kept, width; // the history is float [kept, width], oldest first
    size_t ring_offset;
} moe_head_history;

// Outside a draft head the result is zeroed, and the functions below do nothing.
moe_head_history moe_head_history_bind(moe_binder *binder, size_t kept, size_t width);

// Writes the rows before the step's first to `offset` bytes into the recurrent block.
void moe_head_history_restore(moe_step *step, const moe_head_history *history, size_t offset);

// Keeps the step's own rows. That must follow the function above.
void moe_head_history_add(moe_step *step, const moe_head_history *history, moe_view rows);
