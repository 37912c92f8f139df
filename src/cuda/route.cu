// Choosing a row's experts, and summing what they give.
#include "cuda/device.cuh"
#include "cuda/ops.cuh"

namespace moe {
namespace {

// Ranks are compared as unsigned keys. These three are below the key of any number.
enum : uint32_t { TAKEN, LEFT_OUT, NOT_A_NUMBER };

__device__ uint32_t key_of(float rank) {
    uint32_t bits = __float_as_uint(rank + 0.0F); // -0 ties with 0
    return isnan(rank) ? NOT_A_NUMBER : bits >> 31 ? ~bits : bits | 1U << 31;
}

__device__ float rank_of(uint32_t key) {
    return __uint_as_float(key >> 31 ? key & ~(1U << 31) : ~key);
}

// Marks the `wanted` highest keys as TAKEN; ties go to the lower index. A lane touches only the
// keys at its own index modulo WARP.
__device__ void take_best(uint32_t *keys, unsigned count, unsigned wanted) {
    for (unsigned round = 0; round < wanted; round++) {
        uint32_t best = TAKEN;
        unsigned where = UINT_MAX;
#pragma unroll 4
        for (unsigned i = threadIdx.x; i < count; i += WARP) {
            where = keys[i] > best ? i : where;
            best = max(keys[i], best);
        }
        bool leads = best == __reduce_max_sync(ALL_LANES, best);
        if (__reduce_min_sync(ALL_LANES, leads ? where : UINT_MAX) == where && where < count)
            keys[where] = TAKEN;
    }
}

__device__ void score(float *scores, const float *logits, unsigned experts, moe_scoring scoring) {
    float top = -INFINITY, sum = 0;
#pragma unroll 8
    for (unsigned i = threadIdx.x; i < experts; i += WARP) {
        scores[i] = __ldg(logits + i);
        top = fmaxf(top, scores[i]);
    }
    top = lane_max(top);
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < experts; i += WARP) {
        scores[i] = scoring == MOE_SCORE_SIGMOID         ? sigmoid(scores[i])
                    : scoring == MOE_SCORE_SQRT_SOFTPLUS ? sqrtf(softplus(scores[i]))
                                                         : expf(scores[i] - top);
        sum += scores[i];
    }
    sum = lane_sum(sum);
    if (scoring == MOE_SCORE_SOFTMAX)
#pragma unroll 4
        for (unsigned i = threadIdx.x; i < experts; i += WARP)
            scores[i] /= sum;
}

__device__ void leave_out_groups(uint32_t *keys, uint32_t *group_keys, unsigned experts,
                                 const moe_routing &routing) {
    unsigned groups = routing.groups, size = experts / groups;
    __syncwarp();
    for (unsigned group = threadIdx.x; group < groups; group += WARP) {
        uint32_t best = NOT_A_NUMBER, second = NOT_A_NUMBER;
        for (unsigned i = group * size; i < (group + 1) * size; i++) {
            second = max(second, min(best, keys[i]));
            best = max(best, keys[i]);
        }
        bool both = routing.group_best > 1 && size > 1;
        group_keys[group] = both ? key_of(rank_of(best) + rank_of(second)) : best;
    }
    take_best(group_keys, groups, routing.groups_kept);
    __syncwarp();
    for (unsigned i = threadIdx.x; i < experts; i += WARP)
        if (i / size >= groups || group_keys[i / size] != TAKEN)
            keys[i] = LEFT_OUT;
}

// One warp for each row.
__global__ void __launch_bounds__(WARP)
    route_kernel(moe_pick *picks, moe_view logits, moe_routing routing) {
    extern __shared__ float scores[];
    unsigned experts = logits.width, lane = threadIdx.x;
    auto *keys = reinterpret_cast<uint32_t *>(scores + experts);
    score(scores, at(logits, blockIdx.x), experts, routing.scoring);
#pragma unroll 8
    for (unsigned i = lane; i < experts; i += WARP)
        keys[i] = key_of(scores[i] + (routing.bias ? __ldg(routing.bias + i) : 0));
    if (routing.groups_kept < routing.groups)
        leave_out_groups(keys, keys + experts, experts, routing);
    take_best(keys, experts, routing.picks);

    float sum = 0;
    for (unsigned i = lane; i < experts; i += WARP)
        sum += keys[i] == TAKEN ? scores[i] : 0;
    float divisor = routing.normalize ? lane_sum(sum) + 1e-20F : 1;
    picks += blockIdx.x * routing.picks;
    for (unsigned i = lane; i - lane < experts; i += WARP) {
        bool taken = i < experts && keys[i] == TAKEN;
        unsigned takers = __ballot_sync(ALL_LANES, taken);
        if (taken)
            picks[__popc(takers & ((1U << lane) - 1))] = {i, scores[i] / divisor * routing.scale};
        picks += __popc(takers);
    }
}

__global__ void __launch_bounds__(THREADS)
    combine_kernel(moe_view out, moe_view parts, const moe_pick *picks) {
    unsigned row = blockIdx.x, i = blockIdx.y * THREADS + threadIdx.x, places = parts.heads;
    if (i >= out.width)
        return;
    float sum = 0;
#pragma unroll 8
    for (unsigned place = 0; place < places; place++)
        sum = fmaf(picks[row * places + place].weight, at(parts, row, place)[i], sum);
    at(out, row)[i] = sum;
}

} // namespace

void load_routing(gpu &g) {
    load_kernels(g, route_kernel, combine_kernel);
}

void route(moe_backend *backend, moe_pick *picks, moe_view logits, const moe_routing *routing) {
    gpu &g = enter(backend);
    size_t shared_bytes = (2 * logits.width + routing->groups) * sizeof(float);
    if (fits(g, shared_bytes, g.shared_limit, "bytes of shared memory to route among the experts"))
        launch(g, route_kernel, {unsigned(logits.rows), WARP, shared_bytes}, picks, logits,
               *routing);
}

void combine(moe_backend *backend, moe_view out, moe_view parts, const moe_pick *picks) {
    launch(enter(backend), combine_kernel, {{unsigned(out.rows), blocks_for(out.width, THREADS)}},
           out, parts, picks);
}

} // namespace moe
