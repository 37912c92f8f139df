// Where one layer's routed experts lie on disk.
#pragma once

#include "format/stored.h"

enum { MOE_GATE, MOE_UP, MOE_DOWN, MOE_EXPERT_MATRICES };
enum { MOE_EXPERT_TENSORS = 2 * MOE_EXPERT_MATRICES }; // the matrices, then their biases

// A tensor that the expert lacks, such as the gate, is zeroed: it has no rows and no bytes.
typedef struct {
    moe_stored matrix[MOE_EXPERT_MATRICES]; // each a stack of 1
    moe_stored *bias;                       // as many, each one column of floats; or NULL
    bool interleaved, transposed;           // as in moe_expert
} moe_stored_expert;

typedef struct {
    moe_stored_expert *experts;
    size_t count; // 0 in a dense layer
} moe_expert_locations;

static inline size_t moe_expert_tensors(const moe_stored_expert *expert) {
    return expert->bias ? MOE_EXPERT_TENSORS : MOE_EXPERT_MATRICES;
}

static inline const moe_stored *moe_expert_tensor(const moe_stored_expert *expert, size_t index) {
    return index < MOE_EXPERT_MATRICES ? &expert->matrix[index]
                                       : &expert->bias[index - MOE_EXPERT_MATRICES];
}

// The most extents of one expert: a bias has a single plane.
enum { MOE_EXPERT_EXTENTS = MOE_EXPERT_MATRICES * (MOE_PLANES + 1) };
