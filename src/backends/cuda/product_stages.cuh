// How a tile's decoded weights and quantized tokens lie in shared memory, and how a warp multiplies
// them: it takes 64 rows, and 8 tokens out of each group of 32.
#pragma once

#include "backends/cuda/mma.cuh"
#include "backends/cuda/product.cuh"
#include "backends/cuda/weights_tuned.cuh"

namespace moe {

constexpr unsigned TILE_OUTPUTS = 128, GROUP = 32, GROUPS = 4, TILE_TOKENS = GROUPS * GROUP;
constexpr unsigned DEPTH = 4; // blocks of each row and token in a stage

// A lane's sums belong to lines 8 apart. Rows are dealt to lines so that those are neighbours.
__device__ inline unsigned line_of(unsigned output) {
    return output / 32 * 32 + output % 4 * 8 + output % 32 / 4;
}

// One block of each row, and the scales of that block of each token.
struct alignas(16) slab {
    uint4 weights[2][TILE_OUTPUTS]; // by half of the block, and by line
    // For lines r and r + 8: the scale and the offset; or if halved, both scales, then both
    // offsets.
    float4 weight_scales[2][TILE_OUTPUTS / 2];
    float2 input_scales[TILE_TOKENS];   // the scale, and the sum of the block or of its first half
    float second_sums[TILE_TOKENS + 8]; // padded, so that neighbouring slabs use other banks

