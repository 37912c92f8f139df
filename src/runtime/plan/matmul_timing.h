// How long a model's matrix products take on this processor. Kernels differ severalfold between
// encodings and instruction sets, so each kind of matrix is timed, on made-up weights.
#pragma once

#include <math.h>

#include "runtime/plan/roofline.h"

// Seconds of one step.
typedef struct {
    double dense, experts, head;
} moe_matmul_timing;

// The share of a layer's experts that `rows` pick, when each picks `share` of them at random.
static inline double moe_share_selected(double share, double rows) {
    return 1 - pow(1 - share, rows);
}

// For a step of one row and one of `rows`; the head takes one in both. The back end is left without
// a workspace.
bool moe_time_matmuls(moe_backend *cpu, const moe_bound_model *model, const moe_trial *trial,
                      size_t rows, moe_matmul_timing *decode, moe_matmul_timing *prefill,
                      moe_error *error);
