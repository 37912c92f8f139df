// How long a stage computes for a step of any size at any position. Each kind of layer is timed at
// a few sizes and positions, and the rest is read off the lines between them.
#pragma once

#include "runtime/plan/plan.h"

// Seconds against rows or positions, which ascend.
typedef struct {
    size_t count;
    double at[16], seconds[16];
} moe_curve;

typedef struct {
    size_t layers;            // of this kind that a token passes through
    moe_curve dense, experts; // against a step's rows, at position 0
    // What one row takes more, against its position: alone, and in a long step.
    moe_curve decode_context, prefill_context;
} moe_layer_timing;

enum { MOE_LAYER_KINDS = 12 };

typedef struct {
    moe_layer_timing kinds[MOE_LAYER_KINDS];
    size_t kind_count;
    double head; // for one row
    // Only of a device that streams: one byte's upload.
    double upload;
} moe_stage_timing;

// For positions up to `context`.
bool moe_time_stage(moe_stage_timing *timing, const moe_bound_model *model,
                    const moe_stage_plan *plan, moe_backend *backend, size_t context, bool streams,
                    moe_error *error);

typedef struct {
    double dense, experts;
} moe_step_seconds;

// Of all the stage's layers.
moe_step_seconds moe_stage_seconds(const moe_stage_timing *timing, double rows, double position);
