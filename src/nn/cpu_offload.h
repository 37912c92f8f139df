// CPU offload: runs some of a device layer's experts on the CPU, where they lie, in place of
// uploading them.
#pragma once

#include "nn/step.h"

typedef struct moe_cpu_offload moe_cpu_offload;

// `cpu` gives experts the device's very bits, and must outlive the result.
size_t moe_cpu_offload_bytes(const moe_backend *cpu, const moe_limits *limits);
moe_cpu_offload *moe_cpu_offload_create(moe_backend *cpu, const moe_limits *limits,
                                        moe_error *error);
void moe_cpu_offload_destroy(moe_cpu_offload *cpu_offload);

// Reads the experts' input, of MOE_OFFLOADED_ROWS at most, together with what else the host awaits.
void moe_cpu_offload_fetch(moe_cpu_offload *cpu_offload, moe_step *step, moe_view in,
                           moe_transfer other);

// The `experts` op on that input, for weights in host memory and `parts` in the device's.
void moe_cpu_offload_run(moe_cpu_offload *cpu_offload, moe_step *step, moe_view parts,
                         const moe_expert_job *jobs, size_t count, moe_activation activation);
