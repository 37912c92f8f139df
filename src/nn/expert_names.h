// The layouts of a layer's routed experts in a checkpoint: one by one, stacked, or stacked with the
// gate and up projections fused.
#pragma once

#include "nn/moe.h"

// Fills the binder's expert locations.
void moe_bind_experts(moe_binder *binder, const moe_sparse_mlp_config *config);
