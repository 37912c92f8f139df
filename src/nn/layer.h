// The two kinds of module that a family builds. Each concrete struct begins with one of these, and
// holds its own config and weights, so that layers may differ.
#pragma once

#include "nn/binder.h"

// A token mixer: attention of some kind, or a recurrence.
typedef struct moe_mixer moe_mixer;

struct moe_mixer {
    // `in` and `out` are [rows, 1, hidden]. The caller takes the scratch back.
    void (*run)(moe_step *step, const moe_mixer *mixer, moe_view out, moe_view in);
    // Only writes the rows' KV cache. NULL where a draft head cannot use this mixer.
    void (*store)(moe_step *step, const moe_mixer *mixer, moe_view in);
};

// A mixer that is yet to be bound, so that a layer can bind its tensors in the order of their use.
typedef struct {
    const moe_mixer *(*bind)(moe_binder *binder, const void *config); // NULL on failure
    const void *config;
} moe_mixer_spec;

typedef struct moe_layer moe_layer;

struct moe_layer {
    // `hidden_states` is [rows, 1, moe_hidden_states_width], and every stream of it starts as the
    // token's embedding. `next` is the following layer, whose experts may be prefetched, or NULL.
    // This is also called in the dry run, so it touches memory only through MOE_OP.
    void (*run)(moe_step *step, const moe_layer *layer, const moe_layer *next,
                moe_view hidden_states);
    // Only writes the rows' KV cache. NULL where no draft head has such a layer. In a head that
    // reads auxiliary hidden states, it is given the [rows, 1, hidden] that the head made of those.
    void (*store)(moe_step *step, const moe_layer *layer, moe_view hidden_states);
    const struct moe_sparse_mlp *experts; // NULL in a dense layer
};