    __device__ void store(unsigned line, moe_code_form form, const weight_block &w) {
        weights[0][line] = {w.codes[0], w.codes[1], w.codes[2], w.codes[3]};
        weights[1][line] = {w.codes[4], w.codes[5], w.codes[6], w.codes[7]};
        auto scales = [&](unsigned which) -> float2 & {
            return reinterpret_cast<float2 *>(
                &weight_scales[which][line / 16 * 8 + line % 8])[line / 8 % 2];
        };
        scales(0) = {w.scale[0], form.halved ? w.scale[1] : w.offset[0]};
        if (form.halved && form.offset)
            scales(1) = {w.offset[0], w.offset[1]};
    }
};

struct alignas(DEPTH *BLOCK) stage {
    char inputs[TILE_TOKENS * DEPTH * BLOCK];
    slab slabs[DEPTH];
    unsigned tile_number, depths;
    bool ends_tile, ends_work;
};

// Where 16 bytes of a token lie in `inputs`. They are swizzled, so that ldmatrix meets no
// conflicts.
__device__ inline unsigned piece_at(unsigned token, unsigned piece) {
    return token * DEPTH * BLOCK + (piece ^ token % 8) * 16;
}

// [16 lines][group of tokens][as in mma.cuh]
using warp_sums = float[4][GROUPS][4];

struct lane_share {
    unsigned thread = thread_index(), lane = thread % WARP;
    unsigned first_line = thread / WARP % 2 * 64, first_token = thread / WARP / 2 * 8;
    unsigned row_pair = first_line / 2 + lane / 4, token = first_token + lane % 4 * 2;
};

// Groups [FIRST, END) with the bits of block_term, in three instructions for each sum, or two
// without offsets. Those, and not the tensor cores, set the speed.
template <bool HALVED, bool OFFSET, unsigned FIRST, unsigned END>
__device__ void multiply(warp_sums &sums, const stage &from, unsigned depths) {
    const lane_share own;
    unsigned inputs =
        piece_at(own.lane / 16 * GROUP + own.first_token + own.lane % 8, own.lane / 8 % 2);
    const slab *s = from.slabs;
#pragma unroll 1
    for (unsigned byte = 0; byte < depths * BLOCK; byte += BLOCK, s++) {
        uint32_t b[GROUPS / 2][4]; // a group past the last is loaded, but not used
        float4 x[GROUPS];
#pragma unroll
        for (unsigned n = FIRST; n < END; n++) {
            if (n % 2 == 0)
                load_fragments(b[n / 2], from.inputs + (inputs ^ byte) + piece_at(n * GROUP, 0));
            x[n] = *reinterpret_cast<const float4 *>(s->input_scales + n * GROUP + own.token);
        }
#pragma unroll
        for (unsigned m = 0; m < 4; m++) {
            if (m >= 2) // or the compiler would load so far ahead that it ran out of registers
                __syncwarp();
            uint32_t a[4];
            load_fragments(a, &s->weights[own.lane / 16][own.first_line + m * 16 + own.lane % 16]);
            const float4 w = s->weight_scales[0][own.row_pair + m * 8];
#pragma unroll
            for (unsigned n = FIRST; n < END; n++) {
                const uint32_t *codes = b[n / 2] + n % 2 * 2;
                int dots[4], second_dots[4];
                if constexpr (HALVED) {
                    mma_int8_half(dots, a[0], a[1], codes[0]);
                    mma_int8_half(second_dots, a[2], a[3], codes[1]);
                } else {
                    mma_int8(dots, a, codes[0], codes[1]);
                }
#pragma unroll
                for (unsigned i = 0; i < 4; i++) {
                    float other = i / 2 ? w.w : w.y, input_sum = i % 2 ? x[n].w : x[n].y;
                    float term = scaled_dot(i / 2 ? w.z : w.x, dots[i]);
                    if constexpr (HALVED)
                        term = fmaf(other, unbiased(second_dots[i]), term);
                    else if constexpr (OFFSET)
                        term = fmaf(other, input_sum, term);
                    if constexpr (HALVED && OFFSET) {
                        const float4 offsets = s->weight_scales[1][own.row_pair + m * 8];
                        term = fmaf(i / 2 ? offsets.z : offsets.x, input_sum, term);
                        term = fmaf(i / 2 ? offsets.w : offsets.y,
                                    s->second_sums[n * GROUP + own.token + i % 2], term);
                    }
                    sums[m][n][i] = fmaf(term, i % 2 ? x[n].z : x[n].x, sums[m][n][i]);
                }
            }
        }
    }
}

template <bool HALVED, bool OFFSET, unsigned COUNT = GROUPS>
__device__ void multiply_groups(warp_sums &sums, const stage &s, unsigned depths, unsigned groups) {
    // Halved weights leave registers for only two groups at a time.
    constexpr unsigned FIRST = HALVED && COUNT > 2 ? 2 : 0;
    if (groups >= COUNT) {
        multiply<HALVED, OFFSET, FIRST, COUNT>(sums, s, depths);
        if constexpr (FIRST > 0)
            multiply<HALVED, OFFSET, 0, FIRST>(sums, s, depths);
    } else if constexpr (COUNT > 1) {
        multiply_groups<HALVED, OFFSET, COUNT - 1>(sums, s, depths, groups);
    }
}

// `outputs` has each token's first output, or NULL.
__device__ inline void store_sums(float *const *outputs, unsigned count, const warp_sums &sums) {
    const lane_share own;
#pragma unroll
    for (unsigned j = 0; j < 2 * GROUPS; j++) {
        float *row = outputs[j / 2 * GROUP + own.token + j % 2];
#pragma unroll
        for (unsigned m = 0; row && m < 4; m += 2) {
            unsigned output = own.first_line + m * 16 + own.lane / 4 * PART;
            const float *upper = sums[m][j / 2] + j % 2, *lower = sums[m + 1][j / 2] + j % 2;
            const part numbers = {{upper[0], upper[2], lower[0], lower[2]}};
            if (output + PART <= count && reinterpret_cast<uintptr_t>(row) % sizeof(part) == 0)
                store_whole(row + output, numbers);
            else
#pragma unroll
                for (unsigned i = 0; i < PART; i++)
                    if (output + i < count)
                        row[output + i] = numbers.x[i];
        }
    }
}

} // namespace moe
