// A model family's descriptor: its model types, config keys, GGUF keys, tensor names and layer.
// docs/architecture.md tells how to add one.
#pragma once

#include "format/gguf_config.h"
#include "models/config.h"
#include "nn/layer.h"

struct moe_draft_head_kind;
struct moe_tower_kind;

// The sampling that a family's makers publish. A top_k, top_p or min_p of 0 is no filter.
typedef struct {
    float temperature;
    size_t top_k;
    float top_p, min_p;
} moe_family_sampling;

// All but `model_type` and `bind_layer` are optional.
typedef struct {
    const char *model_type;   // config.json's, without any "_text"
    const moe_alias *aliases; // only together with defaults
    const moe_default *defaults;

    // The metadata that all families share is translated already. `translate_gguf` runs after the
    // keys are renamed, and may set model_type to a sibling's.
    const char *gguf_architecture, *other_gguf_architecture;
    const moe_gguf_key *gguf_keys;
    void (*translate_gguf)(moe_gguf_translator *t);

    moe_family_sampling sampling; // for a GGUF file that names no temperature

    const moe_rename *tensors; // where its names depart from the standard ones

    // Amends the shape that `moe_config_shape` has read.
    void (*read_shape)(const moe_config *config, moe_architecture *shape);
    // Reads the config of layer binder->layer, and binds its tensors and state. NULL on failure.
    const moe_layer *(*bind_layer)(moe_binder *binder, const moe_config *config);

    // Sets one row's carried numbers, on the host; otherwise they start as zeros.
    void (*start_carried)(const moe_architecture *shape, float *carried);
    // `run_end` makes one stream of step->rows rows of the last layer's hidden states, from
    // anywhere in a step. The final norm follows, unless `bind_end` takes over all the tensors
    // between the last layer and the LM head.
    const void *(*bind_end)(moe_binder *binder, const moe_config *config);
    void (*run_end)(moe_step *step, const void *end, moe_view hidden, moe_view hidden_states);

    const struct moe_draft_head_kind *draft_head;
    const struct moe_tower_kind *tower; // for images
} moe_family;

#define MOE_FAMILY(name) extern const moe_family moe_family_##name;
#include "models/families.def"
#undef MOE_FAMILY

// The checkpoint's family, or NULL. `config` receives its config.json, or what its GGUF metadata
// amounts to; release that with json_object_put, also on failure.
const moe_family *moe_family_of(const moe_checkpoint *checkpoint, json_object **config,
                                moe_error *error);
