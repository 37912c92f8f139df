// Top-k routing: a block chooses one row's experts.
#pragma once

#include "backends/cuda/device.cuh"

namespace moe {

// Ranks are compared as unsigned keys. These two are below the key of any number.
enum : uint32_t { LEFT_OUT, NOT_A_NUMBER };

__device__ inline uint32_t key_of(float rank) {
    uint32_t bits = __float_as_uint(rank + 0.0F); // -0 ties with 0
    return isnan(rank) ? NOT_A_NUMBER : bits >> 31 ? ~bits : bits | 1U << 31;
}

__device__ inline float rank_of(uint32_t key) {
    return __uint_as_float(key >> 31 ? key & ~(1U << 31) : ~key);
}

// A key and its index in one number, so that ties go to the lower index.
__device__ inline uint64_t entry_of(uint32_t key, unsigned index) {
    return uint64_t(key) << 32 | ~index;
}

__device__ inline unsigned index_of(uint64_t entry) {
    return ~uint32_t(entry);
}

template <unsigned COUNT> struct router {
    const moe_routing &routing;
    unsigned experts;
    uint64_t *contenders;
    float *scores;
    uint32_t *keys, *group_keys, *winners;

    // Each thread keeps to the scores and keys at its own index modulo COUNT.
    __device__ void score(const float *logits) const {
        float top = -INFINITY, sum = 0;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < experts; i += COUNT) {
            keys[i] = __float_as_uint(routing.bias ? routing.bias[i] : 0);
            top = fmaxf(top, scores[i] = logits[i]);
        }
        bool softmax = routing.scoring == MOE_SCORE_SOFTMAX;
        top = softmax ? block_max<COUNT>(top) : 0;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < experts; i += COUNT)
            sum += scores[i] = softmax                                ? expf(scores[i] - top)
                               : routing.scoring == MOE_SCORE_SIGMOID ? sigmoid(scores[i])
                                                                      : sqrtf(softplus(scores[i]));
        sum = softmax ? block_sum<COUNT>(sum) : 1;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < experts; i += COUNT)
            keys[i] = key_of((scores[i] /= sum) + __uint_as_float(keys[i]));
    }

    __device__ void leave_out_groups() const {
        unsigned groups = routing.groups, size = experts / groups;
        __syncthreads();
#pragma unroll 1
        for (unsigned group = threadIdx.x; group < groups; group += COUNT) {
            uint32_t best = NOT_A_NUMBER, second = NOT_A_NUMBER;
            for (unsigned i = group * size; i < (group + 1) * size; i++) {
                second = max(second, min(best, keys[i]));
                best = max(best, keys[i]);
            }
            bool both = routing.group_best > 1 && size > 1;
            group_keys[group] = both ? key_of(rank_of(best) + rank_of(second)) : best;
        }
        __syncthreads();
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < experts; i += COUNT) {
            unsigned own = i / size, ahead = 0;
#pragma unroll 1
            for (unsigned group = 0; own < groups && group < groups; group++)
                ahead += entry_of(group_keys[group], group) > entry_of(group_keys[own], own);
            if (own >= groups || ahead >= routing.groups_kept)
                keys[i] = LEFT_OUT;
        }
    }

    // No winner lies below this: if each of several stretches gives its best key, at least `top_k`
    // reach it. Few others do, so little is left to rank.
    __device__ uint32_t floor() const {
        unsigned top_k = routing.top_k, lane = threadIdx.x % WARP, ahead = 0;
        uint32_t best = LEFT_OUT;
#pragma unroll 8
        for (unsigned i = lane; i < experts; i += WARP)
            best = max(best, keys[i]);
#pragma unroll
        for (unsigned other = 0; other < WARP; other++)
            ahead += __shfl_sync(ALL_LANES, best, other) > best;
        uint32_t least = __reduce_min_sync(ALL_LANES, ahead < top_k ? best : UINT32_MAX);
        return top_k <= WARP ? least : LEFT_OUT;
    }

    // One warp puts the best experts in `winners`, in ascending order.
    __device__ void choose() const {
        uint32_t least = floor();
        unsigned count = 0, won = 0, lane = threadIdx.x, below = (1U << lane) - 1;
#pragma unroll 4
        for (unsigned i = lane; i - lane < experts; i += WARP) {
            bool contends = i < experts && keys[i] >= least;
            unsigned all = __ballot_sync(ALL_LANES, contends);
            if (contends)
                contenders[count + __popc(all & below)] = entry_of(keys[i], i);
            count += __popc(all);
        }
        __syncwarp();
#pragma unroll 1
        for (unsigned i = lane; i - lane < count; i += WARP) {
            uint64_t own = contenders[min(i, count - 1)];
            unsigned ahead = 0;
#pragma unroll 4
            for (unsigned other = 0; other < count; other++)
                ahead += contenders[other] > own;
            bool wins = i < count && ahead < routing.top_k;
            unsigned all = __ballot_sync(ALL_LANES, wins);
            if (wins)
                winners[won + __popc(all & below)] = index_of(own);
            won += __popc(all);
        }
        __syncwarp();
    }

    // As `choose`, for the experts that the row was given.
    __device__ void sort_given() const {
        unsigned count = routing.top_k;
        const uint32_t *given = routing.given + size_t(blockIdx.x) * count;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < count; i += WARP) {
            unsigned before = 0;
#pragma unroll 1
            for (unsigned other = 0; other < count; other++)
                before += given[other] < given[i] || (given[other] == given[i] && other < i);
            winners[before] = min(given[i], experts - 1);
        }
        __syncwarp();
    }

    __device__ void weigh(moe_selected_expert *selected) const {
        unsigned count = routing.top_k;
        float sum = 0;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < count; i += WARP)
            sum += scores[winners[i]];
        float divisor = routing.normalize ? lane_sum(sum) + 1e-20F : 1;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < count; i += WARP) {
            float own = routing.expert_scales ? routing.expert_scales[winners[i]] : 1;
            moe_selected_expert made = {winners[i],
                                        scores[winners[i]] / divisor * routing.scale * own};
            if (selected)
                selected[i] = made;
        }
    }
};

// Without `selected`, it stores nothing.
template <unsigned COUNT>
__device__ void route_row(moe_selected_expert *selected, const float *logits, unsigned experts,
                          const moe_routing &routing) {
    extern __shared__ uint64_t contenders[];
    auto *scores = reinterpret_cast<float *>(contenders + experts);
    auto *keys = reinterpret_cast<uint32_t *>(scores + experts);
    router<COUNT> row = {routing,
                         experts,
                         contenders,
                         scores,
                         keys,
                         keys + experts,
                         keys + experts + routing.groups};
    row.score(logits);
    if (routing.groups_kept < routing.groups)
        row.leave_out_groups();
    __syncthreads();
    if (threadIdx.x >= WARP)
        return;
    if (routing.given)
        row.sort_given();
    else
        row.choose();
    row.weigh(selected);
}

} // namespace moe
