// Tuned decoders of the codebook types. quant/codebook_blocks.h describes their blocks.
#pragma once

#include "backends/cuda/weights_tuned.cuh"
#include "quant/codebooks.h"

namespace moe {

// As __byte_perm, but a nibble with its top bit set gives eight copies of that byte's sign bit.
__device__ inline uint32_t permute(uint2 bytes, uint32_t nibbles) {
    uint32_t chosen;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(chosen) : "r"(bytes.x), "r"(bytes.y), "r"(nibbles));
    return chosen;
}

// The signed bytes that an entry's nibbles name.
struct codebook_levels {
    uint2 positive, negative;
};

__device__ inline codebook_levels iq2_levels() {
    return {{0x002B1908, 0}, {0x00D5E7F8, 0}};
}

// Fills weights 8 * eighth to 8 * eighth + 7. The products move each of the first seven signs to
// the top of a byte; with an eighth they would carry.
__device__ inline void set_entry(weight_block &block, unsigned eighth, codebook_levels levels,
                                 uint32_t nibbles, uint32_t seven_signs, uint32_t last_sign) {
    uint32_t tops[] = {seven_signs * 0x10204080, seven_signs * 0x01020408 + (last_sign << 31)};
#pragma unroll
    for (unsigned i = 0; i < 2; i++, nibbles >>= 16) {
        uint32_t negative = permute({tops[i], 0}, 0xBA98);
        block.codes[2 * eighth + i] = (permute(levels.positive, nibbles) & ~negative) |
                                      (permute(levels.negative, nibbles) & negative);
    }
}

// The eighth sign makes the number of negative weights even.
__device__ inline void set_even_entry(weight_block &block, unsigned eighth, codebook_levels levels,
                                      uint32_t nibbles, uint32_t signs) {
    set_entry(block, eighth, levels, nibbles, signs & 127, __popc(signs & 127));
}

__device__ inline float odd_scale(float d, uint32_t field, float unit) {
    return d * float(2 * field + 1) * unit;
}

__device__ inline weight_block iq2_halves(const uint8_t *from, uint32_t two_scales) {
    weight_block block = {};
#pragma unroll
    for (unsigned half = 0; half < 2; half++)
        block.scale[half] = odd_scale(half_at(from), two_scales >> 4 * half & 15, 0.125F);
    return block;
}

__device__ inline uint32_t byte_of(uint32_t word, unsigned index) {
    return __byte_perm(word, 0, 0x4440 + index);
}

__device__ inline weight_block iq2_xxs_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 8 * 66;
    weight_block block;
    uint32_t words[2];
    load_words<2>(words, from + 2 + index % 8 * 8);
#pragma unroll
    for (unsigned i = 0; i < 4; i++)
        set_even_entry(block, i, iq2_levels(), __ldg(MOE_IQ2_XXS_GRID + byte_of(words[0], i)),
                       words[1] >> 7 * i);
    block.set(odd_scale(half_at(from), words[1] >> 28, 0.125F), 0);
    return block;
}

__device__ inline weight_block iq2_xs_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 8 * 74;
    weight_block block = iq2_halves(from, load<uint8_t>(from + 66 + index % 8));
    uint32_t words[2];
    load_words<2>(words, from + 2 + index % 8 * 8);
#pragma unroll
    for (unsigned i = 0; i < 4; i++) {
        uint32_t field = words[i / 2] >> i % 2 * 16;
        set_even_entry(block, i, iq2_levels(), __ldg(MOE_IQ2_XS_GRID + (field & 511)), field >> 9);
    }
    return block;
}

__device__ inline weight_block iq2_s_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 8 * 82;
    unsigned j = index % 8, top = load<uint8_t>(from + 66 + j);
    weight_block block = iq2_halves(from, load<uint8_t>(from + 74 + j));
    uint32_t low = word_at(from + 2 + 4 * j), signs = word_at(from + 34 + 4 * j);
#pragma unroll
    for (unsigned i = 0; i < 4; i++, signs >>= 8)
        set_entry(block, i, iq2_levels(),
                  __ldg(MOE_IQ2_S_GRID + (byte_of(low, i) | (top << (8 - 2 * i) & 0x300))),
                  signs & 127, signs >> 7);
    return block;
}

__device__ inline weight_block iq3_xxs_block(const weights &w, unsigned row, unsigned index) {
    const codebook_levels levels = {{0x1C140C04, 0x3E342C24}, {0xE4ECF4FC, 0xC2CCD4DC}};
    const uint8_t *from = w.row(row) + index / 8 * 98;
    weight_block block;
    uint32_t words[2], signs = word_at(from + 66 + index % 8 * 4);
    load_words<2>(words, from + 2 + index % 8 * 8);
    auto entry = [&](unsigned i) { return __ldg(MOE_IQ3_XXS_GRID + byte_of(words[i / 4], i % 4)); };
#pragma unroll
    for (unsigned i = 0; i < 4; i++)
        set_even_entry(block, i, levels, entry(2 * i) | entry(2 * i + 1) << 16, signs >> 7 * i);
    block.set(odd_scale(half_at(from), signs >> 28, 0.25F), 0);
    return block;
}

