// Multi-head latent attention. Only the latent and the one rotated key are cached: queries are
// carried into the latent's space, and the result is carried out of it.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    moe_matrix query_down, query; // the first only with a query rank
    moe_matrix latent, output;
    const float *query_norm, *latent_norm;
    // Checkpoints hold each head's [key | value] rows together, or the two apart with the key's
    // half already transposed.
    moe_matrix keys_and_values, keys, values;
    moe_head_weights into_latent, out_of_latent;
    moe_layer_kv cache;
} moe_mla;

void moe_mla_bind(moe_binder *binder, moe_mla *weights);
void moe_mla_run(moe_step *step, const moe_mla *weights, moe_view out, moe_view in);
// Only stores the rows' latents and keys.
void moe_mla_store(moe_step *step, const moe_mla *weights, moe_view in);
