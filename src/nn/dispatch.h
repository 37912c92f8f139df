// Expert dispatch: groups a step's rows by the experts that they selected, and runs each expert as
// it arrives.
#pragma once

#include "nn/moe.h"

typedef struct moe_dispatch moe_dispatch;
struct moe_expert_cache;

size_t moe_dispatch_bytes(const moe_limits *limits);
// `offload_backend` runs the experts that the cache leaves to the CPU; see nn/cpu_offload.h.
// Without a cache no expert runs, which serves to time the rest of a layer.
moe_dispatch *moe_dispatch_create(struct moe_expert_cache *expert_cache,
                                  moe_backend *offload_backend, const moe_limits *limits,
                                  bool prefetch, moe_error *error);
void moe_dispatch_destroy(moe_dispatch *dispatch);

bool moe_dispatch_prefetches(const moe_step *step, size_t layer);

// Whether the device will find this layer's experts by itself, given resident->selected. Then no
// request is made.
bool moe_dispatch_is_resident(moe_step *step, const moe_sparse_mlp_config *config,
                              moe_resident_experts *resident);
void moe_dispatch_run_resident(moe_step *step, const moe_sparse_mlp_config *config, moe_view parts,
                               moe_view in, const moe_resident_experts *resident);

// Asks the cache for the experts in `selected`, to run on `in`. With a `prefetched_layer`, as many
// selections again follow, which that layer is expected to make.
void moe_dispatch_request(moe_step *step, const moe_sparse_mlp_config *config, moe_view in,
                          const moe_selected_expert *selected, const size_t *prefetched_layer);

// The same for a prefetch alone.
void moe_dispatch_prefetch(moe_step *step, const moe_sparse_mlp_config *config,
                           const moe_selected_expert *selected, size_t layer);

// parts [rows, top_k, hidden] = each requested expert's output.
void moe_dispatch_run(moe_step *step, const moe_sparse_mlp_config *config, moe_view parts,
                      moe_view in);
