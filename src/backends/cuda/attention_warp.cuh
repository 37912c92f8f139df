// The online softmax of a warp's 16 queries within one segment. A lane has a share of two of them.
#pragma once

#include "backends/cuda/attention.cuh"

namespace moe {

template <unsigned COLUMNS> struct warp_attention {
    float sums[COLUMNS / 8][4] = {}, totals[4] = {};
    float tops[2] = {NO_TOP, NO_TOP};

    __device__ softmax segment(unsigned r) const {
        return {tops[r], totals[2 * r]};
    }

    // Takes a step's masked scores.
    __device__ void weigh_keys(step_weights &weights, const step_scores &scores) {
        float highest[] = {highest_score(scores, 0), highest_score(scores, 1)};
        if (__any_sync(ALL_LANES, outgrows(highest[0], tops[0]) || outgrows(highest[1], tops[1])))
#pragma unroll
            for (unsigned r = 0; r < 2; r++) {
                float top = next_top(tops[r], lane_max<4>(highest[r]));
                float shrink = power_of_two(tops[r] - top);
                tops[r] = top;
                totals[2 * r] *= shrink;
#pragma unroll
                for (unsigned i = 0; i < COLUMNS / 4; i++)
                    sums[i / 2][2 * r + i % 2] *= shrink;
            }
        weigh(weights, scores, 0, tops[0]);
        weigh(weights, scores, 1, tops[1]);
    }

    __device__ void add_values(const step_weights &weights, const char *values) {
#pragma unroll
        for (unsigned k = 0; k < STEP / 16; k++) {
#pragma unroll
            for (unsigned n = 0; n < COLUMNS / 8; n += 2) {
                uint32_t b[4];
                load_b_transposed(b, values + k * 16 * row_bytes(COLUMNS) + n * 16,
                                  row_bytes(COLUMNS));
                mma_f16(sums[n], weights[k], b[0], b[1]);
                mma_f16(sums[n + 1], weights[k], b[2], b[3]);
            }
            add_weights(totals, weights[k]);
        }
    }
};

} // namespace moe
