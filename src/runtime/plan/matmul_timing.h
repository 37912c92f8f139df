// How long a model's matrix products take on this processor. Kernels differ severalfold between
// encodings and instruction sets, so each kind of matrix is timed, on made-up weights.
#pragma once

#include <math.h>

#include "runtime/plan/roofline.h"

// Seconds of one step.
typedef struct {
    double dense, experts, head;
} moe_pace;

// The share of a layer's experts that `rows` pick, when each picks `share` of them at random.
static inline double moe_share_picked(double share, double rows) {
    return 1 - pow(1 - share, rows);
}

// For a step of one row and one of `rows`; the head takes one in both. The back end is left without
// a workspace.
bool moe_measure_pace(moe_backend *cpu, const moe_bound_model *model, const moe_trial *trial,
                      size_t rows, moe_pace *decode, moe_pace *prefill, moe_fault *fault);
