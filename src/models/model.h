// A checkpoint matched to its family: every tensor found and checked, and no weight read.
#pragma once

#include "models/family.h"

typedef struct {
    const moe_checkpoint *checkpoint;
    const moe_family *family;
    moe_architecture architecture;

    // For each layer.
    void **weights; // the family's own
    moe_layer_state *states;
    moe_shelf *shelves;
    moe_lookup *lookups;

    moe_stored embedding;     // read by row, on demand
    moe_stored rope_divisors; // Llama 3's scaling as GGUF stores it; a stack of 0 if absent
    const float *final_norm;
    void *end; // the family's own, if it has no final norm
    moe_matrix head;

    moe_resident *residents; // in layer order; a tied head repeats the embedding's tensors
    size_t resident_count;
    moe_limits limits; // without rows, spans and positions
    moe_arena arena;
} moe_bound_model;

// The checkpoint must outlive the model.
moe_bound_model *moe_model_bind(const moe_checkpoint *checkpoint, moe_fault *fault);
void moe_model_unbind(moe_bound_model *model);
