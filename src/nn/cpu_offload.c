#include "nn/cpu_offload.h"

#include <stdlib.h>
#include <string.h>

#include "experts/offload_policy.h"

enum { ROUND_PICKS = 16, ALIGNMENT = 64 };

_Static_assert((int)ROUND_PICKS >= MOE_DIVIDED_TOKENS, "a round holds any job");

struct moe_stand_in {
    moe_backend *mirror;
    size_t width;
    float *inputs;           // [MOE_DIVIDED_ROWS, width]
    float *picked, *results; // [ROUND_PICKS, width]: a row for each pick
    _Alignas(ALIGNMENT) char workspace[];
};

static moe_limits round_limits(const moe_limits *limits) {
    return (moe_limits){.rows = ROUND_PICKS,
                        .picks = 1,
                        .expert_input = limits->expert_input,
                        .expert_inner = limits->expert_inner};
}

static size_t bytes_before_rows(const moe_backend *mirror, const moe_limits *limits) {
    moe_limits round = round_limits(limits);
    return moe_round_up(sizeof(moe_stand_in) + mirror->ops->workspace_bytes(mirror, &round),
                        ALIGNMENT);
}

size_t moe_stand_in_bytes(const moe_backend *mirror, const moe_limits *limits) {
    size_t floats = (MOE_DIVIDED_ROWS + 2 * ROUND_PICKS) * limits->expert_input;
    return bytes_before_rows(mirror, limits) + moe_round_up(floats * sizeof(float), ALIGNMENT);
}

moe_stand_in *moe_stand_in_create(moe_backend *mirror, const moe_limits *limits, moe_fault *fault) {
    moe_stand_in *self = aligned_alloc(ALIGNMENT, moe_stand_in_bytes(mirror, limits));
    if (!self) {
        moe_fail_memory(fault);
        return NULL;
    }
    self->mirror = mirror;
    self->width = limits->expert_input;
    self->inputs = (float *)((char *)self + bytes_before_rows(mirror, limits));
    self->picked = self->inputs + MOE_DIVIDED_ROWS * self->width;
    self->results = self->picked + ROUND_PICKS * self->width;
    moe_limits round = round_limits(limits);
    mirror->ops->use_workspace(mirror, &round, self->workspace);
    return self;
}

void moe_stand_in_destroy(moe_stand_in *stand_in) {
    free(stand_in);
}

void moe_stand_in_fetch(moe_stand_in *stand_in, moe_step *step, moe_view in, moe_transfer other) {
    moe_transfer transfers[1 + MOE_DIVIDED_ROWS] = {other};
    for (size_t row = 0; row < in.rows; row++)
        transfers[1 + row] = (moe_transfer){stand_in->inputs + row * stand_in->width,
                                            moe_view_at(in, row, 0), in.width * sizeof(float)};
    step->backend->link->read_each(step->backend, transfers, 1 + in.rows);
}

// Runs the first jobs, as many as a round holds, and returns their number.
static size_t run_round(moe_stand_in *self, moe_step *step, moe_view parts,
                        const moe_expert_job *jobs, size_t count, float limit) {
    size_t width = parts.width, taken = 0, row = 0;
    moe_expert_job round[ROUND_PICKS];
    moe_transfer transfers[ROUND_PICKS];
    uint32_t rows[ROUND_PICKS];
    for (; taken < count && row + jobs[taken].count <= ROUND_PICKS; taken++) {
        round[taken] = (moe_expert_job){jobs[taken].weights, rows + row, jobs[taken].count};
        for (size_t i = 0; i < jobs[taken].count; i++, row++) {
            size_t from = jobs[taken].picks[i] / parts.heads;
            size_t place = jobs[taken].picks[i] % parts.heads;
            rows[row] = (uint32_t)row;
            memcpy(self->picked + row * width, self->inputs + from * self->width,
                   width * sizeof(float));
            transfers[row] = (moe_transfer){moe_view_at(parts, from, place),
                                            self->results + row * width, width * sizeof(float)};
        }
    }
    self->mirror->ops->experts(self->mirror, moe_view_of(self->results, row, width),
                               moe_view_of(self->picked, row, width), round, taken, limit);
    if (self->mirror->ops->join(self->mirror, step->fault))
        step->backend->link->write_each(step->backend, transfers, row);
    return taken;
}

void moe_stand_in_run(moe_stand_in *stand_in, moe_step *step, moe_view parts,
                      const moe_expert_job *jobs, size_t count, float limit) {
    for (size_t done = 0; done < count;)
        done += run_round(stand_in, step, parts, jobs + done, count - done, limit);
}
