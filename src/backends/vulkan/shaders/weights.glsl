// Weights in every encoding. The specialization constants name one, and the driver drops the rest.

layout(constant_id = 3) const uint TYPE = MOE_F32;
layout(constant_id = 4) const uint LAYOUT = MOE_VK_ALIGNED;
// Of a stored block, or 0 with a plane of scales.
layout(constant_id = 5) const uint BLOCK_VALUES = 1;
layout(constant_id = 6) const uint BLOCK_BYTES = 4;
// As in moe_matrix.
layout(constant_id = 7) const uint BITS = 4;
layout(constant_id = 8) const uint GROUP = 32;
layout(constant_id = 9) const uint SCALE_TYPE = MOE_F32;
// As in moe_code_form.
layout(constant_id = 10) const uint ZERO = 0;
layout(constant_id = 11) const bool HALVED = false;
layout(constant_id = 12) const bool OFFSET = false;
layout(constant_id = 13) const bool INTEGER_CODES = false;

moe_vk_matrix weights;
uint64_t codebooks;

// 32 consecutive weights of a row, as in moe_quant_block.
struct quant_block {
    uvec4 low, high; // a byte for each code
    vec2 scale, offset;
};

#define BYTES(byte) (uint(byte) * 0x01010101u)

// Loads at any address. None touches an aligned 16 bytes that hold no wanted one.

uint byte_at(uint64_t address) {
    return uint(ConstantBytes(address).at[0]);
}

uint short_at(uint64_t address) {
    return LAYOUT == MOE_VK_ALIGNED ? uint(ConstantShorts(address).at[0])
                                    : byte_at(address) | byte_at(address + 1) << 8;
}

// The four bytes from byte `address` % 4 of `low` on.
#define FUNNELLED(low, high, address) \
    ((low) >> uint(address) % 4 * 8 | (high) << 1 << 31 - uint(address) % 4 * 8)

uint word_at(uint64_t address) {
    if (LAYOUT == MOE_VK_ALIGNED)
        return ConstantWords(address).at[0];
    ConstantWords from = ConstantWords(address & ~3ul);
    return FUNNELLED(from.at[0], from.at[uint(uint(address) % 4 != 0)], address);
}

uvec2 two_words_at(uint64_t address) {
    if (LAYOUT == MOE_VK_ALIGNED)
        return ConstantPairs(address).at[0];
    ConstantWords from = ConstantWords(address & ~3ul);
    uvec3 words = uvec3(from.at[0], from.at[1], from.at[1 + uint(uint(address) % 4 != 0)]);
    return FUNNELLED(words.xy, words.yz, address);
}

// The 16 bytes at `address`, from the aligned 16 in which they begin, and those after.
uvec4 realigned(uvec4 low, uvec4 high, uint address) {
    if ((address & 8) != 0) {
        low = uvec4(low.zw, high.xy);
        high.xy = high.zw;
    }
    if ((address & 4) != 0) {
        low = uvec4(low.yzw, high.x);
        high.x = high.y;
    }
    return FUNNELLED(low, uvec4(low.yzw, high.x), address);
}

uvec4 four_words_at(uint64_t address) {
    if (LAYOUT == MOE_VK_ALIGNED)
        return ConstantQuads(address).at[0];
    ConstantQuads from = ConstantQuads(address & ~15ul);
    return realigned(from.at[0], from.at[uint(uint(address) % 16 != 0)], uint(address));
}

void eight_words_at(uint64_t address, out uvec4 low, out uvec4 high) {
    ConstantQuads from = ConstantQuads(LAYOUT == MOE_VK_ALIGNED ? address : address & ~15ul);
    low = from.at[0];
    high = from.at[1];
    if (LAYOUT == MOE_VK_ALIGNED)
        return;
    low = realigned(low, high, uint(address));
    high = realigned(high, from.at[1 + uint(uint(address) % 16 != 0)], uint(address));
}

float half_at(uint64_t address) {
    return unpackHalf2x16(short_at(address)).x;
}

// The same bits, moved into a half float, are the value over 256.
float from_e4m3(uint code) {
    return (code & 0x7F) == 0x7F ? uintBitsToFloat(NAN_BITS)
                                 : unpackHalf2x16((code & 0x80) << 8 | (code & 0x7F) << 7).x * 256;
}

float from_e8m0(uint code) {
    return uintBitsToFloat(code != 0 ? code << 23 : 0x400000);
}

// Number `index` of an array of one of the plain float types.
float float_at(uint type, uint64_t numbers, uint index) {
    switch (type) {
    case MOE_F32:
        return uintBitsToFloat(word_at(numbers + 4ul * index));
    case MOE_F16:
        return half_at(numbers + 2ul * index);
    case MOE_BF16:
        return uintBitsToFloat(short_at(numbers + 2ul * index) << 16);
    case MOE_E4M3:
        return from_e4m3(byte_at(numbers + index));
    }
    return from_e8m0(byte_at(numbers + index));
}

quant_block block_with(float scale, float offset) {
    return quant_block(uvec4(0), uvec4(0), vec2(scale), vec2(offset));
}

// The lowest four `bits`-wide numbers of each field, a byte each.
uvec4 spread_codes(uvec4 fields, uint bits) {
    uint pair = (1u << 2 * bits) - 1, ones = ((1u << bits) - 1) * 0x00010001;
    fields = fields & pair | fields << 16 - 2 * bits & pair << 16;
    return fields & ones | fields << 8 - bits & ones << 8;
}

