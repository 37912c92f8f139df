// Feeds the draft head, which lies with the last layer, from the embedding table, which lies with
// the first. A head that fails only drafts badly, so nothing here fails a step.
#pragma once

#include "runtime/step/forward.h"

// Committed positions, whose following tokens are in engine->speculation.embeddings.
typedef struct {
    size_t position, count;
    size_t row;         // where their hidden states begin
    bool in_aux_hidden; // in the sequence's aux_hidden, and not in engine->residual
} moe_mtp_update;

// Asks for draft number `index` after the sequence's end, given the token just before it.
typedef struct {
    size_t index, aux_index;
    int32_t token; // becomes the draft
    moe_choosing choosing;
} moe_draft_request;

// After a step, at whose `row` the part began: feeds the rows whose following token is known.
void moe_mtp_feed_step(const moe_step_part *part, size_t row);

// Once the choices of a step are known: feeds the first `count` rows of aux_hidden, which stand
// from `position` on and are followed by `following`.
void moe_mtp_feed_aux_hidden(moe_sequence *sequence, size_t position, size_t count,
                             const int32_t *following);

// The first request also feeds its row of aux_hidden, which must be the sequence's last position.
bool moe_mtp_request_draft(moe_sequence *sequence, moe_draft_request *draft_request);

// The same, on the machine that has the head.
void moe_mtp_apply_update(moe_sequence *sequence, const moe_mtp_update *mtp_update);
bool moe_mtp_serve_request(moe_sequence *sequence, moe_draft_request *draft_request,
                           moe_error *error);
