// A stage with made-up weights and state, on which the model's own layers and the back end's own
// kernels are timed. Kernels differ severalfold between encodings, shapes and processors, so no
// formula would do. Every function gives the seconds of the median of a few runs.
#pragma once

#include <math.h>

#include "runtime/plan/plan.h"

typedef struct moe_mock_stage moe_mock_stage;

// Takes no more memory than the stage would, and leaves the model's weights to be loaded anew. With
// `streams`, layers also predict the next one's experts. `error` receives any later failure too.
moe_mock_stage *moe_mock_stage_open(const moe_bound_model *model, const moe_stage_plan *plan,
                                    moe_backend *backend, bool streams, moe_error *error);
// Leaves the back end without a workspace. Takes NULL.
void moe_mock_stage_close(moe_mock_stage *stage);

// One of the `layers`, which are alike, without its routed experts.
double moe_time_layer(moe_mock_stage *stage, const size_t *layers, size_t count, size_t rows,
                      size_t position);

// The layer's routed experts, under uniform routing.
double moe_time_experts(moe_mock_stage *stage, size_t layer, size_t rows);

// The logits of one row.
double moe_time_head(moe_mock_stage *stage);

// One byte's way from RAM to a device.
double moe_time_upload(moe_mock_stage *stage);

// The share of a layer's experts that `rows` pick, when each picks `share` of them at random.
static inline double moe_share_selected(double share, double rows) {
    return 1 - pow(1 - share, rows);
}
