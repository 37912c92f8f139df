// The MLP whose weights stay in memory: a dense layer's, or a shared expert.
#pragma once

#include "nn/binder.h"

typedef struct {
    size_t intermediate_size;
    moe_activation activation; // zeroed, SwiGLU
    bool ungated;              // down(f(up x)), with no gate matrix
} moe_mlp_config;

typedef struct {
    moe_mlp_config config;
    moe_matrix gate, up, down;
} moe_mlp;

// A list of names has the gate, up and down matrices, and then a tensor that holds the first two.
enum { MOE_GATE_UP = MOE_EXPERT_MATRICES, MOE_MLP_NAMES };
extern const moe_names MOE_DENSE_MLP_NAMES[MOE_MLP_NAMES];

void moe_mlp_bind(moe_binder *binder, moe_mlp *mlp, const moe_mlp_config *config,
                  const moe_names names[MOE_MLP_NAMES]);
void moe_mlp_run(moe_step *step, const moe_mlp *mlp, moe_view out, moe_view in);
// Fills in the products of the input, the gate's if any and then up's, into new scratch. Returns
// their count.
size_t moe_mlp_products(moe_step *step, const moe_mlp *mlp, moe_product products[2]);
// What follows those products, which it overwrites.
void moe_mlp_finish(moe_step *step, const moe_mlp *mlp, moe_view out, const moe_product *products);