// The byte of `set` where bit `bit` of a byte of `bytes` is set, and else that of `clear`.
uvec4 choose_bytes(uvec4 bytes, uint bit, uvec4 clear, uvec4 set) {
    uvec4 mask = (bytes >> bit & BYTES(1)) * 255;
    return clear & ~mask | set & mask;
}

// The entries of a table of eight that each byte's lowest three bits name.
uvec4 look_up(const uint table[8], uvec4 bytes) {
    uvec4 pairs[4];
    [[unroll]] for (uint i = 0; i < 4; i++)
        pairs[i] =
            choose_bytes(bytes, 0, uvec4(BYTES(table[2 * i])), uvec4(BYTES(table[2 * i + 1])));
    return choose_bytes(bytes, 2, choose_bytes(bytes, 1, pairs[0], pairs[1]),
                        choose_bytes(bytes, 1, pairs[2], pairs[3]));
}

// The same for magnitudes, with a sign in the fourth bit, as codes around ZERO.
uvec4 signed_codes(const uint magnitudes[8], uvec4 bytes) {
    uvec4 sizes = look_up(magnitudes, bytes);
    return choose_bytes(bytes, 3, BYTES(ZERO) + sizes, BYTES(ZERO) - sizes);
}

// From nibbles, a byte each, to twice the values of E2M1.
quant_block with_e2m1_levels(quant_block block) {
    const uint TWICE[8] = {0, 1, 2, 3, 4, 6, 8, 12};
    block.low = signed_codes(TWICE, block.low);
    block.high = signed_codes(TWICE, block.high);
    return block;
}

#include "codebook_blocks.glsl"
#include "gguf_blocks.glsl"
#include "planar_blocks.glsl"

uint64_t row_codes(uint row) {
    return weights.codes + uint64_t(weights.start + row) * weights.row_bytes;
}

// Weights 32 * index to 32 * index + 31 of a row, if the type has integer codes.
quant_block block_of(uint row, uint index) {
    if (!INTEGER_CODES)
        return block_with(0, 0);
    if (BLOCK_VALUES == 0)
        return planar_block(row_codes(row), weights.start + row, index);
    uint parts = max(BLOCK_VALUES / 32, 1);
    return gguf_block(row_codes(row) + index / parts * BLOCK_BYTES, index % parts);
}

// For integer products. A weight is then scale * code, plus the offset if there is one.
quant_block with_signed_codes(quant_block block) {
    if (ZERO == 128) {
        block.low ^= BYTES(128);
        block.high ^= BYTES(128);
        precise vec2 offset = block.offset + 128 * block.scale;
        block.offset = offset;
    } else if (!OFFSET) {
        block.low = block.low + BYTES(128 - ZERO) ^ BYTES(128);
        block.high = block.high + BYTES(128 - ZERO) ^ BYTES(128);
    }
    return block;
}

float fp8_scale(uint row, uint col) {
    uint tile = (weights.tile_phase + weights.start + row) / weights.tile_rows;
    return float_at(SCALE_TYPE, weights.scales, tile * ceil_div(weights.cols, GROUP) + col / GROUP);
}

vec4 four_floats(uint row, uint col) {
    const uint NUMBER = TYPE == MOE_FP8 ? MOE_E4M3 : TYPE;
    uint64_t numbers = row_codes(row);
    precise vec4 four;
    if (LAYOUT == MOE_VK_RAGGED) {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            uint at = min(col + i, weights.cols - 1);
            four[i] = float_at(NUMBER, numbers, at) * (TYPE == MOE_FP8 ? fp8_scale(row, at) : 1);
        }
    } else if (TYPE == MOE_F32) {
        four = uintBitsToFloat(four_words_at(numbers + 4 * col));
    } else if (TYPE == MOE_F16) {
        uvec2 pairs = two_words_at(numbers + 2 * col);
        four = vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
    } else if (TYPE == MOE_BF16) {
        four =
            uintBitsToFloat(two_words_at(numbers + 2 * col).xxyy << uvec4(16, 0, 16, 0) & ~0xFFFFu);
    } else {
        uint codes = word_at(numbers + col);
        [[unroll]] for (uint i = 0; i < 4; i++)
            four[i] =
                NUMBER == MOE_E4M3 ? from_e4m3(codes >> 8 * i) : from_e8m0(codes >> 8 * i & 255);
        four *= TYPE == MOE_FP8 ? fp8_scale(row, col) : 1;
    }
    return four;
}

// For float products: four weights of that block. Past the end of a row they repeat earlier ones.
vec4 four_weights(quant_block block, uint row, uint index, uint word) {
    if (!INTEGER_CODES)
        return four_floats(row, 32 * index + 4 * word);
    uvec4 words = word < 4 ? block.low : block.high;
    vec4 codes = vec4(uvec4(words[word % 4]) >> uvec4(0, 8, 16, 24) & 255);
    float scale = word < 4 ? block.scale.x : block.scale.y;
    float offset = word < 4 ? block.offset.x : block.offset.y;
    precise vec4 four = OFFSET ? fma(vec4(scale), codes, vec4(offset)) : scale * (codes - ZERO);
    return four;
}
