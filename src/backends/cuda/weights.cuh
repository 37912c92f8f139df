// Weights as kernels see them, in the bytes that their checkpoint stores.
#pragma once

#include "backends/cuda/quantize.cuh"

extern "C" {
#include "quant/block.h"
}

namespace moe {

static_assert(BLOCK == MOE_BLOCK, "weights and activations meet block by block");

// The decoders of weights_tuned.cuh and weights_codebooks.cuh. Any other matrix goes through its
// type's scalar decoder, which gives the same weights.
//
// name, type, bits or 0 for any, the function
#define MOE_TUNED_DECODERS(X)               \
    X(AFFINE_2, AFFINE, 2, affine_block<2>) \
    X(AFFINE_3, AFFINE, 3, affine_block<3>) \
    X(AFFINE_4, AFFINE, 4, affine_block<4>) \
    X(AFFINE_5, AFFINE, 5, affine_block<5>) \
    X(AFFINE_6, AFFINE, 6, affine_block<6>) \
    X(AFFINE_8, AFFINE, 8, affine_block<8>) \
    X(INT_4, INT, 4, int4_block)            \
    X(FP4, FP4, 0, fp4_block)               \
    X(Q4_0, Q4_0, 0, small_block<4, false>) \
    X(Q4_1, Q4_1, 0, small_block<4, true>)  \
    X(Q5_0, Q5_0, 0, small_block<5, false>) \
    X(Q5_1, Q5_1, 0, small_block<5, true>)  \
    X(Q8_0, Q8_0, 0, q8_0_block)            \
    X(Q2_K, Q2_K, 0, q2_k_block)            \
    X(Q3_K, Q3_K, 0, q3_k_block)            \
    X(Q4_K, Q4_K, 0, q45_k_block<4>)        \
    X(Q5_K, Q5_K, 0, q45_k_block<5>)        \
    X(Q6_K, Q6_K, 0, q6_k_block)            \
    X(IQ4_NL, IQ4_NL, 0, iq4_nl_block)      \
    X(IQ4_XS, IQ4_XS, 0, iq4_xs_block)      \
    X(MXFP4, MXFP4, 0, mxfp4_block)         \
    X(NVFP4, NVFP4, 0, nvfp4_block)         \
    X(Q1_0, Q1_0, 0, q1_0_block)            \
    X(Q2_0, Q2_0, 0, q2_0_block)            \
    X(IQ1_S, IQ1_S, 0, iq1_s_block)         \
    X(IQ1_M, IQ1_M, 0, iq1_m_block)         \
    X(IQ2_XXS, IQ2_XXS, 0, iq2_xxs_block)   \
    X(IQ2_XS, IQ2_XS, 0, iq2_xs_block)      \
    X(IQ2_S, IQ2_S, 0, iq2_s_block)         \
    X(IQ3_XXS, IQ3_XXS, 0, iq3_xxs_block)   \
    X(IQ3_S, IQ3_S, 0, iq3_s_block)

#define MOE_DECODER_NAME(name, ...) name,
enum class decoder_kind : uint8_t { SCALAR, AFFINE_4_BF16, MOE_TUNED_DECODERS(MOE_DECODER_NAME) };
#undef MOE_DECODER_NAME

struct weights : moe_weight_view {
    const uint8_t *divisor;
    uint32_t tile_rows, tile_phase;
    moe_code_form form;
    decoder_kind decoder;
    uint8_t group_shift;
    bool quantized; // decode_blocks serves it; float_weight serves the others
    bool has_biases, has_factor, has_divisor, column_major;

