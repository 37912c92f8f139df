// Tensor-core instructions that every GPU from compute capability 8.0 on has.
//
// A product is 16 rows of A by 8 rows of B, each 32 bytes long. Lane l holds the sums of A's rows
// l / 4 (sums 0 and 1) and l / 4 + 8 (sums 2 and 3) with B's rows 2 * (l % 4) and the next.
#pragma once

#include "backends/cuda/device.cuh"

namespace moe {

__device__ inline unsigned shared_address(const void *pointer) {
    return unsigned(__cvta_generic_to_shared(pointer));
}

__device__ inline void load_fragments(uint32_t (&to)[4], const void *lane_row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(lane_row))
                 : "memory");
}

// These three read 16 rows of 32 bytes from shared memory. A `stride` that is an odd multiple of
// 16 bytes avoids bank conflicts.
__device__ inline void load_a(uint32_t (&a)[4], const char *tile, unsigned stride) {
    unsigned lane = threadIdx.x % WARP;
    load_fragments(a, tile + lane % 16 * stride + lane / 16 * 16);
}

// Two Bs: b[0] and b[1] from the first 8 rows, b[2] and b[3] from the others.
__device__ inline void load_b(uint32_t (&b)[4], const char *tile, unsigned stride) {
    unsigned lane = threadIdx.x % WARP;
    load_fragments(b, tile + (lane % 8 + lane / 16 * 8) * stride + lane / 8 % 2 * 16);
}

// Two Bs whose rows are the tile's columns of half floats.
__device__ inline void load_b_transposed(uint32_t (&b)[4], const char *tile, unsigned stride) {
    unsigned lane = threadIdx.x % WARP;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                 : "r"(shared_address(tile + lane % 16 * stride + lane / 16 * 16))
                 : "memory");
}

#define MOE_FLOAT_MMA(name, type)                                                    \
    __device__ inline void name(float(&sums)[4], const uint32_t(&a)[4], uint32_t b0, \
                                uint32_t b1) {                                       \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "           \
            "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                  \
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])             \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));         \
    }
MOE_FLOAT_MMA(mma_f16, "f16")
MOE_FLOAT_MMA(mma_bf16, "bf16")
#undef MOE_FLOAT_MMA

// The int8 products start from the bits of 1.5 * 2^23. Read as a float, each sum is then that much
// too high, exactly, and needs no conversion.
constexpr int INTEGER_BIAS = 0x4B400000;

__device__ inline float unbiased(int dot) {
    return __int_as_float(dot) - __int_as_float(INTEGER_BIAS);
}

// scale * unbiased(dot). The product with the bias is exact for a scale of 22 bits, and is shared
// by all of a row's dots.
__device__ inline float scaled_dot(float scale, int dot) {
    return fmaf(__int_as_float(dot), scale, scale * -__int_as_float(INTEGER_BIAS));
}

__device__ inline void mma_int8(int (&dots)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%10,%10,%10};"
        : "=r"(dots[0]), "=r"(dots[1]), "=r"(dots[2]), "=r"(dots[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(INTEGER_BIAS));
}

// Over 16 bytes of each row.
__device__ inline void mma_int8_half(int (&dots)[4], uint32_t a0, uint32_t a1, uint32_t b) {
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 "
        "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%7,%7,%7,%7};"
        : "=r"(dots[0]), "=r"(dots[1]), "=r"(dots[2]), "=r"(dots[3])
        : "r"(a0), "r"(a1), "r"(b), "r"(INTEGER_BIAS));
}

// Waits until a barrier in shared memory has ended its phase of this number, counted from 0.
__device__ inline void await_phase(unsigned barrier, unsigned number) {
    for (uint32_t done = 0; !done;)
        asm volatile("{ .reg .pred done;\n"
#if __CUDA_ARCH__ >= 900
                     "mbarrier.try_wait.parity.shared.b64 done, [%1], %2;\n"
#else
                     "mbarrier.test_wait.parity.shared.b64 done, [%1], %2;\n"
                     "@!done nanosleep.u32 32;\n"
#endif
                     "selp.b32 %0, 1, 0, done; }"
                     : "=r"(done)
                     : "r"(barrier), "r"(number % 2)
                     : "memory");
}

template <typename Pair> __device__ uint32_t bits_of(Pair pair) {
    uint32_t bits;
    memcpy(&bits, &pair, sizeof bits);
    return bits;
}

// Starts to copy 16 bytes to shared memory, or zeros without `valid`.
__device__ inline void copy_async(void *to, const void *from, bool valid) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(valid ? 16 : 0)
                 : "memory");
}

template <unsigned BYTES> __device__ void copy_few_async(void *to, const void *from, bool valid) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "n"(BYTES), "r"(valid ? BYTES : 0)
                 : "memory");
}

__device__ inline void await_own_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// Those of the whole block.
__device__ inline void await_copies() {
    await_own_copies();
    __syncthreads();
}

} // namespace moe
