// The host's side of a mixture: groups a step's picks by expert, and runs each as it arrives.
#pragma once

#include "nn/step.h"

typedef struct moe_dispatch moe_dispatch;
struct moe_store;

size_t moe_dispatch_bytes(const moe_limits *limits);
// A store that leaves experts to the CPU needs a `mirror` to run them; see nn/cpu_offload.h.
moe_dispatch *moe_dispatch_create(struct moe_store *store, moe_backend *mirror,
                                  const moe_limits *limits, bool look_ahead, moe_fault *fault);
void moe_dispatch_destroy(moe_dispatch *dispatch);

bool moe_dispatch_wants_guesses(const moe_step *step, size_t layer);

// Whether the device will find this layer's experts by itself, given the picks in placed->picks.
// Then no request is made.
bool moe_dispatch_place(moe_step *step, moe_placed *placed);
void moe_dispatch_run_placed(moe_step *step, moe_view parts, moe_view in, const moe_placed *placed);

// Asks the store for the experts in `picks`, to run on `in`. With a `guessed_layer`, as many picks
// again follow, which that layer is expected to make.
void moe_dispatch_request(moe_step *step, moe_view in, const moe_pick *picks,
                          const size_t *guessed_layer);

// The same for guesses alone.
void moe_dispatch_guess(moe_step *step, const moe_pick *picks, size_t layer);

// parts [rows, picks, hidden] = each requested expert's output.
void moe_dispatch_run(moe_step *step, moe_view parts, moe_view in);
