// Runs some of a GPU layer's experts on the CPU, where they lie, in place of uploading them.
#pragma once

#include "nn/step.h"

typedef struct moe_stand_in moe_stand_in;

// `mirror` is a CPU back end with the GPU's bits, and must outlive the stand-in.
size_t moe_stand_in_bytes(const moe_backend *mirror, const moe_limits *limits);
moe_stand_in *moe_stand_in_create(moe_backend *mirror, const moe_limits *limits, moe_fault *fault);
void moe_stand_in_destroy(moe_stand_in *stand_in);

// Reads the experts' input, of MOE_DIVIDED_ROWS at most, together with what else the host awaits.
void moe_stand_in_fetch(moe_stand_in *stand_in, moe_step *step, moe_view in, moe_transfer other);

// The `experts` op on that input, for weights in host memory and `parts` in the device's.
void moe_stand_in_run(moe_stand_in *stand_in, moe_step *step, moe_view parts,
                      const moe_expert_job *jobs, size_t count, float limit);
