// The tokens that an engine has run for one conversation, and the state they left.
#pragma once

#include "format/source.h"
#include "runtime/engine.h"
#include "state/holding.h"

// A sequence starts zeroed, but for its engine.
typedef struct moe_sequence {
    moe_engine *engine;
    struct moe_sequence *next; // for whoever keeps a list
    int32_t *tokens;
    size_t length, capacity;
    moe_holding holding[MOE_TIERS];
} moe_sequence;

// Empties it and frees its memory; it may be used again.
void moe_sequence_clear(moe_sequence *sequence);

// Makes room for `length` tokens in all, at the cost of cached experts.
bool moe_sequence_reserve(moe_sequence *sequence, size_t length, moe_fault *fault);

// Keeps as much of the sequence as is a prefix of `tokens` and can be gone back to.
void moe_sequence_keep_prefix(moe_sequence *sequence, const int32_t *tokens, size_t count);

// Hands over all layer state in an order that does not depend on where it lies.
bool moe_sequence_visit_state(const moe_sequence *sequence, moe_sink *sink, void *context,
                              moe_fault *fault);
