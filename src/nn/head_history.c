#include "nn/head_history.h"

// Drafts run ahead of the sequence, and must not displace what its end needs.
static size_t ring_rows(const moe_head_history *history) {
    return history->kept + MOE_MAX_DRAFTS + 1;
}

moe_head_history moe_head_history_bind(moe_binder *binder, size_t kept, size_t width) {
    if (!moe_binder_in_draft_head(binder))
        return (moe_head_history){0};
    moe_head_history history = {kept, width, 0};
    history.ring_offset = moe_bind_recurrent(binder, ring_rows(&history) * width * sizeof(float));
    return history;
}

// Up to `most` rows from `position` on, as far as they lie in one piece.
static moe_view in_ring(const moe_step *step, const moe_head_history *history, size_t position,
                        size_t most) {
    char *ring = (char *)step->span->recurrent + step->state.recurrent + history->ring_offset;
    size_t place = position % ring_rows(history);
    return moe_view_of((float *)ring + place * history->width,
                       moe_min(most, ring_rows(history) - place), history->width);
}

void moe_head_history_restore(moe_step *step, const moe_head_history *history, size_t offset) {
    if (!history->kept || !step->backend || !step->span->position)
        return;
    size_t end = step->span->position, kept = history->kept, row = kept - moe_min(kept, end);
    moe_view out =
        moe_view_of((float *)((char *)step->span->recurrent + offset), kept, history->width);
    if (row) // from before the sequence began: these count for nothing, but must be finite
        MOE_OP(step, copy, moe_view_rows(out, 0, row),
               moe_view_repeated(in_ring(step, history, 0, 1).data, row, 1, out.width));
    for (moe_view part; row < kept; row += part.rows) {
        part = in_ring(step, history, end - (kept - row), kept - row);
        MOE_OP(step, copy, moe_view_rows(out, row, part.rows), part);
    }
}

void moe_head_history_add(moe_step *step, const moe_head_history *history, moe_view rows) {
    size_t row = rows.rows - moe_min(rows.rows, ring_rows(history));
    for (moe_view part; history->kept && step->backend && row < rows.rows; row += part.rows) {
        part = in_ring(step, history, step->span->position + row, rows.rows - row);
        MOE_OP(step, copy, part, moe_view_rows(rows, row, part.rows));
    }
}
