// Quantization types: every way in which a checkpoint stores weights, a row for each.
//
// A type with integer codes also has a scalar decoder, moe_block_of_NAME, and needs nothing else to
// run on every back end. See "Adding a weight type" in docs/architecture.md.
//
// Ids count up from 0 through all three lists. Packed folders keep a hash of them, so a type's id
// never changes.
#pragma once

enum { MOE_NOT_IN_GGUF = -1 };

// Floats. FP8 is E4M3 times a plane of scales: block FP8, mxfp8, or one for a row or for all.
//
// name, id, label, GGUF id; bytes, or 0 with a plane of scales
#define MOE_FLOAT_TYPES(X)                    \
    X(F32, 0, "F32", 0, 4)                    \
    X(F16, 1, "F16", 1, 2)                    \
    X(BF16, 2, "BF16", 30, 2)                 \
    X(E4M3, 3, "F8_E4M3", 43, 1)              \
    X(E8M0, 4, "F8_E8M0", MOE_NOT_IN_GGUF, 1) \
    X(FP8, 7, "FP8", MOE_NOT_IN_GGUF, 0)

typedef enum { MOE_NO_OFFSETS, MOE_BIASES, MOE_ZERO_POINTS } moe_offsets_kind;

// Integer codes in one plane and their scales in another, with the width of a code and the size of
// a group left to each matrix. Decoders are in planar_blocks.h.
//
// name, id, label; the code of a weight of 0, or 0 where a weight is scale * code + offset; what
// the plane of offsets holds; whether the planes are column-major
#define MOE_PLANAR_TYPES(X)                             \
    X(AFFINE, 5, "affine", 0, MOE_BIASES, false)        \
    X(FP4, 6, "FP4", 12, MOE_NO_OFFSETS, false)         \
    X(INT, 33, "INT", 0, MOE_NO_OFFSETS, false)         \
    X(INT_ZP, 34, "INT_ZP", 0, MOE_ZERO_POINTS, false)  \
    X(I8, 35, "I8", 128, MOE_NO_OFFSETS, false)         \
    X(GPTQ, 36, "GPTQ", 0, MOE_ZERO_POINTS, true)       \
    X(GPTQ_V2, 37, "GPTQ_V2", 0, MOE_ZERO_POINTS, true) \
    X(AWQ, 38, "AWQ", 0, MOE_ZERO_POINTS, true)

// GGUF's blocks, which hold their own scales. Decoders are in gguf_blocks.h and
// codebook_blocks.h.
//
// name, id, GGUF id; values and bytes of a stored block; then its moe_code_form: zero, halved,
// offset, is_signed
#define MOE_GGUF_TYPES(X)                                \
    X(Q4_0, 8, 2, 32, 18, 8, false, false, false)        \
    X(Q4_1, 9, 3, 32, 20, 0, false, true, false)         \
    X(Q5_0, 10, 6, 32, 22, 16, false, false, false)      \
    X(Q5_1, 11, 7, 32, 24, 16, false, true, false)       \
    X(Q8_0, 12, 8, 32, 34, 128, false, false, true)      \
    X(Q2_K, 13, 10, 256, 84, 0, true, true, false)       \
    X(Q3_K, 14, 11, 256, 110, 4, true, false, false)     \
    X(Q4_K, 15, 12, 256, 144, 0, false, true, false)     \
    X(Q5_K, 16, 13, 256, 176, 16, false, true, false)    \
    X(Q6_K, 17, 14, 256, 210, 32, true, false, false)    \
    X(IQ4_NL, 18, 20, 32, 18, 128, false, false, true)   \
    X(IQ4_XS, 19, 23, 256, 136, 128, false, false, true) \
    X(MXFP4, 20, 39, 32, 17, 12, false, false, true)     \
    X(TQ1_0, 21, 34, 256, 54, 1, false, false, false)    \
    X(TQ2_0, 22, 35, 256, 66, 1, false, false, false)    \
    X(IQ1_S, 23, 19, 256, 50, 9, false, false, false)    \
    X(IQ1_M, 24, 29, 256, 56, 9, true, false, false)     \
    X(IQ2_XXS, 25, 16, 256, 66, 128, false, false, true) \
    X(IQ2_XS, 26, 17, 256, 74, 128, true, false, true)   \
    X(IQ2_S, 27, 22, 256, 82, 128, true, false, true)    \
    X(IQ3_XXS, 28, 18, 256, 98, 128, false, false, true) \
    X(IQ3_S, 29, 21, 256, 110, 16, false, false, false)  \
    X(Q1_0, 30, 41, 128, 18, 1, false, false, false)     \
    X(Q2_0, 31, 42, 64, 18, 1, false, false, false)      \
    X(NVFP4, 32, 40, 64, 36, 12, true, false, true)

#define MOE_ALL_TYPES(X) MOE_FLOAT_TYPES(X) MOE_PLANAR_TYPES(X) MOE_GGUF_TYPES(X)

#define MOE_TYPE_ID(name, id, ...) MOE_##name = (id),
#define MOE_TYPE_COUNT(...) +1 // NOLINT(bugprone-macro-parentheses): a term of a sum
typedef enum {
    MOE_ALL_TYPES(MOE_TYPE_ID) // MOE_F32 and so on
    MOE_QUANT_TYPES = MOE_ALL_TYPES(MOE_TYPE_COUNT),
} moe_quant_type;
