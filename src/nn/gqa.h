// Grouped-query attention.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    moe_matrix query, key, value, output;
    const float *query_bias, *key_bias, *value_bias, *output_bias;
    const float *query_norm, *key_norm;
    moe_layer_cache keys, values;
} moe_attention;

void moe_attention_bind(moe_binder *binder, moe_attention *weights);
// Without groups in `picked`, every row sees all positions up to its own.
void moe_attention_run(moe_step *step, const moe_attention *weights, moe_view out, moe_view in,
                       moe_picked picked);
// Only stores the rows' keys and values.
void moe_attention_store(moe_step *step, const moe_attention *weights, moe_view in);
