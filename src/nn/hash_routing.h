// Hash routing: a table gives each token id its experts, and the router only weighs them. The table
// stays on disk, as one of tables/lookup.h.
#pragma once

#include "nn/moe.h"

void moe_hash_routing_bind(moe_binder *binder, size_t top_k);

// [rows, top_k] in new scratch: the experts of the step's rows in the layer of `mlp`.
const uint32_t *moe_hash_routing_experts(moe_step *step, const moe_sparse_mlp *mlp);
