#include "nn/cpu_offload.h"

#include <stdlib.h>
#include <string.h>

#include "experts/offload_policy.h"

enum { ROUND_SELECTED = 16, ALIGNMENT = 64 };

_Static_assert((int)ROUND_SELECTED >= MOE_OFFLOADED_TOKENS, "a round holds any job");

struct moe_cpu_offload {
    moe_backend *cuda_order;
    size_t width;
    float *inputs;           // [MOE_OFFLOADED_ROWS, width]
    float *picked, *results; // [ROUND_SELECTED, width]: a row for each pick
    _Alignas(ALIGNMENT) char workspace[];
};

static moe_limits round_limits(const moe_limits *limits) {
    return (moe_limits){.rows = ROUND_SELECTED,
                        .top_k = 1,
                        .expert_input = limits->expert_input,
                        .expert_intermediate_size = limits->expert_intermediate_size};
}

static size_t bytes_before_rows(const moe_backend *cuda_order, const moe_limits *limits) {
    moe_limits round = round_limits(limits);
    return moe_round_up(
        sizeof(moe_cpu_offload) + cuda_order->ops->workspace_bytes(cuda_order, &round), ALIGNMENT);
}

size_t moe_cpu_offload_bytes(const moe_backend *cuda_order, const moe_limits *limits) {
    size_t floats = (MOE_OFFLOADED_ROWS + 2 * ROUND_SELECTED) * limits->expert_input;
    return bytes_before_rows(cuda_order, limits) + moe_round_up(floats * sizeof(float), ALIGNMENT);
}

moe_cpu_offload *moe_cpu_offload_create(moe_backend *cuda_order, const moe_limits *limits,
                                        moe_fault *fault) {
    moe_cpu_offload *self = aligned_alloc(ALIGNMENT, moe_cpu_offload_bytes(cuda_order, limits));
    if (!self) {
        moe_fail_memory(fault);
        return NULL;
    }
    self->cuda_order = cuda_order;
    self->width = limits->expert_input;
    self->inputs = (float *)((char *)self + bytes_before_rows(cuda_order, limits));
    self->picked = self->inputs + MOE_OFFLOADED_ROWS * self->width;
    self->results = self->picked + ROUND_SELECTED * self->width;
    moe_limits round = round_limits(limits);
    cuda_order->ops->use_workspace(cuda_order, &round, self->workspace);
    return self;
}

void moe_cpu_offload_destroy(moe_cpu_offload *cpu_offload) {
    free(cpu_offload);
}

void moe_cpu_offload_fetch(moe_cpu_offload *cpu_offload, moe_step *step, moe_view in,
                           moe_transfer other) {
    moe_transfer transfers[1 + MOE_OFFLOADED_ROWS] = {other};
    for (size_t row = 0; row < in.rows; row++)
        transfers[1 + row] = (moe_transfer){cpu_offload->inputs + row * cpu_offload->width,
                                            moe_view_at(in, row, 0), in.width * sizeof(float)};
    step->backend->io->read_each(step->backend, transfers, 1 + in.rows);
}

// Runs the first jobs, as many as a round holds, and returns their number.
static size_t run_round(moe_cpu_offload *self, moe_step *step, moe_view parts,
                        const moe_expert_job *jobs, size_t count, float limit) {
    size_t width = parts.width, taken = 0, row = 0;
    moe_expert_job round[ROUND_SELECTED];
    moe_transfer transfers[ROUND_SELECTED];
    uint32_t rows[ROUND_SELECTED];
    for (; taken < count && row + jobs[taken].count <= ROUND_SELECTED; taken++) {
        round[taken] = (moe_expert_job){jobs[taken].weights, rows + row, jobs[taken].count};
        for (size_t i = 0; i < jobs[taken].count; i++, row++) {
            size_t from = jobs[taken].selected[i] / parts.heads;
            size_t place = jobs[taken].selected[i] % parts.heads;
            rows[row] = (uint32_t)row;
            memcpy(self->picked + row * width, self->inputs + from * self->width,
                   width * sizeof(float));
            transfers[row] = (moe_transfer){moe_view_at(parts, from, place),
                                            self->results + row * width, width * sizeof(float)};
        }
    }
    self->cuda_order->ops->experts(self->cuda_order, moe_view_of(self->results, row, width),
                                   moe_view_of(self->picked, row, width), round, taken, limit);
    if (self->cuda_order->ops->join(self->cuda_order, step->fault))
        step->backend->io->write_each(step->backend, transfers, row);
    return taken;
}

void moe_cpu_offload_run(moe_cpu_offload *cpu_offload, moe_step *step, moe_view parts,
                         const moe_expert_job *jobs, size_t count, float limit) {
    for (size_t done = 0; done < count;)
        done += run_round(cpu_offload, step, parts, jobs + done, count - done, limit);
}
