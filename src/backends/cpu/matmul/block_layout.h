// The encodings whose weights are small integers, in blocks of 32 with a scale.
#pragma once

#include "quant/matrix.h"

enum { MOE_BLOCK = 32 };

// What the kernels know of a block, once it is decoded into 8 words of 4 unsigned codes.
typedef struct {
    uint8_t zero;   // is taken from every code before the integer sum; 128 for wide codes
    uint8_t stride; // between the columns of one word's codes; see moe_code_column
    uint8_t parts;  // with a scale each: 1, or 2 of 16 codes
    bool offset;    // whether a weight is scale * code + offset, or scale * (code - zero)
} moe_block_form;

// name, bytes of 8 blocks, form. Where there is an offset, the zero and the parts serve only to
// keep the sums within what moe_dot allows.
#define MOE_BLOCK_LAYOUTS(X)          \
    X(Q4_0, 144, 8, 1, 1, false)      \
    X(Q4_1, 160, 0, 1, 1, true)       \
    X(Q5_0, 176, 16, 1, 1, false)     \
    X(Q5_1, 192, 16, 1, 1, true)      \
    X(Q8_0, 272, 128, 1, 1, false)    \
    X(Q2_K, 84, 0, 1, 2, true)        \
    X(Q3_K, 110, 4, 1, 2, false)      \
    X(Q4_K, 144, 0, 1, 1, true)       \
    X(Q5_K, 176, 16, 1, 1, true)      \
    X(Q6_K, 210, 32, 1, 2, false)     \
    X(IQ4_NL, 144, 128, 1, 1, false)  \
    X(IQ4_XS, 136, 128, 1, 1, false)  \
    X(MXFP4, 136, 12, 1, 1, false)    \
    X(AFFINE_2, 64, 0, 4, 1, true)    \
    X(AFFINE_3, 96, 0, 2, 1, true)    \
    X(AFFINE_4, 128, 0, 2, 1, true)   \
    X(AFFINE_5, 160, 16, 1, 1, true)  \
    X(AFFINE_6, 192, 32, 1, 2, true)  \
    X(AFFINE_8, 256, 128, 1, 1, true) \
    X(FP4_16, 128, 12, 2, 2, false)   \
    X(FP4_32, 128, 12, 2, 1, false)

#define MOE_LAYOUT_NAME(name, ...) MOE_LAYOUT_##name,
typedef enum { MOE_BLOCK_LAYOUTS(MOE_LAYOUT_NAME) MOE_UNCODED } moe_block_layout;

#define MOE_LAYOUT_ENTRY(name, bytes, ...) {bytes, {__VA_ARGS__}},
static const struct {
    uint16_t eight_blocks;
    moe_block_form form;
} MOE_LAYOUT[] = {MOE_BLOCK_LAYOUTS(MOE_LAYOUT_ENTRY){0, {0}}};

_Static_assert(MOE_LAYOUT_MXFP4 == MOE_MXFP4 - MOE_Q4_0, "GGUF's types keep their order");

static inline moe_block_layout moe_block_layout_of(const moe_matrix *matrix) {
    if (matrix->encoding >= MOE_Q4_0)
        return (moe_block_layout)(matrix->encoding - MOE_Q4_0);
    if (matrix->encoding == MOE_FP4)
        return matrix->group == 16 ? MOE_LAYOUT_FP4_16 : MOE_LAYOUT_FP4_32;
    if (matrix->encoding != MOE_AFFINE)
        return MOE_UNCODED;
    return matrix->bits == 8 ? MOE_LAYOUT_AFFINE_8
                             : (moe_block_layout)(MOE_LAYOUT_AFFINE_2 + matrix->bits - 2);
}

static inline bool moe_is_wide(moe_block_form form) {
    return form.zero == 128;
}

// The column, within its block, of one byte of one of the block's words. Codes stay in the order
// that is cheapest to decode, and the activations are arranged to match.
static inline size_t moe_code_column(moe_block_form form, size_t word, size_t byte) {
    size_t within = word & (form.stride - 1U);
    return (word - within) * 4 + within + byte * form.stride;
}
