// Float and FP8 weights on bfloat16 tensor cores.
//
// Every number is split into the sum of two bfloat16s, which keeps 16 bits of it: enough for
// routers. The warps of a block take turns along the columns, and their sums are added in order,
// so the shape of a tile has no effect on the bits.
#include <cuda_bf16.h>

#include "backends/cuda/mma.cuh"
#include "backends/cuda/product.cuh"

namespace moe {
namespace {

constexpr unsigned WARPS = THREADS / WARP, LEAST_OUTPUTS = 4;
constexpr unsigned RUN = 8; // consecutive numbers that a lane loads
constexpr moe_quant_type ANY =
    MOE_QUANT_TYPES; // loaded one by one, whatever their type and alignment

struct split_run {
    uint32_t high[RUN / 2], low[RUN / 2];
};

__device__ split_run split(const float (&numbers)[RUN]) {
    split_run run;
#pragma unroll
    for (unsigned i = 0; i < RUN / 2; i++) {
        float a = numbers[2 * i], b = numbers[2 * i + 1];
        uint32_t high = run.high[i] = bits_of(__floats2bfloat162_rn(a, b));
        run.low[i] = bits_of(__floats2bfloat162_rn(a - __uint_as_float(high << 16),
                                                   b - __uint_as_float(high & 0xFFFF0000)));
    }
    return run;
}

// Zeros unless `valid`; the address must be readable all the same.
template <unsigned WORDS>
__device__ void load_run(uint32_t (&words)[WORDS], const void *from, bool valid) {
    load_words<(WORDS < 4 ? 8 : 16)>(words, static_cast<const uint8_t *>(from));
#pragma unroll
    for (uint32_t &word : words)
        word = valid ? word : 0;
}

__device__ split_run float_run(const void *row, unsigned col, unsigned cols) {
    uint32_t words[RUN];
    float numbers[RUN];
    load_run(words, static_cast<const float *>(row) + min(col, cols - RUN), col < cols);
    memcpy(numbers, words, sizeof words);
    return split(numbers);
}

__device__ float e4m3_at(uint32_t word, unsigned byte) {
#if __CUDA_ARCH__ >= 890
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(uint16_t(word >> byte / 2 * 16)));
    return from_f16(halves >> byte % 2 * 16);
#else
    return from_e4m3(word >> byte * 8);
#endif
}

template <typename Number> __device__ split_run run_of(Number number) {
    float numbers[RUN];
#pragma unroll
    for (unsigned i = 0; i < RUN; i++)
        numbers[i] = number(i);
    return split(numbers);
}

template <moe_quant_type TYPE>
__device__ split_run weight_run(const weights &w, unsigned row, unsigned col) {
    unsigned safe = min(col, w.cols - RUN);
    if constexpr (TYPE == ANY) {
        return run_of(
            [&](unsigned i) { return col + i < w.cols ? float_weight(w, row, col + i) : 0; });
    } else if constexpr (TYPE == MOE_F32) {
        return float_run(w.row(row), col, w.cols);
    } else if constexpr (TYPE == MOE_FP8) {
        uint32_t words[RUN / 4];
        load_run(words, w.row(row) + safe, col < w.cols);
        float scale = fp8_scale(w, row, safe);
        return run_of([&](unsigned i) { return scale * e4m3_at(words[i / 4], i % 4); });
    } else {
        split_run run = {};
        load_run(run.high, w.row(row) + 2 * safe, col < w.cols);
        if constexpr (TYPE == MOE_F16)
            return run_of([&](unsigned i) { return from_f16(run.high[i / 2] >> i % 2 * 16); });
        return run;
    }
}

template <moe_quant_type TYPE>
__device__ split_run input_run(const float *row, unsigned col, unsigned cols) {
    if constexpr (TYPE == ANY) {
        return run_of([&](unsigned i) { return col + i < cols ? row[col + i] : 0; });
    } else {
        const float *from = row + min(col, cols - RUN);
        part parts[] = {load_whole(from), load_whole(from + PART)};
        return run_of([&](unsigned i) { return col < cols ? parts[i / PART].x[i % PART] : 0; });
    }
}

// A lane's run stands in for the columns that the instruction gives it, in weights and tokens
// alike.
__device__ void multiply(float (&sums)[4], const uint32_t (&upper)[4], const uint32_t (&lower)[4],
                         const uint32_t (&x)[4]) {
#pragma unroll
    for (unsigned i = 0; i < 4; i += 2)
        mma_bf16(sums, {upper[i], lower[i], upper[i + 1], lower[i + 1]}, x[i], x[i + 1]);
}

template <moe_quant_type TYPE, unsigned M, unsigned N>
__device__ void accumulate(float (&sums)[M][N][4], const batch &b, const tile &t) {
    constexpr unsigned UNROLL = M * N == 1 && TYPE != ANY ? 8 : 1;
    unsigned line = threadIdx.x % WARP / 4, cols = t.w.cols;
    const float *inputs[N];
#pragma unroll
    for (unsigned n = 0; n < N; n++)
        inputs[n] = b.input(t.token(n * 8 + line));
#pragma unroll UNROLL
    for (unsigned first = threadIdx.x / WARP * 4 * RUN; first < cols; first += WARPS * 4 * RUN) {
        unsigned col = first + threadIdx.x % 4 * RUN;
        split_run x[N];
#pragma unroll
        for (unsigned n = 0; n < N; n++)
            x[n] = input_run<TYPE>(inputs[n], col, cols);
#pragma unroll
        for (unsigned m = 0; m < M; m++) {
            split_run upper = weight_run<TYPE>(t.w, t.row(m * 16 + line), col);
            split_run lower = weight_run<TYPE>(t.w, t.row(m * 16 + 8 + line), col);
#pragma unroll
            for (unsigned n = 0; n < N; n++) {
                multiply(sums[m][n], upper.high, lower.high, x[n].high);
                multiply(sums[m][n], upper.high, lower.high, x[n].low);
                if (TYPE == ANY ? t.w.encoding != MOE_BF16 || t.w.has_factor || t.w.has_divisor
                                : TYPE != MOE_BF16)
                    multiply(sums[m][n], upper.low, lower.low, x[n].high);
            }
        }
    }
}

__device__ bool loads_in_runs(const batch &b, const weights &w) {
    size_t misaligned = reinterpret_cast<uintptr_t>(b.in.data) % 16 +
                        (b.in.row_stride | b.in.head_stride) % 4 + (w.cols | w.group) % RUN;
    return !misaligned && !w.has_factor && !w.has_divisor;
}

template <unsigned M, unsigned N>
__device__ void run_tile(const batch &b, const tile &t, bool real) {
    __shared__ float parts[WARPS][N * 8][16 + 4];
    if (real)
        await_earlier_as_fence();
    float sums[M][N][4] = {};
    switch (loads_in_runs(b, t.w) ? moe_quant_type(t.w.encoding) : ANY) {
    case MOE_F32:
        accumulate<MOE_F32>(sums, b, t);
        break;
    case MOE_F16:
        accumulate<MOE_F16>(sums, b, t);
        break;
    case MOE_BF16:
        accumulate<MOE_BF16>(sums, b, t);
        break;
    case MOE_FP8:
        accumulate<MOE_FP8>(sums, b, t);
        break;
    default:
        accumulate<ANY>(sums, b, t);
    }
#pragma unroll
    for (unsigned m = 0; m < M; m++) {
        if (m)
            __syncthreads();
#pragma unroll
        for (unsigned i = 0; i < N * 4; i++)
            parts[threadIdx.x / WARP][i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2]
                 [threadIdx.x % WARP / 4 + i % 4 / 2 * 8] = sums[m][i / 4][i % 4];
        __syncthreads();
        unsigned line = threadIdx.x % 16, output = m * 16 + line;
        for (unsigned token = threadIdx.x / 16; token < t.tokens && output < t.outputs;
             token += THREADS / 16) {
            float sum = 0;
#pragma unroll
            for (const auto &part : parts)
                sum += part[token][line];
            if (float *to = t.output(b, token) + output; real)
                *to = sum;
        }
    }
}

// A tile is M * 16 outputs by N * 8 tokens.
template <unsigned M, unsigned N>
__global__ void __launch_bounds__(THREADS, 1) float_kernel(const __grid_constant__ batch b) {
    __shared__ tile t;
    find_tile(t, b, blockIdx.x);
    if (M * N == 1)
        prefetch<THREADS>(t.w.row(t.row(0)), t.outputs * t.w.row_bytes);
    with_warm_up(M * N == 1 && b.warms_up, [&](bool real) { run_tile<M, N>(b, t, real); });
}

template <unsigned M, unsigned N> product_kernel shaped() {
    return {float_kernel<M, N>, {M * 16, N * 8}, 0};
}

} // namespace

product_kernel float_product(const gpu &g, product_work work, bool few_tokens) {
    product_kernel kernel = few_tokens ? shaped<1, 1>() : shaped<4, 4>();
    // A router has too few rows to fill the GPU with whole tiles.
    size_t rows = work.outputs * ceil_div(work.tokens, kernel.tile.tokens);
    if (few_tokens)
        kernel.tile.outputs =
            min(kernel.tile.outputs, max(blocks_for(rows, g.multiprocessors), LEAST_OUTPUTS));
    return kernel;
}

} // namespace moe
