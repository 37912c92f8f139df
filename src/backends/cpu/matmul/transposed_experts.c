// Experts whose matrices are stored [input, output]. Few files have them, so they take a plain way:
// one expert at a time, through `matmul_heads`.
#include <string.h>

#include "backends/cpu/activation.h"
#include "backends/cpu/matmul/batch.h"
#include "backends/cpu/matmul/matmul.h"
#include "ops/view.h"

static void project(moe_cpu *cpu, moe_view out, moe_view in, const moe_matrix *weights,
                    moe_bias bias) {
    static moe_bias_kernel *const add_bias[] = MOE_ISA_TABLE(moe_add_stored_bias);
    moe_cpu_matmul_heads(&cpu->base, out, in, &(moe_head_weights){weights, 0, weights->rows, true});
    for (size_t t = 0; bias.data && t < out.rows; t++)
        add_bias[cpu->isa](moe_view_at(out, t, 0), bias, 0, out.width);
}

static void run_places(moe_cpu *cpu, moe_view out, moe_view in, const moe_expert *expert,
                       const uint32_t *places, size_t count, moe_activation activation) {
    static moe_pair_gate_kernel *const gate_pairs[] = MOE_ISA_TABLE(moe_gate_pairs);
    size_t size = expert->down.rows, threads = moe_pool_threads(cpu->pool);
    char *room = moe_product_batch_scratch(cpu, threads);
    size_t bytes = count * (in.width + 3 * size) * sizeof(float);
    if (!moe_cpu_workspace_holds(cpu, (size_t)(room - (char *)cpu->workspace) + bytes, "experts"))
        return;
    moe_view x = moe_view_of((float *)room, count, in.width);
    moe_view pairs = moe_view_of(x.data + count * x.width, count, 2 * size);
    moe_view hidden = moe_view_of(pairs.data + count * pairs.width, count, size);

    for (size_t t = 0; t < count; t++)
        memcpy(moe_view_at(x, t, 0), moe_view_at(in, places[t] / out.heads, 0),
               x.width * sizeof(float));
    project(cpu, pairs, x, &expert->up, expert->up_bias);
    for (size_t t = 0; t < count; t++)
        gate_pairs[cpu->isa](moe_view_at(hidden, t, 0), moe_view_at(pairs, t, 0), size, activation);
    project(cpu, x, hidden, &expert->down, expert->down_bias);
    for (size_t t = 0; t < count; t++)
        memcpy(moe_view_at(out, places[t] / out.heads, places[t] % out.heads), moe_view_at(x, t, 0),
               x.width * sizeof(float));
}

void moe_cpu_transposed_experts(moe_backend *backend, moe_view out, moe_view in,
                                const moe_expert_job *jobs, size_t count,
                                moe_activation activation) {
    for (const moe_expert_job *job = jobs; job < jobs + count; job++)
        for (size_t first = 0; first < job->count; first += MOE_TOKEN_GROUP)
            run_places(moe_cpu_of(backend), out, in, &job->weights, job->selected + first,
                       moe_min(job->count - first, MOE_TOKEN_GROUP), activation);
}