    __device__ const uint8_t *row(unsigned index) const {
        return codes + size_t(index) * row_bytes;
    }
    // As moe_plane_stride, if quantized.
    __host__ __device__ unsigned stride(unsigned plane) const {
        if (plane == MOE_CODES)
            return row_bytes;
        bool by_group = plane == MOE_SCALES ? !column_major : plane == MOE_OFFSETS && has_biases;
        return by_group ? groups * scale_bytes : 0;
    }
    // Whether a tile of rows has its own part of a plane, or a single number, to copy.
    __device__ bool tiles(unsigned plane) const {
        return !stored_rows || stride(plane);
    }
    __device__ void shift(int64_t bytes) {
        codes += bytes;
        scales += scales ? bytes : 0;
        offsets += offsets ? bytes : 0;
        divisor += divisor ? bytes : 0;
    }
};

// Tuned decoders find a scale with a shift, and only FP4's applies a factor.
inline decoder_kind decoder_of(const moe_matrix &matrix) {
    bool even_groups = matrix.group >= matrix.cols || !(matrix.group & (matrix.group - 1));
    if (!even_groups || matrix.has_divisor || (matrix.has_factor && matrix.encoding != MOE_FP4))
        return decoder_kind::SCALAR;
    if (matrix.encoding == MOE_INT && matrix.group % BLOCK)
        return decoder_kind::SCALAR;
    if (matrix.encoding == MOE_AFFINE && matrix.bits == 4 && matrix.scale_type == MOE_BF16)
        return decoder_kind::AFFINE_4_BF16;
#define MOE_CHOOSE(name, type, width, ...)                                 \
    if (matrix.encoding == MOE_##type && (!width || matrix.bits == width)) \
        return decoder_kind::name;
    MOE_TUNED_DECODERS(MOE_CHOOSE)
#undef MOE_CHOOSE
    return decoder_kind::SCALAR;
}

inline weights weights_of(const moe_matrix &matrix) {
    weights w = {};
    static_cast<moe_weight_view &>(w) = moe_weight_view_of(&matrix);
    w.quantized = moe_has_integer_codes(matrix.encoding);
    w.form = moe_code_form_of(&matrix);
    w.decoder = decoder_of(matrix);
    w.has_factor = matrix.has_factor;
    w.has_divisor = matrix.has_divisor;
    if (matrix.has_divisor)
        w.divisor = static_cast<const uint8_t *>(matrix.plane[MOE_DIVISOR]);
    w.column_major = moe_is_column_major(matrix.encoding);
    w.has_biases = moe_plane_stride(&matrix, MOE_OFFSETS);
    if (!moe_plane_bytes(&matrix, MOE_OFFSETS))
        w.offsets = nullptr;
    if (moe_block_values(matrix.encoding)) {
        w.scales = nullptr;
        return w;
    }
    w.group = moe_min(matrix.group, moe_round_up(matrix.cols, BLOCK * 4));
    while (1U << w.group_shift < w.group)
        w.group_shift++;
    w.tile_rows = moe_min(moe_max(matrix.tile_rows, 1), UINT32_MAX);
    w.tile_phase = matrix.tile_phase;
    return w;
}

#ifdef MOE_WEIGHTS_IN_SHARED_MEMORY
extern __shared__ __align__(16) uint8_t shared_memory[];

// The planes' addresses are then offsets into it.
__device__ inline const uint8_t *address_of(const void *in_plane) {
    return shared_memory + uint32_t(reinterpret_cast<size_t>(in_plane));
}

template <typename T> __device__ T load(const void *from) {
    return *reinterpret_cast<const T *>(address_of(from));
}
#else
__device__ inline const uint8_t *address_of(const void *in_plane) {
    return static_cast<const uint8_t *>(in_plane);
}

template <typename T> __device__ T load(const void *from) {
    return __ldg(static_cast<const T *>(from));
}
#endif

// These read the low bits of a word.
__device__ inline float from_f16(uint32_t bits) {
    return __half2float(__ushort_as_half(uint16_t(bits)));
}

__device__ inline float from_e4m3(uint32_t bits) {
    float value = __int_as_float(int(bits << 24) >> 4 & 0x87F00000) * 0x1p120F;
    return fabsf(value) == 480 ? NAN : value;
}

__device__ inline float from_e8m0(uint32_t bits) {
    return __uint_as_float(max((bits & 0xFF) << 23, 1U << 22));
}

// From an even address.
__device__ inline uint32_t word_at(const uint8_t *from) {
    return load<uint16_t>(from) | uint32_t(load<uint16_t>(from + 2)) << 16;
}

__device__ inline float half_at(const uint8_t *from) {
    return from_f16(load<uint16_t>(from));
}

// One load and no branch for every type, so that the loads of many scales are in flight together.
// Without NARROW, the types of one byte are left out.
template <bool NARROW = true>
__device__ float scale_at(const weights &w, const uint8_t *plane, size_t index) {
    uintptr_t address = reinterpret_cast<uintptr_t>(plane) + index * w.scale_bytes;
    uint32_t bits = load<uint32_t>(reinterpret_cast<void *>(address & ~uintptr_t(3))) >>
                    unsigned(address) % 4 * 8;
    float scale = __uint_as_float(w.scale_type == MOE_BF16 ? bits << 16 : bits);
    float half = from_f16(bits), e4m3 = from_e4m3(bits), e8m0 = from_e8m0(bits);
    scale = w.scale_type == MOE_F16 ? half : scale;
    scale = NARROW && w.scale_type == MOE_E4M3 ? e4m3 : scale;
    return NARROW && w.scale_type == MOE_E8M0 ? e8m0 : scale;
}

__device__ inline float fp8_scale(const weights &w, unsigned row, unsigned col) {
    return scale_at(w, w.scales,
                    size_t((w.tile_phase + row) / w.tile_rows) * w.groups + col / w.group);
}

__device__ inline float factor_of(const weights &w) {
    float factor = w.has_factor ? load<float>(w.offsets) : 1;
    return w.has_divisor ? factor / load<float>(w.divisor) : factor;
}

__device__ inline float float_weight(const weights &w, unsigned row, unsigned col) {
    const uint8_t *numbers = w.row(row);
    if (w.encoding == MOE_FP8)
        return fp8_scale(w, row, col) * from_e4m3(load<uint8_t>(numbers + col));
    return moe_float_at(w.encoding, address_of(numbers), col) * factor_of(w);
}

// Loads from an address that is a multiple of ALIGNMENT bytes.
template <unsigned ALIGNMENT, unsigned WORDS>
__device__ void load_words(uint32_t (&words)[WORDS], const uint8_t *from) {
    if constexpr (ALIGNMENT >= 4) {
        using chunk = std::conditional_t<ALIGNMENT == 16, uint4,
                                         std::conditional_t<ALIGNMENT == 8, uint2, uint32_t>>;
#pragma unroll
        for (unsigned i = 0; i < WORDS; i += ALIGNMENT / 4) {
            auto loaded = load<chunk>(from + 4 * i);
            memcpy(words + i, &loaded, ALIGNMENT);
        }
    } else if constexpr (WORDS == 8) {
        // The cache's time goes by the number of loads, so these are twice as wide.
        unsigned skew = reinterpret_cast<uintptr_t>(from) % 8;
        uint32_t aligned[WORDS + 2];
#pragma unroll
        for (unsigned i = 0; i <= WORDS; i += 2) {
            auto two = load<uint2>(from - skew + 4 * (i < WORDS || skew ? i : 0));
            memcpy(aligned + i, &two, sizeof two);
        }
#pragma unroll
        for (unsigned i = 0; i <= WORDS; i++)
            aligned[i] = skew < 4 ? aligned[i] : aligned[i + 1];
#pragma unroll
        for (unsigned i = 0; i < WORDS; i++)
            words[i] = __funnelshift_r(aligned[i], aligned[i + 1], 8 * skew);
    } else {
        unsigned skew = reinterpret_cast<uintptr_t>(from) % 4;
        uint32_t aligned[WORDS + 1];
#pragma unroll
        for (unsigned i = 0; i <= WORDS; i++)
            aligned[i] = load<uint32_t>(from - skew + 4 * (i < WORDS || skew ? i : 0));
#pragma unroll
        for (unsigned i = 0; i < WORDS; i++)
            words[i] = __funnelshift_r(aligned[i], aligned[i + 1], 8 * skew);
    }
}

} // namespace moe
