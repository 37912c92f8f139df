// The SwiGLU MLP whose weights stay in memory: a dense layer's, or a shared expert.
#pragma once

#include "nn/binder.h"

typedef struct {
    size_t intermediate_size;
    float limit; // as in the `experts` op, but 0 for none
} moe_mlp_config;

typedef struct {
    moe_mlp_config config;
    moe_matrix gate, up, down;
} moe_mlp;

extern const moe_names MOE_DENSE_MLP_NAMES[MOE_EXPERT_MATRICES];

void moe_mlp_bind(moe_binder *binder, moe_mlp *mlp, const moe_mlp_config *config,
                  const moe_names names[MOE_EXPERT_MATRICES]);
void moe_mlp_run(moe_step *step, const moe_mlp *mlp, moe_view out, moe_view in);
// What follows the first two products, which it overwrites.
void moe_mlp_finish(moe_step *step, const moe_mlp *mlp, moe_view out, moe_view gate, moe_view up);
