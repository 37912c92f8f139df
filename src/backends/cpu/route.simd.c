// Top-k routing.
#include <math.h>

#include "backends/cpu/host.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/softmax.h"
#include "base/numbers.h"
#include "ops/selection.h"
#include "ops/view.h"

enum { ROWS_PER_TASK = 8 };

// A key sorts by whether its group was kept, then by rank, then by lower index. No two are equal,
// so the choice is the same however it is made.
static const uint64_t KEPT = (uint64_t)1 << 63;
static const uint32_t INDEX_BITS = 0x7FFFFFFF;

static uint64_t key_of(float rank, size_t index) {
    return (uint64_t)moe_rank_key(rank) << 31 | (INDEX_BITS - index);
}

static uint32_t index_of(uint64_t key) {
    return INDEX_BITS - (key & INDEX_BITS);
}

// Overwrites the first `wanted` keys with the highest of all, in descending order.
static void keep_highest(uint64_t *keys, size_t count, size_t wanted) {
    for (size_t i = 1; i < count; i++) {
        uint64_t key = keys[i];
        if (i >= wanted && key < keys[wanted - 1])
            continue;
        size_t place = moe_min(i, wanted - 1);
        for (; place > 0 && keys[place - 1] < key; place--)
            keys[place] = keys[place - 1];
        keys[place] = key;
    }
}

// `scores` has room for a whole number of vectors.
static void score(float *scores, const float *logits, size_t experts, moe_scoring scoring) {
    size_t padded = moe_round_up(experts, MOE_LANES);
    memcpy(scores, logits, experts * sizeof(float));
    for (size_t i = experts; i < padded; i++)
        scores[i] = -INFINITY;
    if (scoring == MOE_SCORE_SIGMOID) {
        for (size_t i = 0; i < padded; i += MOE_REG_LANES)
            moe_reg_store(scores + i, moe_reg_sigmoid(moe_reg_load(scores + i)));
        return;
    }
    if (scoring == MOE_SCORE_SQRT_SOFTPLUS) {
        for (size_t i = 0; i < padded; i += MOE_REG_LANES)
            moe_reg_store(scores + i, moe_reg_softplus(moe_reg_load(scores + i)));
        for (size_t i = 0; i < experts; i++)
            scores[i] = sqrtf(scores[i]);
        return;
    }
    float sum = moe_vec_exp_sum(scores, padded, moe_vec_largest(scores, padded, -INFINITY));
    for (size_t i = 0; i < padded; i += MOE_REG_LANES)
        moe_reg_store(scores + i, moe_reg_load(scores + i) / sum);
}

static float rank_of(const moe_routing *routing, const float *scores, size_t expert) {
    return routing->bias ? scores[expert] + routing->bias[expert] : scores[expert];
}

static void keep_groups(uint64_t *keys, uint64_t *group_keys, const float *scores, size_t experts,
                        const moe_routing *routing) {
    size_t size = experts / routing->groups, best = moe_min(routing->group_best, size);
    for (size_t group = 0; group < routing->groups; group++) {
        uint64_t *members = group_keys + group;
        memcpy(members, keys + group * size, size * sizeof *keys);
        keep_highest(members, size, best);
        float sum = 0;
        for (size_t i = 0; i < best; i++)
            sum += rank_of(routing, scores, index_of(members[i]));
        group_keys[group] = key_of(sum, group);
    }
    keep_highest(group_keys, routing->groups, routing->groups_kept);
    for (size_t kept = 0; kept < routing->groups_kept; kept++)
        for (size_t i = 0; i < size; i++)
            keys[index_of(group_keys[kept]) * size + i] |= KEPT;
}

static void weigh(moe_selected_expert *selected, uint64_t *keys, const float *scores,
                  const moe_routing *routing) {
    for (size_t i = 0; i < routing->top_k; i++)
        keys[i] &= INDEX_BITS;
    keep_highest(keys, routing->top_k, routing->top_k);
    float sum = 0;
    for (size_t i = 0; i < routing->top_k; i++)
        sum += scores[index_of(keys[i])];
    float divisor = routing->normalize ? sum + 1e-20F : 1;
    for (size_t i = 0; i < routing->top_k; i++) {
        uint32_t expert = index_of(keys[i]);
        float weight = scores[expert] / divisor * routing->scale;
        selected[i] = (moe_selected_expert){
            expert, routing->expert_scales ? weight * routing->expert_scales[expert] : weight};
    }
}

// Leaves the keys of the row's experts at the start of `keys`.
static void choose(uint64_t *keys, const float *scores, size_t experts, const moe_routing *routing,
                   size_t row) {
    if (routing->given) {
        for (size_t i = 0; i < routing->top_k; i++)
            keys[i] = key_of(0, moe_min(routing->given[row * routing->top_k + i], experts - 1));
        return;
    }
    for (size_t expert = 0; expert < experts; expert++)
        keys[expert] = key_of(rank_of(routing, scores, expert), expert);
    if (routing->groups_kept < routing->groups)
        keep_groups(keys, keys + experts, scores, experts, routing);
    keep_highest(keys, experts, routing->top_k);
}

typedef struct {
    char *workspace;
    moe_selected_expert *selected;
    moe_view logits;
    const moe_routing *routing;
} router;

static void route_rows(void *context, size_t index, size_t thread) {
    const router *op = context;
    const moe_routing *routing = op->routing;
    size_t experts = op->logits.width, end = moe_min((index + 1) * ROWS_PER_TASK, op->logits.rows);
    uint64_t *keys = (uint64_t *)(op->workspace + thread * moe_cpu_route_bytes(experts));
    float *scores = (float *)(keys + 2 * experts); // after the keys of experts and of groups
    for (size_t row = index * ROWS_PER_TASK; row < end; row++) {
        score(scores, moe_view_at(op->logits, row, 0), experts, routing->scoring);
        choose(keys, scores, experts, routing, row);
        weigh(op->selected + row * routing->top_k, keys, scores, routing);
    }
}

void MOE_CPU_OP(route)(moe_backend *backend, moe_selected_expert *selected, moe_view logits,
                       const moe_routing *routing) {
    moe_cpu *cpu = moe_cpu_of(backend);
    size_t bytes = moe_pool_threads(cpu->pool) * moe_cpu_route_bytes(logits.width);
    if (moe_cpu_workspace_holds(cpu, bytes, "route"))
        moe_pool_run(cpu->pool, moe_ceil_div(logits.rows, ROWS_PER_TASK), route_rows,
                     &(router){cpu->workspace, selected, logits, routing});
}
