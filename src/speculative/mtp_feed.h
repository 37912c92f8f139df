// Feeds the draft head, which lies with the last layer, from the embedding table, which lies with
// the first. A head that fails only drafts badly, so nothing here fails a step.
#pragma once

#include "runtime/step/forward.h"

// Committed positions, whose following tokens are in engine->speculation.embeddings.
typedef struct {
    size_t position, count;
    size_t row;   // where their flow begins
    bool in_taps; // in the sequence's taps, and not in engine->residual
} moe_lesson;

// Asks for draft number `index` after the sequence's end, given the token just before it.
typedef struct {
    size_t index, tap;
    int32_t token; // becomes the draft
    moe_choosing choosing;
} moe_question;

// After a step, at whose `row` the part began: teaches the rows whose following token is known.
void moe_tutor_step(const moe_step_part *part, size_t row);

// Once the choices of a step are known: teaches the first `count` taps, which stand from `position`
// on and are followed by `following`.
void moe_tutor_taps(moe_sequence *sequence, size_t position, size_t count,
                    const int32_t *following);

// The first question also teaches its tap, which must be the sequence's last position.
bool moe_tutor_ask(moe_sequence *sequence, moe_question *question);

// The same, on the machine that has the head.
void moe_tutor_give(moe_sequence *sequence, const moe_lesson *lesson);
bool moe_tutor_put(moe_sequence *sequence, moe_question *question, moe_fault *fault);
