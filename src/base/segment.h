// Segmented memory: a device's block may be made of several buffers, and nothing may lie in two.
#pragma once

#include "base/numbers.h"

// The first offset from `offset` on at which `bytes` lie in one segment. With a `segment` of 0 the
// block is all of a piece.
static inline size_t moe_within_segment(size_t offset, size_t bytes, size_t segment) {
    return segment && offset % segment + bytes > segment ? moe_round_up(offset, segment) : offset;
}
