// Decoders tuned for the GPU, with wider loads than the scalar ones. weights.cuh lists them.
#pragma once

#include "backends/cuda/weights.cuh"

namespace moe {

// Weight i is scale[i / 16] * (signed byte i of the codes) + offset[i / 16]. The offsets are 0
// unless the type's form has them.
struct weight_block {
    uint32_t codes[BLOCK / 4];
    float scale[2], offset[2];

    __device__ void set(float both_scales, float both_offsets) {
        scale[0] = scale[1] = both_scales;
        offset[0] = offset[1] = both_offsets;
    }
};

// Codes of BITS bits whose zero is the middle one need no subtraction: at the top of a byte, and
// with that byte's top bit flipped, they are signed multiples of this.
template <unsigned BITS> constexpr float TOP_UNIT = 1.0F / (1 << (8 - BITS));

__device__ inline weight_block flipped_block() {
    weight_block block = {};
#pragma unroll
    for (uint32_t &word : block.codes)
        word = EACH_BYTE * 128;
    return block;
}

// Flips the codes from bit `place` on, by BITS bits from bit `shift` of each of 32 bytes.
template <unsigned ALIGNMENT, unsigned BITS>
__device__ void add_bit_plane(weight_block &block, const uint8_t *from, unsigned shift,
                              unsigned place) {
    uint32_t words[8];
    load_words<ALIGNMENT>(words, from);
#pragma unroll
    for (unsigned i = 0; i < 8; i++)
        block.codes[i] ^= __funnelshift_r(words[i], words[i], shift - place) &
                          EACH_BYTE * ((1 << BITS) - 1) << place;
}

// The low nibbles of 16 bytes, then the high ones.
template <unsigned ALIGNMENT> __device__ weight_block nibble_block(const uint8_t *from) {
    weight_block block;
    uint32_t words[4];
    load_words<ALIGNMENT>(words, from);
#pragma unroll
    for (unsigned i = 0; i < 8; i++)
        block.codes[i] = words[i % 4] >> i / 4 * 4 & EACH_BYTE * 15;
    return block;
}

// The entries of a table of 16 bytes that the low four nibbles name.
__device__ inline uint32_t look_up(uint4 table, uint32_t nibbles) {
    uint32_t low = __byte_perm(table.x, table.y, nibbles & 0x7777);
    uint32_t high = __byte_perm(table.z, table.w, nibbles & 0x7777);
    return __byte_perm(low, high, 0x3210 | (nibbles >> 1 & 0x4444));
}

__device__ inline uint4 doubled_e2m1() {
    return {0x03020100, 0x0C080604, 0xFDFEFF00, 0xF4F8FAFC};
}

__device__ inline uint4 iq4_levels() {
    return {0xBFAD9881, 0xF6EADDCF, 0x26190D01, 0x71594535};
}

// As nibble_block, through a table.
template <unsigned ALIGNMENT>
__device__ weight_block table_block(const uint8_t *from, uint4 table, float scale) {
    weight_block block;
    uint32_t words[4];
    load_words<ALIGNMENT>(words, from);
#pragma unroll
    for (unsigned i = 0; i < 4; i++) {
        uint32_t first = look_up(table, words[i]), second = look_up(table, words[i] >> 16);
        block.codes[i] = __byte_perm(first, second, 0x6420);
        block.codes[i + 4] = __byte_perm(first, second, 0x7531);
    }
    block.set(scale, 0);
    return block;
}

// Codes 4i to 4i + 3 of a little-endian stream, one to a byte.
template <unsigned BITS>
__device__ uint32_t stream_codes(const uint32_t (&words)[BITS], unsigned i) {
    if constexpr (BITS == 8) {
        return words[i] ^ EACH_BYTE * 128; // code - 128, which a signed byte holds
    } else if constexpr (BITS == 4) {
        uint32_t word = words[i / 2];
        return __byte_perm(word & EACH_BYTE * 15, word >> 4 & EACH_BYTE * 15,
                           i % 2 ? 0x7362 : 0x5140);
    } else {
        constexpr uint32_t TWO = (1 << 2 * BITS) - 1, ONE = 0x00010001 * ((1 << BITS) - 1);
        unsigned bit = 4 * BITS * i;
        uint32_t four = __funnelshift_r(words[bit / 32], words[(bit + 4 * BITS - 1) / 32], bit);
        uint32_t pairs = (four & TWO) | (four << (16 - 2 * BITS) & TWO << 16);
        return (pairs & ONE) | (pairs << (8 - BITS) & ONE << 8);
    }
}

// BFLOAT is a short cut for the usual type of scales.
template <unsigned BITS, bool BFLOAT = false>
__device__ weight_block affine_block(const weights &w, unsigned row, unsigned index) {
    weight_block block;
    uint32_t words[BITS];
    load_words<BITS % 4 == 0 ? 16 : BITS % 2 == 0 ? 8 : 4>(words, w.row(row) + index * 4 * BITS);
#pragma unroll
    for (unsigned i = 0; i < 8; i++)
        block.codes[i] = stream_codes(words, i);
    size_t group = size_t(row) * w.groups + (index * BLOCK >> w.group_shift);
    auto number = [&](const uint8_t *plane) {
        return BFLOAT ? __uint_as_float(uint32_t(load<uint16_t>(plane + 2 * group)) << 16)
                      : scale_at<false>(w, plane, group);
    };
    float scale = number(w.scales), offset = number(w.offsets);
    block.set(scale, BITS == 8 ? fmaf(128, scale, offset) : offset);
    return block;
}

__device__ inline weight_block int4_block(const weights &w, unsigned row, unsigned index) {
    weight_block block;
    uint32_t words[4];
    load_words<16>(words, w.row(row) + index * 16);
#pragma unroll
    for (unsigned i = 0; i < 8; i++)
        block.codes[i] = stream_codes(words, i);
    float scale =
        scale_at<false>(w, w.scales, size_t(row) * w.groups + (index * BLOCK >> w.group_shift));
    block.set(scale, scale * -8);
    return block;
}

// A row may end in the middle of a block. Its first half is then repeated, to meet zeros.
__device__ inline weight_block fp4_block(const weights &w, unsigned row, unsigned index) {
    weight_block block;
    float factor = w.has_factor ? load<float>(w.offsets) : 1;
#pragma unroll
    for (unsigned half = 0; half < 2; half++) {
        unsigned col = min(index * BLOCK + 16 * half, w.cols - 16);
        uint32_t words[2];
        load_words<8>(words, w.row(row) + col / 2);
#pragma unroll
        for (unsigned i = 0; i < 4; i++)
            block.codes[4 * half + i] = look_up(doubled_e2m1(), words[i / 2] >> i % 2 * 16);
        size_t group = size_t(row) * w.groups + (col >> w.group_shift);
        block.scale[half] = scale_at(w, w.scales, group) * 0.5F * factor;
        block.offset[half] = 0;
    }
    return block;
}

// Q4_0, Q4_1, Q5_0 and Q5_1: d, perhaps a minimum, perhaps 32 top bits, then the nibbles.
template <unsigned BITS, bool MINIMUM>
__device__ weight_block small_block(const weights &w, unsigned row, unsigned index) {
    constexpr unsigned HEAD = MINIMUM ? 4 : 2, BYTES = HEAD + 4 * BITS;
    const uint8_t *from = w.row(row) + index * BYTES;
    weight_block block = nibble_block<HEAD>(from + BYTES - 16);
    if constexpr (BITS == 5) {
        uint32_t top[1];
        load_words<HEAD>(top, from + HEAD);
#pragma unroll
        for (unsigned i = 0; i < 8; i++)
            block.codes[i] |= (top[0] >> 4 * i & 15) * 0x02040810 & EACH_BYTE * 16;
    }
#pragma unroll
    for (unsigned i = 0; i < 8 && !MINIMUM; i++)
        block.codes[i] = block.codes[i] << (8 - BITS) ^ EACH_BYTE * 128;
    block.set(half_at(from) * (MINIMUM ? 1 : TOP_UNIT<BITS>), MINIMUM ? half_at(from + 2) : 0);
    return block;
}

__device__ inline weight_block q8_0_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index * 34;
    weight_block block;
    load_words<2>(block.codes, from + 2);
    block.set(half_at(from), 0);
    return block;
}

