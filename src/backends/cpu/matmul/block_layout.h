// Block layouts: the types with integer codes, as the CPU's kernels tell them apart.
#pragma once

#include "quant/block.h"
#include "quant/traits.h"

// The layouts with a vector decoder in decode.simd.c. Any other matrix is MOE_LAYOUT_SCALAR, whose
// registers are filled lane by lane by its scalar decoder, for the same bits more slowly; only
// column-major types have a quicker way there, in decode_columns.simd.c.
//
// name, type; for a planar type, its bits and whether it is halved; the stride of moe_block_form;
// the call of its decoder, less "moe_decode_"
#define MOE_VECTOR_LAYOUTS(X)                                                     \
    X(Q4_0, Q4_0, 0, false, 1, nibble_blocks(d, false, false, NULL))              \
    X(Q4_1, Q4_1, 0, false, 1, nibble_blocks(d, true, false, NULL))               \
    X(Q5_0, Q5_0, 0, false, 1, nibble_blocks(d, false, true, NULL))               \
    X(Q5_1, Q5_1, 0, false, 1, nibble_blocks(d, true, true, NULL))                \
    X(Q8_0, Q8_0, 0, false, 1, q8_0(d))                                           \
    X(Q2_K, Q2_K, 0, false, 1, q2_k(d))                                           \
    X(Q3_K, Q3_K, 0, false, 1, q3_k(d))                                           \
    X(Q4_K, Q4_K, 0, false, 1, q4_k(d, false))                                    \
    X(Q5_K, Q5_K, 0, false, 1, q4_k(d, true))                                     \
    X(Q6_K, Q6_K, 0, false, 1, q6_k(d))                                           \
    X(IQ4_NL, IQ4_NL, 0, false, 1, nibble_blocks(d, false, false, MOE_IQ4_CODES)) \
    X(IQ4_XS, IQ4_XS, 0, false, 1, iq4_xs(d))                                     \
    X(MXFP4, MXFP4, 0, false, 1, mxfp4(d))                                        \
    X(IQ1_S, IQ1_S, 0, false, 2, iq1_s(d))                                        \
    X(IQ1_M, IQ1_M, 0, false, 2, iq1_m(d))                                        \
    X(IQ2_XXS, IQ2_XXS, 0, false, 2, iq2_xxs(d))                                  \
    X(IQ2_XS, IQ2_XS, 0, false, 2, iq2_xs(d))                                     \
    X(IQ2_S, IQ2_S, 0, false, 2, iq2_s(d))                                        \
    X(IQ3_XXS, IQ3_XXS, 0, false, 2, iq3_xxs(d))                                  \
    X(IQ3_S, IQ3_S, 0, false, 2, iq3_s(d))                                        \
    X(Q1_0, Q1_0, 0, false, 4, few_bits(d, 1))                                    \
    X(Q2_0, Q2_0, 0, false, 4, few_bits(d, 2))                                    \
    X(NVFP4, NVFP4, 0, false, 1, nvfp4(d))                                        \
    X(AFFINE_2, AFFINE, 2, false, 4, planar(d, reader, rows->first, col))         \
    X(AFFINE_3, AFFINE, 3, false, 2, planar(d, reader, rows->first, col))         \
    X(AFFINE_4, AFFINE, 4, false, 2, planar(d, reader, rows->first, col))         \
    X(AFFINE_5, AFFINE, 5, false, 1, planar(d, reader, rows->first, col))         \
    X(AFFINE_6, AFFINE, 6, false, 1, planar(d, reader, rows->first, col))         \
    X(AFFINE_8, AFFINE, 8, false, 1, planar(d, reader, rows->first, col))         \
    X(FP4_16, FP4, 4, true, 2, planar(d, reader, rows->first, col))               \
    X(FP4_32, FP4, 4, false, 2, planar(d, reader, rows->first, col))              \
    X(INT_4, INT, 4, false, 2, planar(d, reader, rows->first, col))               \
    X(INT_8, INT, 8, false, 1, planar(d, reader, rows->first, col))               \
    X(INT_ZP_4, INT_ZP, 4, false, 2, planar(d, reader, rows->first, col))         \
    X(I8, I8, 8, false, 1, planar(d, reader, rows->first, col))

#define MOE_LAYOUT_NAME(name, ...) MOE_LAYOUT_##name,
typedef enum {
    MOE_VECTOR_LAYOUTS(MOE_LAYOUT_NAME) // MOE_LAYOUT_Q4_0 and so on
    MOE_LAYOUT_SCALAR,
    MOE_LAYOUT_FLOATS,
} moe_block_layout;

#define MOE_LAYOUT_ENTRY(name, type, bits, halved, stride, call) {MOE_##type, bits, halved, stride},
static const struct {
    moe_quant_type type;
    uint8_t bits;
    bool halved;
    uint8_t stride;
} MOE_VECTOR_LAYOUT[] = {MOE_VECTOR_LAYOUTS(MOE_LAYOUT_ENTRY)};

// A moe_code_form, and how a block lies in 8 words of 4 codes.
typedef struct {
    moe_code_form codes;
    uint8_t stride; // between the columns of one word's codes; see moe_code_column
    // 1, or 2 of 16 codes where each half has a scale, or its sums would overflow 16 bits. 0 for a
    // matrix of floats.
    uint8_t parts;
} moe_block_form;

// For functions that a kernel of one layout needs folded into constants.
#define MOE_FOLDED static inline __attribute__((always_inline))

MOE_FOLDED moe_block_form moe_block_form_for(moe_code_form codes, uint8_t stride) {
    bool halves = codes.halved || (codes.zero > 16 && codes.zero != MOE_WIDE_ZERO);
    return (moe_block_form){codes, stride, halves ? 2 : 1};
}

// These three are for vector layouts.
MOE_FOLDED moe_block_form moe_layout_form(moe_block_layout layout) {
    return moe_block_form_for(moe_code_form_for(MOE_VECTOR_LAYOUT[layout].type,
                                                MOE_VECTOR_LAYOUT[layout].bits,
                                                MOE_VECTOR_LAYOUT[layout].halved),
                              MOE_VECTOR_LAYOUT[layout].stride);
}

MOE_FOLDED size_t moe_layout_bits(moe_block_layout layout) {
    return MOE_VECTOR_LAYOUT[layout].bits;
}

// The bytes of 8 blocks in the plane of codes.
MOE_FOLDED size_t moe_superblock_bytes(moe_block_layout layout) {
    const moe_quant_traits *traits = &MOE_TRAITS[MOE_VECTOR_LAYOUT[layout].type];
    return traits->values ? (size_t)8 * MOE_BLOCK * traits->bytes / traits->values
                          : MOE_BLOCK * moe_layout_bits(layout);
}

moe_block_layout moe_block_layout_of(const moe_matrix *matrix);

moe_block_form moe_block_form_of(const moe_matrix *matrix);

static inline bool moe_is_wide(moe_block_form form) {
    return form.codes.zero == MOE_WIDE_ZERO;
}

// What a block's integer sum takes from every code. With an offset, only wide codes lose any.
static inline uint8_t moe_summed_zero(moe_block_form form) {
    return form.codes.offset && !form.codes.is_signed ? 0 : form.codes.zero;
}

// The column, within its block, of one byte of one of the block's words. Codes stay in the order
// that is cheapest to decode, and the activations are arranged to match.
static inline size_t moe_code_column(moe_block_form form, size_t word, size_t byte) {
    size_t within = word & (form.stride - 1U);
    return (word - within) * 4 + within + byte * form.stride;
}
