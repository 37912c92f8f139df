// The keys that one row of `attention_picked` sees, numbered as if they were a whole sequence.
#pragma once

#include "ops/kv_quant.h"

// Whether the row at `position` has more whole groups behind it than it may pick.
MOE_ANYWHERE bool moe_picked_drops(moe_picked picked, uint32_t position) {
    return picked.groups && (position + 1) / picked.ratio > picked.most;
}

// The number of the last key that it sees.
MOE_ANYWHERE uint32_t moe_picked_last(moe_picked picked, uint32_t position) {
    if (!moe_picked_drops(picked, position))
        return position;
    return picked.most * picked.ratio + (position + 1) % picked.ratio - 1;
}

// The position of its key number `key`.
MOE_ANYWHERE uint32_t moe_picked_key(moe_picked picked, size_t row, uint32_t position,
                                     uint32_t key) {
    if (!moe_picked_drops(picked, position))
        return key;
    uint32_t place = key / picked.ratio;
    uint32_t group = place < picked.most ? picked.groups[row * picked.most + place]
                                         : (position + 1) / picked.ratio;
    return group * picked.ratio + key % picked.ratio;
}