__device__ inline weight_block iq4_nl_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index * 18;
    return table_block<2>(from + 2, iq4_levels(), half_at(from));
}

__device__ inline weight_block mxfp4_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index * 17;
    return table_block<1>(from + 1, doubled_e2m1(), from_e8m0(load<uint8_t>(from)) * 0.5F);
}

__device__ inline weight_block nvfp4_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 2 * 36;
    uint32_t words[4], scales = load<uint16_t>(from + index % 2 * 2);
    load_words<4>(words, from + 4 + index % 2 * 16);
    weight_block block = {};
#pragma unroll
    for (unsigned i = 0; i < 4; i++) {
        uint32_t first = look_up(doubled_e2m1(), words[i]);
        uint32_t second = look_up(doubled_e2m1(), words[i] >> 16);
        block.codes[i / 2 * 4 + i % 2] = __byte_perm(first, second, 0x6420);
        block.codes[i / 2 * 4 + i % 2 + 2] = __byte_perm(first, second, 0x7531);
    }
#pragma unroll
    for (unsigned half = 0; half < 2; half++, scales >>= 8)
        block.scale[half] = (scales & 0xFF) == 0x7F ? 0 : from_f16((scales & 0x7F) << 7) * 128;
    return block;
}

// A set bit becomes 64, and a clear one -64.
__device__ inline weight_block q1_0_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 4 * 18;
    uint32_t bits = word_at(from + 2 + index % 4 * 4);
    weight_block block;
