// Where one layer's routed experts lie on disk.
#pragma once

#include "format/stored.h"

enum { MOE_GATE, MOE_UP, MOE_DOWN, MOE_EXPERT_MATRICES };

typedef struct {
    moe_stored matrix[MOE_EXPERT_MATRICES]; // each a stack of 1
} moe_stored_expert;

typedef struct {
    moe_stored_expert *experts;
    size_t count; // 0 in a dense layer
} moe_expert_locations;
