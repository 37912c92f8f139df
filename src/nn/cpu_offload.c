#include "nn/cpu_offload.h"

#include <stdlib.h>
#include <string.h>

#include "experts/offload_policy.h"

enum { ROUND_SELECTED = 16, ALIGNMENT = 64 };

_Static_assert((int)ROUND_SELECTED >= MOE_OFFLOADED_TOKENS, "a round holds any job");

struct moe_cpu_offload {
    moe_backend *cpu;
    size_t width;
    float *inputs;             // [MOE_OFFLOADED_ROWS, width]
    float *gathered, *results; // [ROUND_SELECTED, width]: a row for each selection
    _Alignas(ALIGNMENT) char workspace[];
};

static moe_limits round_limits(const moe_limits *limits) {
    return (moe_limits){.rows = ROUND_SELECTED,
                        .top_k = 1,
                        .expert_input = limits->expert_input,
                        .expert_intermediate_size = limits->expert_intermediate_size};
}

static size_t bytes_before_rows(const moe_backend *cpu, const moe_limits *limits) {
    moe_limits round = round_limits(limits);
    return moe_round_up(sizeof(moe_cpu_offload) + cpu->ops->workspace_bytes(cpu, &round),
                        ALIGNMENT);
}

size_t moe_cpu_offload_bytes(const moe_backend *cpu, const moe_limits *limits) {
    size_t floats = (MOE_OFFLOADED_ROWS + 2 * ROUND_SELECTED) * limits->expert_input;
    return bytes_before_rows(cpu, limits) + moe_round_up(floats * sizeof(float), ALIGNMENT);
}

moe_cpu_offload *moe_cpu_offload_create(moe_backend *cpu, const moe_limits *limits,
                                        moe_error *error) {
    moe_cpu_offload *self = aligned_alloc(ALIGNMENT, moe_cpu_offload_bytes(cpu, limits));
    if (!self) {
        moe_fail_memory(error);
        return NULL;
    }
    self->cpu = cpu;
    self->width = limits->expert_input;
    self->inputs = (float *)((char *)self + bytes_before_rows(cpu, limits));
    self->gathered = self->inputs + MOE_OFFLOADED_ROWS * self->width;
    self->results = self->gathered + ROUND_SELECTED * self->width;
    moe_limits round = round_limits(limits);
    cpu->ops->use_workspace(cpu, &round, self->workspace);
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
                        const moe_expert_job *jobs, size_t count, moe_activation activation) {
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
            memcpy(self->gathered + row * width, self->inputs + from * self->width,
                   width * sizeof(float));
            transfers[row] = (moe_transfer){moe_view_at(parts, from, place),
                                            self->results + row * width, width * sizeof(float)};
        }
    }
    self->cpu->ops->experts(self->cpu, moe_view_of(self->results, row, width),
                            moe_view_of(self->gathered, row, width), round, taken, activation);
    if (self->cpu->ops->join(self->cpu, step->error))
        step->backend->io->write_each(step->backend, transfers, row);
    return taken;
}

void moe_cpu_offload_run(moe_cpu_offload *cpu_offload, moe_step *step, moe_view parts,
                         const moe_expert_job *jobs, size_t count, moe_activation activation) {
    for (size_t done = 0; done < count;)
        done += run_round(cpu_offload, step, parts, jobs + done, count - done, activation);
}