#pragma unroll
    for (unsigned i = 0; i < 8; i++)
        block.codes[i] = ((bits >> 4 * i & 15) * 0x10204080 & EACH_BYTE * 128) ^ EACH_BYTE * 0xC0;
    block.set(half_at(from) * TOP_UNIT<2>, 0);
    return block;
}

__device__ inline weight_block q2_0_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 2 * 18;
    uint32_t words[2];
    load_words<2>(words, from + 2 + index % 2 * 8);
    weight_block block;
#pragma unroll
    for (unsigned i = 0; i < 8; i++)
        block.codes[i] = (stream_codes(words, i) + EACH_BYTE * 127) ^ EACH_BYTE * 128; // less 1
    block.set(half_at(from), 0);
    return block;
}

// The rest are stored in runs of 8 blocks; `j` is a block's place in its run.

__device__ inline weight_block iq4_xs_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 8 * 136;
    unsigned j = index % 8;
    auto head = load<uint2>(from);
    int scale = int((head.x >> (16 + 2 * j) & 3) << 4 | (head.y >> 4 * j & 15));
    return table_block<8>(from + 8 + 16 * j, iq4_levels(), from_f16(head.x) * float(scale - 32));
}

__device__ inline weight_block q2_k_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 8 * 84;
    unsigned j = index % 8;
    weight_block block = {};
    add_bit_plane<4, 2>(block, from + 16 + j / 4 * 32, j % 4 * 2, 0);
    uint32_t scales = load<uint16_t>(from + 2 * j), d = load<uint32_t>(from + 80);
#pragma unroll
    for (unsigned half = 0; half < 2; half++, scales >>= 8) {
        block.scale[half] = from_f16(d) * float(scales & 15);
        block.offset[half] = -from_f16(d >> 16) * float(scales >> 4 & 15);
    }
    return block;
}

__device__ inline weight_block q3_k_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 8 * 110;
    unsigned j = index % 8;
    weight_block block = flipped_block();
    add_bit_plane<2, 2>(block, from + 32 + j / 4 * 32, j % 4 * 2, 5);
    add_bit_plane<2, 1>(block, from, j, 7);
    uint32_t scales = (load<uint16_t>(from + 96 + j % 4 * 2) >> j / 4 * 4 & 0x0F0F) |
                      (load<uint16_t>(from + 104 + j % 2 * 2) >> j / 2 * 2 & 0x0303) << 4;
#pragma unroll
    for (unsigned half = 0; half < 2; half++, scales >>= 8)
        block.scale[half] = half_at(from + 108) * TOP_UNIT<3> * float(int(scales & 63) - 32);
    return block;
}

// Q4_K and Q5_K
template <unsigned BITS>
__device__ weight_block q45_k_block(const weights &w, unsigned row, unsigned index) {
    constexpr unsigned BYTES = 16 + 32 * BITS;
    const uint8_t *from = w.row(row) + index / 8 * BYTES;
    unsigned j = index % 8, shift = j % 4 * 8;
    weight_block block = {};
    add_bit_plane<16, 4>(block, from + BYTES - 128 + j / 2 * 32, j % 2 * 4, 0);
    if constexpr (BITS == 5)
        add_bit_plane<16, 1>(block, from + 16, j, 4);
    auto head = load<uint4>(from);
    uint32_t scale = head.y >> shift, minimum = head.z >> shift, low = head.w >> shift;
    scale = j < 4 ? scale & 63 : (scale >> 2 & 48) | (low & 15);
    minimum = j < 4 ? minimum & 63 : (minimum >> 2 & 48) | (low >> 4 & 15);
    block.set(from_f16(head.x) * float(scale), -from_f16(head.x >> 16) * float(minimum));
    return block;
}

__device__ inline weight_block q6_k_block(const weights &w, unsigned row, unsigned index) {
    const uint8_t *from = w.row(row) + index / 8 * 210;
    unsigned j = index % 8;
    weight_block block = flipped_block();
    add_bit_plane<2, 4>(block, from + j / 4 * 64 + j % 2 * 32, j % 4 / 2 * 4, 2);
    add_bit_plane<2, 2>(block, from + 128 + j / 4 * 32, j % 4 * 2, 6);
    uint32_t scales = load<uint16_t>(from + 192 + 2 * j);
#pragma unroll
    for (unsigned half = 0; half < 2; half++, scales >>= 8)
        block.scale[half] = half_at(from + 208) * TOP_UNIT<6> * float(int8_t(scales));
    return block;
}

} // namespace moe
