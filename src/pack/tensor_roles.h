// What each tensor of a checkpoint is to its model, which decides its file and its width.
#pragma once

#include "models/model.h"

typedef enum {
    MOE_USE_EXTRA,  // not bound, but kept: draft heads and lookup tables
    MOE_USE_VISION, // in a file of their own, which a folder that lacks it can be given
    MOE_USE_DROPPED,
    MOE_USE_RESIDENT,
    MOE_USE_ONE_EXPERT,
    MOE_USE_ALL_EXPERTS, // a stack with a slab for each expert
} moe_use_kind;

typedef struct {
    moe_use_kind kind;
    size_t expert;      // the first to use it
    size_t bits, group; // to quantize it to, or 0
    moe_stored *stored; // with `bits`: one matrix, or one for each expert
} moe_use;

// One for each of the checkpoint's tensors, in `arena`; or NULL.
moe_use *moe_tensor_uses(const moe_bound_model *model, size_t bits, moe_arena *arena,
                         moe_error *error);
