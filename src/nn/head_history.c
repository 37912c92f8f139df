#include "nn/head_history.h"

#include "nn/ring_buffer.h"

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

static moe_view in_ring(const moe_step *step, const moe_head_history *history, size_t place,
                        size_t count) {
    char *ring = (char *)step->span->recurrent + step->state.recurrent + history->ring_offset;
    return moe_view_of((float *)ring + place * history->width, count, history->width);
}

void moe_head_history_restore(moe_step *step, const moe_head_history *history, size_t offset) {
    if (!history->kept || !step->backend || !step->span->position)
        return;
    size_t end = step->span->position, known = moe_min(history->kept, end);
    size_t unknown = history->kept - known;
    moe_view out = moe_view_of((float *)((char *)step->span->recurrent + offset), history->kept,
                               history->width);
    if (unknown) // from before the sequence began: these count for nothing, but must be finite
        MOE_OP(step, copy, moe_view_rows(out, 0, unknown),
               moe_view_repeated(in_ring(step, history, 0, 1).data, unknown, 1, out.width));
    moe_ring_piece piece = {0};
    while (moe_next_ring_piece(&piece, end - known, known, ring_rows(history)))
        MOE_OP(step, copy, moe_view_rows(out, unknown + piece.row, piece.count),
               in_ring(step, history, piece.place, piece.count));
}

void moe_head_history_add(moe_step *step, const moe_head_history *history, moe_view rows) {
    if (!history->kept || !step->backend)
        return;
    moe_ring_piece piece = {0};
    while (moe_next_ring_piece(&piece, step->span->position, rows.rows, ring_rows(history)))
        MOE_OP(step, copy, in_ring(step, history, piece.place, piece.count),
               moe_view_rows(rows, piece.row, piece.count));
}
