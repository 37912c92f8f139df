// The model's own draft head: an MTP layer, or DSpark. It runs between steps, on the stage that has
// the last layer, and keeps its state after the trunk's in the same pages and recurrent block.
//
// `hidden_states` is rows of the last layer's output, [count, moe_hidden_states_width], and
// `embeddings` the table's row for the token that follows each, [count, hidden]. Both are in host
// memory.
#pragma once

#include "runtime/sequence.h"

// Records committed positions, up to a chunk of them; no attention and no expert runs. Every
// position must be observed before a draft is made at a later one. Observing one again replaces it.
bool moe_draft_head_observe(moe_sequence *sequence, size_t position, size_t count,
                            const float *hidden_states, const float *embeddings, moe_error *error);

// Copies the head's share of the recurrent block to the next block. Call it just before a step is
// committed. It does nothing without a head.
void moe_draft_head_carry(moe_sequence *sequence);

// Observes the latest position, which `token` follows, and leaves in engine->logits the draft
// logits for position + 2. They are finite, even if the head's weights are not. With
// architecture.draft.has_noise_token, `embeddings` has a second row: that token's.
bool moe_draft_head_begin(moe_sequence *sequence, size_t position, const float *hidden_states,
                          int32_t token, const float *embeddings, moe_error *error);

// The next draft's logits, given the one just picked, up to architecture.draft.most in all. Nothing
// else may have run on the engine since moe_draft_head_begin. No committed state changes, but the
// sequence must have room for the drafts so far.
bool moe_draft_head_continue(moe_sequence *sequence, int32_t draft, const float *embedding,
                             moe_error *error);
