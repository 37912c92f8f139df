// Engram: rows of a huge table, chosen by hashing the latest tokens, are added to each residual
// stream as far as they agree with it.
#pragma once

#include "models/deepseek_v41/engram_hash.h"
#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    moe_engram_config config;
    moe_engram_hash hash;
    uint32_t *classes; // of each token; all tables share the first one's
    size_t vocabulary;
    moe_stored table;
    moe_matrix projection;
    const float *stream_weights, *key_weights;
} moe_engram;

// NULL if this layer has no table. `earlier` is any that was bound before, or NULL.
const moe_engram *moe_engram_bind(moe_binder *binder, const moe_engram_config *config,
                                  const moe_engram *earlier);
void moe_engram_run(moe_step *step, const moe_engram *weights, moe_view streams);
