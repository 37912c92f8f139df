// A checkpoint matched to its family: every tensor found and checked, and no weight read.
#pragma once

#include "models/family.h"

// All zero while no head is bound.
typedef struct {
    moe_architecture architecture; // as the head's layers see it
    void *weights;                 // its kind's own, apart from the layers
    moe_stored links;              // a table read by the latest token; a stack of 0 if absent
    size_t resident_count;         // they follow the trunk's
    size_t trunk_carried;
    moe_limits trunk_limits;
    moe_arena arena;
} moe_bound_draft_head;

typedef struct {
    const moe_checkpoint *checkpoint;
    const moe_family *family;
    moe_architecture architecture;

    // Those that are bound. Others have no weights, state, experts or tables, and the final norm
    // and the head go with the model's last.
    moe_layer_range layers;
    const char *trunk; // what the names of its tensors begin with

    // For each layer, the draft head's included.
    void **weights; // the family's own
    moe_layer_state *states;
    moe_expert_locations *expert_locations;
    moe_lookup *lookups;

    moe_stored embedding;     // read by row, on demand; a stack of 0 without the first layer
    moe_stored rope_divisors; // Llama 3's scaling as GGUF stores it; a stack of 0 if absent
    const float *final_norm;
    void *end; // the family's own, if it has no final norm
    moe_matrix lm_head;

    moe_resident *residents; // in layer order; a tied head repeats the embedding's tensors
    size_t resident_count;
    moe_limits limits; // without rows, spans and positions
    moe_bound_draft_head draft;
    moe_arena arena;
} moe_bound_model;

// Binds all the layers that the checkpoint holds. It must outlive the model.
moe_bound_model *moe_model_bind(const moe_checkpoint *checkpoint, moe_fault *fault);
// A new model with only some of those layers.
moe_bound_model *moe_model_bind_part(const moe_bound_model *model, moe_layer_range layers,
                                     moe_fault *fault);
bool moe_model_holds(const moe_bound_model *model, moe_layer_range layers, moe_fault *fault);
void moe_model_unbind(moe_bound_model *model);

// Adds the draft head, which widens the limits and may widen the flow. A failure says why the model
// has no head that runs, and leaves it without. No engine may be using the model.
bool moe_model_bind_draft_head(moe_bound_model *model, moe_fault *fault);
// For a part without the last layer: carries what the head of the part that has it needs.
void moe_model_feed_draft_head(moe_bound_model *model, const moe_draft_config *draft,
                               size_t carried);
void moe_model_drop_draft_head(moe_bound_model *model);

// Binds the layer whose tensors are in the binder's scope.
void moe_model_bind_layer(moe_bound_model *model, moe_binder *binder, size_t layer);

// Whether a tensor's name lies in a numbered layer under `trunk`.
bool moe_layer_in_name(const moe_checkpoint *checkpoint, const char *trunk, const char *name,
                       size_t *layer);

static inline bool moe_model_has_end(const moe_bound_model *model) {
    return model->layers.end == model->architecture.layers;
}

static inline bool moe_model_is_part(const moe_bound_model *model) {
    return model->layers.first || !moe_model_has_end(model);
}

static inline size_t moe_all_residents(const moe_bound_model *model) {
    return model->resident_count + model->draft.resident_count;
}
