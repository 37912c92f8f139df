// Grouped-query attention.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    moe_matrix query, key, value, output;
    const float *query_bias, *key_bias, *value_bias, *output_bias;
    const float *query_norm, *key_norm;
    moe_layer_kv keys, values;
} moe_gqa;

void moe_gqa_bind(moe_binder *binder, moe_gqa *weights);
// Without groups in `selected`, every row sees all positions up to its own.
void moe_gqa_run(moe_step *step, const moe_gqa *weights, moe_view out, moe_view in,
                 moe_selected_groups selected);
// Only stores the rows' keys and values.
void moe_gqa_store(moe_step *step, const moe_gqa *weights, moe_view in);
