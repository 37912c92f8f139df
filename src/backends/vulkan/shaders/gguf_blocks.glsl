// Decoders of GGUF's block types. They follow quant/gguf_blocks.h, which describes the layouts.

const uvec4 EACH = uvec4(0, 1, 2, 3);

// Adds `bits` bits, from bit `shift` of each of 32 bytes, to the codes at bit `place`.
void add_bit_plane(inout quant_block block, uint64_t from, uint bits, uint shift, uint place) {
    uvec4 low, high;
    eight_words_at(from, low, high);
    block.low |= (low >> shift & BYTES((1 << bits) - 1)) << place;
    block.high |= (high >> shift & BYTES((1 << bits) - 1)) << place;
}

// The low nibbles of 16 bytes, then the high ones.
quant_block nibble_block(uint64_t from, float scale, float offset) {
    uvec4 words = four_words_at(from);
    return quant_block(words & BYTES(15), words >> 4 & BYTES(15), vec2(scale), vec2(offset));
}

// Adds one bit of `bits` to each code.
quant_block with_bits(quant_block block, uint bits, uint place) {
    block.low |= spread_codes(uvec4(bits) >> 4 * EACH, 1) << place;
    block.high |= spread_codes(uvec4(bits) >> 16 + 4 * EACH, 1) << place;
    return block;
}

uvec4 iq4_codes(uvec4 nibbles) {
    const uint LOWER[8] = {1, 24, 45, 63, 79, 93, 106, 118};
    const uint UPPER[8] = {129, 141, 153, 166, 181, 197, 217, 241};
    return choose_bytes(nibbles, 3, look_up(LOWER, nibbles), look_up(UPPER, nibbles));
}

quant_block iq4_block(uint64_t from, float scale) {
    quant_block block = nibble_block(from, scale, 0);
    block.low = iq4_codes(block.low);
    block.high = iq4_codes(block.high);
    return block;
}

uvec2 two_bytes_at(uint64_t address) {
    return uvec2(byte_at(address), byte_at(address + 1));
}

quant_block q2_k_block(uint64_t stored, uint part) {
    quant_block block = block_with(0, 0);
    add_bit_plane(block, stored + (16 + part / 4 * 32), 2, part % 4 * 2, 0);
    uvec2 both = two_bytes_at(stored + 2 * part);
    vec2 d = unpackHalf2x16(word_at(stored + 80));
    block.scale = d.x * vec2(both & 15);
    block.offset = -d.y * vec2(both >> 4);
    return block;
}

quant_block q3_k_block(uint64_t stored, uint part) {
    quant_block block = block_with(0, 0);
    add_bit_plane(block, stored + (32 + part / 4 * 32), 2, part % 4 * 2, 0);
    add_bit_plane(block, stored, 1, part, 2);
    uvec2 low = two_bytes_at(stored + (96 + part % 4 * 2)) >> part / 4 * 4 & 15;
    uvec2 top = two_bytes_at(stored + (104 + part % 2 * 2)) >> part / 2 * 2 & 3;
    block.scale = half_at(stored + 108) * (vec2(top << 4 | low) - 32);
    return block;
}

quant_block k_block(uint64_t stored, uint part, uint nibbles) {
    uvec4 head = four_words_at(stored);
    uvec3 six = head.yzw >> part % 4 * 8 & 255;
    uvec2 both = part < 4 ? six.xy & 63 : uvec2(six.z & 15, six.z >> 4) | six.xy >> 6 << 4;
    vec2 d = unpackHalf2x16(head.x) * vec2(both);
    quant_block block = block_with(d.x, -d.y);
    add_bit_plane(block, stored + (nibbles + part / 2 * 32), 4, part % 2 * 4, 0);
    return block;
}

quant_block q6_k_block(uint64_t stored, uint part) {
    quant_block block = block_with(0, 0);
    add_bit_plane(block, stored + (part / 4 * 64 + part % 2 * 32), 4, part % 4 / 2 * 4, 0);
    add_bit_plane(block, stored + (128 + part / 4 * 32), 2, part % 4 * 2, 4);
    uvec2 scales = two_words_at(stored + (192 + part / 4 * 8)); // which four parts share
    uint pair = (part % 4 < 2 ? scales.x : scales.y) >> part % 2 * 16;
    block.scale = half_at(stored + 208) * signed_bytes(pair).xy;
    return block;
}