__device__ inline weight_block iq3_s_block(const weights &w, unsigned row, unsigned index) {
    const codebook_levels levels = {{0x07050301, 0x0F0D0B09}, {0xF9FBFDFF, 0xF1F3F5F7}};
    const uint8_t *from = w.row(row) + index / 8 * 110;
    unsigned j = index % 8, top = load<uint8_t>(from + 66 + j);
    weight_block block;
    uint32_t words[2], signs = word_at(from + 74 + 4 * j);
    load_words<2>(words, from + 2 + 8 * j);
    auto entry = [&](unsigned i) {
        return __ldg(MOE_IQ3_S_GRID + (byte_of(words[i / 4], i % 4) | (top << (8 - i) & 256)));
    };
#pragma unroll
    for (unsigned i = 0; i < 4; i++, signs >>= 8)
        set_entry(block, i, levels, entry(2 * i) | entry(2 * i + 1) << 16, signs & 127, signs >> 7);
    block.set(odd_scale(half_at(from), load<uint8_t>(from + 106 + j / 2) >> j % 2 * 4 & 15, 1), 0);
    return block;
}

// In eighths: -1, 0 and 1, all moved up or down by one.
__device__ inline void set_iq1_entry(weight_block &block, unsigned eighth, unsigned entry,
                                     bool down) {
    uint2 levels = {down ? 0x07FFF7U : 0x0901F9U, 0};
    uint32_t nibbles = __ldg(MOE_IQ1_S_GRID + entry);
    block.codes[2 * eighth] = permute(levels, nibbles);
    block.codes[2 * eighth + 1] = permute(levels, nibbles >> 16);
}

__device__ inline weight_block iq1_s_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 8 * 50;
    uint32_t low = word_at(from + 2 + index % 8 * 4);
    uint32_t top = load<uint16_t>(from + 34 + index % 8 * 2);
    weight_block block;
#pragma unroll
    for (unsigned i = 0; i < 4; i++)
        set_iq1_entry(block, i, byte_of(low, i) | (top >> 3 * i & 7) << 8, top >> 15);
    block.set(odd_scale(half_at(from), top >> 12 & 7, 0.125F), 0);
    return block;
}

__device__ inline weight_block iq1_m_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 8 * 56;
    unsigned j = index % 8;
    uint32_t low = load<uint32_t>(from + 4 * j), top = load<uint16_t>(from + 32 + 2 * j);
    auto tail = load<uint2>(from + 48);
    uint32_t d = (tail.x >> 12 & 15) | (tail.x >> 24 & 0xF0) | (tail.y >> 4 & 0xF00) |
                 (tail.y >> 16 & 0xF000);
    uint32_t scales = (j < 4 ? tail.x : tail.y) >> (j / 2 % 2 * 16 + j % 2 * 6);
    weight_block block = {};
#pragma unroll
    for (unsigned i = 0; i < 4; i++, top >>= 4)
        set_iq1_entry(block, i, byte_of(low, i) | (top & 7) << 8, top & 8);
#pragma unroll
    for (unsigned half = 0; half < 2; half++)
        block.scale[half] = odd_scale(from_f16(d), scales >> 3 * half & 7, 0.125F);
    return block;
}

// The first lookup of each line would otherwise wait for the L2 cache.
__device__ inline void prefetch_codebook(decoder_kind decoder) {
    auto warm = [](const auto &grid) {
        if (threadIdx.x * 32 < sizeof grid)
            asm volatile(
                "prefetch.global.L1 [%0];" ::"l"(__cvta_generic_to_global(grid + threadIdx.x * 8)));
    };
    switch (decoder) {
    case decoder_kind::IQ1_S:
    case decoder_kind::IQ1_M:
        return warm(MOE_IQ1_S_GRID);
    case decoder_kind::IQ2_XXS:
        return warm(MOE_IQ2_XXS_GRID);
    case decoder_kind::IQ2_XS:
        return warm(MOE_IQ2_XS_GRID);
    case decoder_kind::IQ2_S:
        return warm(MOE_IQ2_S_GRID);
    case decoder_kind::IQ3_XXS:
        return warm(MOE_IQ3_XXS_GRID);
    case decoder_kind::IQ3_S:
        return warm(MOE_IQ3_S_GRID);
    default:
        return;
    }
}

} // namespace moe
