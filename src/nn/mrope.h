// Multimodal RoPE (M-RoPE), in its interleaved form. A token has three positions: in an image that
// starts at p they are p, p + its line and p + its column, and each pair of a head turns by one of
// them. Text goes on from the highest, so from the first image on a position is not the cache row.
//
// The angles of those rows are computed on the host, so a back end needs nothing for them.
#pragma once

#include "nn/rope.h"

// Consecutive rows of a step, of a sequence that has an image among them or before them.
typedef struct moe_mrope_span {
    const int32_t *tokens; // of the sequence; from `known` on they count as text
    size_t known, first_image_token;
    size_t first_row, rows, position; // as in moe_span
} moe_mrope_span;

// Adds a span to the step's, in `room`, unless its angles are the plain ones.
void moe_mrope_add_span(moe_step *step, moe_mrope_span *room, const moe_span *span,
                        const int32_t *tokens, size_t known);

// Overwrites the plain angles of the step's rows, `lag` rows back, where images change them.
void moe_mrope_amend(moe_step *step, const moe_rope_config *config, moe_view angles, size_t lag);