// Words `word` to `word` + 3 of the 64 that a stored block's codes fill.
uvec4 tq1_0_codes(uint64_t stored, uint word) {
    uvec4 bytes = word < 60 ? four_words_at(stored + (word < 40 ? word % 8 * 4 : 32))
                            : uvec4(word_at(stored + 48));
    uint digit = word < 40 ? word / 8 : (word - 40) / 4;
    uvec4 power =
        word == 60 ? uvec4(1, 3, 9, 27) : uvec4(digit == 4 ? 81 : 0x1B090301u >> 8 * digit & 255);
    uvec4 even = (bytes & 0x00FF00FF) * power, odd = (bytes >> 8 & 0x00FF00FF) * power;
    return (even & 0x00FF00FF) * 3 >> 8 & 0x00030003 | (odd & 0x00FF00FF) * 3 & 0x03000300;
}

quant_block nvfp4_block(uint64_t stored, uint part) {
    uvec4 words = four_words_at(stored + (4 + 16 * part)), shifts = uvec4(0, 0, 4, 4);
    uvec2 scales = two_bytes_at(stored + 2 * part);
    vec2 scale = unpackHalf2x16((scales.x & 0x7F) << 7 | (scales.y & 0x7F) << 23) * 128;
    return with_e2m1_levels(quant_block(words.xyxy >> shifts & BYTES(15),
                                        words.zwzw >> shifts & BYTES(15),
                                        mix(scale, vec2(0), equal(scales, uvec2(0x7F))), vec2(0)));
}

// Weights 32 * part to 32 * part + 31 of a stored block.
quant_block gguf_block(uint64_t stored, uint part) {
    quant_block block = block_with(0, 0);
    switch (TYPE) {
    case MOE_Q4_0:
        return nibble_block(stored + 2, half_at(stored), 0);
    case MOE_Q4_1:
        return nibble_block(stored + 4, half_at(stored), half_at(stored + 2));
    case MOE_Q5_0:
        return with_bits(nibble_block(stored + 6, half_at(stored), 0), word_at(stored + 2), 4);
    case MOE_Q5_1:
        return with_bits(nibble_block(stored + 8, half_at(stored), half_at(stored + 2)),
                         word_at(stored + 4), 4);
    case MOE_Q8_0:
        eight_words_at(stored + 2, block.low, block.high);
        return quant_block(block.low ^ BYTES(128), block.high ^ BYTES(128), vec2(half_at(stored)),
                           vec2(0));
    case MOE_Q2_K:
        return q2_k_block(stored, part);
    case MOE_Q3_K:
        return q3_k_block(stored, part);
    case MOE_Q4_K:
        return k_block(stored, part, 16);
    case MOE_Q5_K:
        block = k_block(stored, part, 48);
        add_bit_plane(block, stored + 16, 1, part, 4);
        return block;
    case MOE_Q6_K:
        return q6_k_block(stored, part);
    case MOE_IQ4_NL:
        return iq4_block(stored + 2, half_at(stored));
    case MOE_IQ4_XS: {
        uvec2 head = two_words_at(stored);
        uint scale = (head.x >> 16 + 2 * part & 3) << 4 | head.y >> 4 * part & 15;
        return iq4_block(stored + (8 + 16 * part), unpackHalf2x16(head.x).x * (float(scale) - 32));
    }
    case MOE_MXFP4:
        return with_e2m1_levels(nibble_block(stored + 1, from_e8m0(byte_at(stored)) * 0.5, 0));
    case MOE_TQ1_0:
        return quant_block(tq1_0_codes(stored, 8 * part), tq1_0_codes(stored, 8 * part + 4),
                           vec2(half_at(stored + 52)), vec2(0));
    case MOE_TQ2_0:
        block = block_with(half_at(stored + 64), 0);
        add_bit_plane(block, stored + part / 4 * 32, 2, part % 4 * 2, 0);
        return block;
    case MOE_Q1_0:
        return with_bits(block_with(half_at(stored), 0), word_at(stored + (2 + 4 * part)), 1);
    case MOE_Q2_0: {
        uvec2 words = two_words_at(stored + (2 + 8 * part));
        return quant_block(spread_codes(words.xxxx >> 8 * EACH, 2),
                           spread_codes(words.yyyy >> 8 * EACH, 2), vec2(half_at(stored)), vec2(0));
    }
    case MOE_NVFP4:
        return nvfp4_block(stored, part);
    }
    return codebook_block(stored, part);
}
