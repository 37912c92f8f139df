// Sparse attention: the keys that one row sees, numbered as if they were a whole sequence.
#pragma once

#include "ops/attention.h"

// Whether the row at `position` has more whole groups behind it than it may select.
MOE_ANYWHERE bool moe_selected_drops(moe_selected_groups selected, uint32_t position) {
    return selected.groups && (position + 1) / selected.ratio > selected.most;
}

// The number of the last key that it sees.
MOE_ANYWHERE uint32_t moe_selected_last(moe_selected_groups selected, uint32_t position) {
    if (!moe_selected_drops(selected, position))
        return position;
    return selected.most * selected.ratio + (position + 1) % selected.ratio - 1;
}

// The position of its key number `key`.
MOE_ANYWHERE uint32_t moe_selected_key(moe_selected_groups selected, size_t row, uint32_t position,
                                       uint32_t key) {
    if (!moe_selected_drops(selected, position))
        return key;
    uint32_t place = key / selected.ratio;
    uint32_t group = place < selected.most ? selected.groups[row * selected.most + place]
                                           : (position + 1) / selected.ratio;
    return group * selected.ratio + key % selected.ratio;
}
