// A quantization block, decoded: what the scalar decoders return, and what they are written with.
// C and CUDA both compile them. They work on four codes at a time, in the bytes of a word.
#pragma once

#include "base/minifloat.h"
#include "quant/matrix.h"

#ifdef __CUDACC__
#define MOE_DECODER static __device__ __forceinline__
#define MOE_DECODER_TABLE static constexpr __device__
#define MOE_DECODER_FOR(i, count) _Pragma("unroll") for (unsigned i = 0; i < (count); i++)
#else
#define MOE_DECODER static inline
#define MOE_DECODER_TABLE static const
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares i
#define MOE_DECODER_FOR(i, count) _Pragma("GCC unroll 8") for (unsigned i = 0; i < (count); i++)
#endif

enum { MOE_BLOCK = 32, MOE_BLOCK_WORDS = MOE_BLOCK / 4 };

// 32 consecutive weights of a row, to be read as the type's moe_code_form says.
typedef struct {
    uint32_t codes[MOE_BLOCK_WORDS]; // a byte each, the first in the lowest
    float scale[2], offset[2];       // of each half
} moe_quant_block;

// A moe_matrix with its strides worked out, in the small form that a GPU's kernel is passed.
typedef struct {
    const uint8_t *codes, *scales, *offsets;
    uint32_t cols, row_bytes;
    uint32_t group, groups; // columns to a scale, and scales to a row
    uint32_t stored_rows, first_row;
    uint8_t encoding, bits, scale_type, scale_bytes;
} moe_weight_view;

moe_weight_view moe_weight_view_of(const moe_matrix *matrix);

// Block `index` of a row, by the scalar decoder of a type with integer codes. The factor is left
// out.
moe_quant_block moe_block_of(const moe_weight_view *view, unsigned row, unsigned index);

#define MOE_BYTES(byte) ((uint32_t)(byte)*0x01010101U)

// A little-endian number. A GPU needs the address to be even, as it is in a block of even size.
MOE_DECODER uint32_t moe_u16_at(const uint8_t *from) {
#ifdef __CUDACC__
    return *reinterpret_cast<const uint16_t *>(from);
#else
    return from[0] | (uint32_t)from[1] << 8;
#endif
}

MOE_DECODER uint32_t moe_u32_at(const uint8_t *from) {
    return moe_u16_at(from) | moe_u16_at(from + 2) << 16;
}

MOE_DECODER float moe_f16_at(const uint8_t *from) {
    return moe_from_f16((uint16_t)moe_u16_at(from));
}

// Number `index` of an array of one of the plain float types.
MOE_DECODER float moe_float_at(unsigned type, const uint8_t *numbers, size_t index) {
    switch (type) {
    case MOE_F32:
        return moe_float_of_bits(moe_u32_at(numbers + 4 * index));
    case MOE_F16:
        return moe_f16_at(numbers + 2 * index);
    case MOE_BF16:
        return moe_from_bf16((uint16_t)moe_u16_at(numbers + 2 * index));
    case MOE_E4M3:
        return moe_from_e4m3(numbers[index]);
    case MOE_E8M0:
        return moe_from_e8m0(numbers[index]);
    }
    return NAN;
}

// With all its codes 0.
MOE_DECODER moe_quant_block moe_block_with(float scale, float offset) {
    moe_quant_block block = {{0}, {scale, scale}, {offset, offset}};
    return block;
}

// The lowest four `bits`-wide numbers of `field`, a byte each.
MOE_DECODER uint32_t moe_spread_codes(uint32_t field, unsigned bits) {
    uint32_t pair = (1U << 2 * bits) - 1, ones = ((1U << bits) - 1) * 0x00010001;
    field = (field & pair) | (field << (16 - 2 * bits) & pair << 16);
    return (field & ones) | (field << (8 - bits) & ones << 8);
}

// The entries of a table that the lowest four nibbles name, a byte each.
MOE_DECODER uint32_t moe_look_up_nibbles(const uint8_t table[16], uint32_t nibbles) {
#ifdef __CUDACC__
    uint32_t words[4] = {};
    MOE_DECODER_FOR(i, 16)
        words[i / 4] |= uint32_t(table[i]) << i % 4 * 8;
    return __byte_perm(__byte_perm(words[0], words[1], nibbles & 0x7777),
                       __byte_perm(words[2], words[3], nibbles & 0x7777),
                       0x3210 | (nibbles >> 1 & 0x4444));
#else
    uint32_t bytes = 0;
    MOE_DECODER_FOR(i, 4)
        bytes |= (uint32_t)table[nibbles >> 4 * i & 15] << 8 * i;
    return bytes;
#endif
}

// The same for four bytes, each below 16.
MOE_DECODER uint32_t moe_look_up_bytes(const uint8_t table[16], uint32_t bytes) {
    bytes |= bytes >> 4;
    return moe_look_up_nibbles(table, (bytes & 0xFF) | (bytes >> 8 & 0xFF00));
}

// Twice the value of E2M1, plus 12; and the levels of IQ4, plus 128.
MOE_DECODER_TABLE uint8_t MOE_E2M1_CODES[16] = {12, 13, 14, 15, 16, 18, 20, 24,
                                                12, 11, 10, 9,  8,  6,  4,  0};
MOE_DECODER_TABLE uint8_t MOE_IQ4_CODES[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                               129, 141, 153, 166, 181, 197, 217, 241};
