// The tokens that an engine has run for one conversation, and the state they left. On rank 0 of a
// cluster, each of these functions acts on all ranks.
#pragma once

#include "format/source.h"
#include "kv/sequence_state.h"
#include "runtime/engine.h"

// A sequence starts zeroed, but for its engine.
typedef struct moe_sequence {
    moe_engine *engine;
    struct moe_sequence *next; // for whoever keeps a list
    int32_t *tokens;
    size_t length, capacity;
    size_t reserved; // positions
    bool drafts_fit;
    moe_sequence_state sequence_state[MOE_TIERS];
    const struct moe_prompt_images *images; // of the reply that it runs; or NULL
    float *aux_hidden; // with a draft head: the last layer's hidden states for the latest choices
} moe_sequence;

// Empties it and frees its memory; it may be used again.
void moe_sequence_clear(moe_sequence *sequence);

// Makes room for `length` tokens in all, at the cost of cached experts.
bool moe_sequence_reserve(moe_sequence *sequence, size_t length, moe_error *error);

// Likewise, and for a step with drafts. Their memory is given up again if tokens need it.
bool moe_sequence_allow_drafts(moe_sequence *sequence, size_t length);

// Straight after a step that ended in `rows` outputs: leaves the state as if only `kept` of them
// had run. If a back end fails, the sequence is cleared.
bool moe_sequence_retract(moe_sequence *sequence, size_t rows, size_t kept);

// Keeps as much of the sequence as is a prefix of `tokens` and can be gone back to.
void moe_sequence_keep_prefix(moe_sequence *sequence, const int32_t *tokens, size_t count);

// As moe_prompt_cache_save and moe_prompt_cache_restore.
void moe_sequence_save(const moe_sequence *sequence, bool checkpoint);
size_t moe_sequence_restore(moe_sequence *sequence, const int32_t *tokens, size_t count);

enum { MOE_STATE_PIECE = 16384 };

// Hands over all layer state, a piece at a time, in an order that does not depend on where it lies.
bool moe_sequence_visit_state(const moe_sequence *sequence, moe_sink *sink, void *context,
                              moe_error *error);
