// A ring buffer of rows, in which position p has place p % size.
#pragma once

#include <stdbool.h>

#include "base/numbers.h"

// Consecutive rows that lie side by side in the ring, from `place` on.
typedef struct {
    size_t row, count, place;
} moe_ring_piece;

// Moves `piece`, which starts zeroed, through `rows` rows that stand from `position` on. Rows that
// later ones would overwrite are skipped. False after the last piece.
static inline bool moe_next_ring_piece(moe_ring_piece *piece, size_t position, size_t rows,
                                       size_t size) {
    piece->row = piece->count ? piece->row + piece->count : rows - moe_min(rows, size);
    piece->place = (position + piece->row) % size;
    piece->count = moe_min(rows - piece->row, size - piece->place);
    return piece->count;
}
