// One machine register of 32-bit words, with the C operators. The integer kernels give each lane a
// row of weights to itself, so one text serves every instruction set.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "backends/cpu/simd/vec.h"

// Without the optimizer to thin them out, or with a check on every access, the specialized copies
// of these kernels would take minutes to compile.
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define MOE_SANITIZED
#endif
#endif
#if !defined(__OPTIMIZE__) || defined(MOE_SANITIZED) || defined(__SANITIZE_ADDRESS__) || \
    defined(__SANITIZE_THREAD__)
#undef MOE_INLINE
#undef MOE_UNROLL
#define MOE_INLINE static inline
#define MOE_UNROLL
#endif

// Before a short loop that is not worth the code that unrolling it would make.
#define MOE_KEEP_ROLLED _Pragma("GCC unroll 1")

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares i
#define MOE_EACH(i, count) MOE_UNROLL for (unsigned i = 0; (i) < (count); (i)++)

typedef uint32_t moe_words __attribute__((vector_size(sizeof(moe_reg)), may_alias));
typedef int32_t moe_ints __attribute__((vector_size(sizeof(moe_reg))));
typedef float moe_floats __attribute__((vector_size(sizeof(moe_reg))));
typedef uint16_t moe_shorts __attribute__((vector_size(sizeof(moe_reg) / 2)));

// Keeps the compiler from knowing what a register of words holds, or that it is not needed.
#if defined(MOE_ISA_AVX2) || defined(MOE_ISA_AVX512)
#define MOE_HIDE(words) __asm__ volatile("" : "+v"(words))
#elif defined(MOE_ISA_NEON)
#define MOE_HIDE(words) __asm__ volatile("" : "+w"(words))
#else
#define MOE_HIDE(words) __asm__ volatile("" : "+r"((words)[0]))
#endif

MOE_INLINE moe_words moe_lane_index(void) {
    static const uint32_t indices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    moe_words index;
    memcpy(&index, indices, sizeof index);
    return index;
}

#if defined(MOE_ISA_AVX512)
#include "backends/cpu/simd/words/avx512.h"
#elif defined(MOE_ISA_AVX2)
#include "backends/cpu/simd/words/avx2.h"
#elif defined(MOE_ISA_NEON)
#include "backends/cpu/simd/words/neon.h"
#else
#include "backends/cpu/simd/words/scalar.h"
#endif

#ifndef MOE_ISA_NEON
typedef moe_words moe_short_sums;

MOE_INLINE moe_words moe_short_sums_result(moe_short_sums sums) {
    return sums;
}
#endif

#if !defined(MOE_ISA_AVX2) || defined(MOE_ISA_AVXVNNI)
// moe_words_at, for indices that were stored a while ago, and so can be read lane by lane.
MOE_INLINE moe_words moe_words_at_stored(const void *array, const moe_words *index) {
    return moe_words_at(array, *index);
}
#endif

#ifndef MOE_ISA_AVX512
// moe_gather for 32 bytes.
MOE_INLINE void moe_gather_8(const uint8_t *from, size_t stride, moe_words out[8]) {
    moe_gather(from, stride, out);
    moe_gather(from + 16, stride, out + 4);
}

// moe_dot with the same four activations in every lane.
MOE_INLINE moe_words moe_dot_each(moe_words sums, moe_words codes, const uint32_t *activations,
                                  bool wide) {
    return moe_dot(sums, codes, (moe_words){0} + *activations, wide);
}
#endif

// The instruction set chooses how moe_dot's codes and running sums are held: codes pass through
// moe_dot_codes first, and sums through moe_dot_result last. Codes that may reach 64 are `wide`,
// and their zero is 128. For the others each half of the final sum must fit 16 bits, though it may
// wrap on the way.
MOE_INLINE moe_words moe_dot_codes(moe_words codes, bool wide) {
    return codes ^ (MOE_DOT_SIGNS_WIDE && wide ? 0x80808080 : 0);
}

// Whether a lane of moe_dot's running sums is two numbers of 16 bits.
MOE_INLINE bool moe_dot_sums_shorts(bool wide) {
    return MOE_DOT_IN_SHORTS && !wide;
}

MOE_INLINE moe_words moe_dot_result(moe_words sums, bool wide) {
    return moe_dot_sums_shorts(wide) ? moe_short_sums_result(moe_dot_shorts(
                                           (moe_short_sums){0}, sums, (moe_words){0} + 0x00010001))
                                     : sums;
}

MOE_INLINE moe_words moe_negate_shorts(moe_words pairs) {
    typedef uint16_t shorts __attribute__((vector_size(sizeof(moe_reg))));
    return (moe_words) - (shorts)pairs;
}

MOE_INLINE moe_words moe_words_splat(uint32_t value) {
    return (moe_words){0} + value;
}

MOE_INLINE moe_words moe_words_of_bits(moe_reg a) {
    moe_words words;
    memcpy(&words, &a, sizeof words);
    return words;
}

MOE_INLINE moe_reg moe_reg_of_bits(moe_words words) {
    return moe_reg_load(&words);
}

MOE_INLINE moe_reg moe_reg_of_ints(moe_words words) {
    return moe_reg_of_bits((moe_words) __builtin_convertvector((moe_ints)words, moe_floats));
}

// From the half float in the low 16 bits of each lane.
MOE_INLINE moe_reg moe_reg_of_halves(moe_words words) {
    moe_shorts halves = __builtin_convertvector(words, moe_shorts);
    return moe_reg_load_f16(&halves);
}

// All ones in the lanes where a < b, as signed numbers.
MOE_INLINE moe_words moe_words_below(moe_words a, uint32_t b) {
    return (moe_words)((moe_ints)a < (moe_ints)moe_words_splat(b));
}

MOE_INLINE moe_words moe_words_select(moe_words mask, moe_words then, moe_words otherwise) {
    return (then & mask) | (otherwise & ~mask);
}

// Transposes a square of words, with as many rows as a register has lanes. Strides are in bytes.
MOE_INLINE void moe_transpose(void *to, size_t to_stride, const void *from, size_t from_stride) {
    if (MOE_REG_LANES == 1) {
        memcpy(to, from, sizeof(moe_words));
        return;
    }
    enum { AT_ONCE = MOE_REG_LANES > 8 ? 8 : 4 };
    MOE_UNROLL
    for (size_t first = 0; first < MOE_REG_LANES; first += AT_ONCE) {
        const uint8_t *words = (const uint8_t *)from + first * sizeof(uint32_t);
        moe_words columns[8];
        if (AT_ONCE == 8)
            moe_gather_8(words, from_stride, columns);
        else
            moe_gather(words, from_stride, columns);
        MOE_EACH(i, AT_ONCE)
            moe_reg_store((char *)to + (first + i) * to_stride, moe_reg_of_bits(columns[i]));
    }
}
