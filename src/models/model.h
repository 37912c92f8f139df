// A bound model: a checkpoint matched to its family, with every tensor found and checked, and no
// weight read.
#pragma once

#include "models/family.h"

// All zero while no draft head is bound.
typedef struct {
    const struct moe_draft_head_kind *kind;
    const void *weights;   // its kind's own, apart from the layers
    moe_stored links;      // a table read by the latest token; a stack of 0 if absent
    size_t resident_count; // they follow the trunk's
    // What the model was without the head.
    bool attached;
    size_t trunk_carried;
    moe_limits trunk_limits;
    moe_rope_table trunk_ropes;
    moe_arena arena;
} moe_bound_draft_head;

typedef enum { MOE_NORMS_AS_JUDGED, MOE_NORMS_SHIFTED, MOE_NORMS_UNSHIFTED } moe_norm_reading;

// What the caller changes about the way in which the files are read. Zero changes nothing.
typedef struct {
    double yarn; // a factor for the context
    moe_norm_reading norms;
} moe_overrides;

typedef struct {
    const moe_checkpoint *checkpoint;
    moe_overrides overrides;
    const moe_family *family;
    json_object *config;      // config.json, or what the GGUF metadata amounts to
    json_object *text_config; // its part for the language model, with the family's defaults
    moe_architecture architecture;
    size_t yarn_base; // the length that a YaRN factor multiplies; 0 if the model takes none

    // Those that are bound. Others have no weights, state, experts or tables, and the final norm
    // and the LM head go with the model's last.
    moe_layer_range layers;
    const char *trunk; // what the names of its tensors begin with

    // For each layer, the draft head's included.
    const moe_layer **layer;
    moe_layer_state *states;
    moe_expert_locations *expert_locations;
    moe_lookup *lookups;

    moe_stored embedding; // read by row, on demand; a stack of 0 without the first layer
    moe_rope_table ropes;
    moe_stored rope_divisors; // a GGUF file's rope_freqs; a stack of 0 if absent
    const float *final_norm;
    const void *end; // the family's own, if it has no final norm
    moe_matrix lm_head;

    moe_resident *residents; // in layer order; a tied LM head repeats the embedding's tensors
    size_t resident_count;
    bool *used;        // for each of the checkpoint's tensors
    moe_limits limits; // without rows, spans and positions
    moe_bound_draft_head draft;
    moe_arena arena;
} moe_bound_model;

// Binds all the layers that the checkpoint holds. It must outlive the model.
moe_bound_model *moe_model_bind(const moe_checkpoint *checkpoint, moe_error *error);
moe_bound_model *moe_model_bind_with(const moe_checkpoint *checkpoint, moe_overrides overrides,
                                     moe_error *error);
// A new model with only some of those layers.
moe_bound_model *moe_model_bind_part(const moe_bound_model *model, moe_layer_range layers,
                                     moe_error *error);
bool moe_model_holds(const moe_bound_model *model, moe_layer_range layers, moe_error *error);
void moe_model_unbind(moe_bound_model *model);

// Adds the draft head, which widens the limits and may widen the hidden states. A failure says why
// the model has no head that runs, and leaves it without. No engine may be using the model.
bool moe_model_bind_draft_head(moe_bound_model *model, moe_error *error);
// For a part without the last layer: carries what the head of the part that has it needs.
void moe_model_feed_draft_head(moe_bound_model *model, const moe_draft_config *draft,
                               size_t carried);
void moe_model_drop_draft_head(moe_bound_model *model);

// For a draft head's `bind`: a binder and a reader of the config, on what is bound so far.
moe_binder moe_model_binder(moe_bound_model *model, moe_arena *arena, moe_error *error);
moe_config moe_model_config(const moe_bound_model *model, moe_error *error);
// Enters the scope of a numbered layer.
void moe_model_enter_layer(const moe_bound_model *model, moe_binder *binder, size_t layer);
// Binds the layer whose tensors are in the binder's scope.
void moe_model_bind_layer(moe_bound_model *model, moe_binder *binder, const moe_config *config,
                          size_t layer);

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
