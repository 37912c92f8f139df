// Decoders of GGUF's codebook types. They follow quant/codebook_blocks.h, which describes the
// layouts. A block is four entries, each with a nibble for each of its eight weights.

uvec4 grid_entries(uint grid, uvec4 index) {
    ConstantWords words = ConstantWords(codebooks + 4 * grid);
    return uvec4(words.at[index.x], words.at[index.y], words.at[index.z], words.at[index.w]);
}

// Four fields of `width` bits, which begin `step` bits apart.
uvec4 fields_of(uint word, uint step, uint width) {
    return uvec4(word) >> uvec4(0, 1, 2, 3) * step & (1u << width) - 1;
}

uvec4 four_shorts_at(uint64_t address) {
    return two_words_at(address).xxyy >> uvec4(0, 16, 0, 16) & 0xFFFF;
}

// Eight sign bits, each as the top bit of a nibble.
uvec4 sign_nibbles(uvec4 signs) {
    signs = (signs | signs << 12) & 0x000F000F;
    signs = (signs | signs << 6) & 0x03030303;
    return (signs << 3 | signs << 6) & 0x88888888u;
}

// The same from seven bits. The eighth sign makes the number of negative weights even.
uvec4 even_sign_nibbles(uvec4 seven) {
    return sign_nibbles(seven | (uvec4(bitCount(seven)) & 1) << 7);
}

// d times an odd multiple of `unit`.
vec2 odd_scales(float d, uvec2 fields, float unit) {
    return d * vec2(2 * fields + 1) * unit;
}

uvec4 codebook_codes(uvec2 entries) {
    const uint IQ2[8] = {8, 25, 43, 0, 0, 0, 0, 0};
    const uint IQ3_XXS[8] = {4, 12, 20, 28, 36, 44, 52, 62};
    const uint IQ3_S[8] = {1, 3, 5, 7, 9, 11, 13, 15};
    uvec4 nibbles = spread_codes(entries.xxyy >> uvec4(0, 16, 0, 16), 4);
    if (TYPE == MOE_IQ1_S || TYPE == MOE_IQ1_M) // in eighths; the top bit of a nibble is "down"
        return (nibbles & BYTES(3)) << 3 | ~nibbles >> 2 & BYTES(2);
    if (TYPE == MOE_IQ3_XXS)
        return signed_codes(IQ3_XXS, nibbles);
    if (TYPE == MOE_IQ3_S)
        return signed_codes(IQ3_S, nibbles);
    return signed_codes(IQ2, nibbles);
}

quant_block codebook_block(uint64_t stored, uint part) {
    uvec4 entries;
    vec2 scale;
    float d = half_at(stored);
    if (TYPE == MOE_IQ2_XXS) {
        uvec2 words = two_words_at(stored + (2 + 8 * part));
        entries = grid_entries(MOE_VK_IQ2_XXS_GRID, fields_of(words.x, 8, 8)) |
                  even_sign_nibbles(fields_of(words.y, 7, 7));
        scale = odd_scales(d, words.yy >> 28, 0.125);
    } else if (TYPE == MOE_IQ2_XS) {
        uvec4 fields = four_shorts_at(stored + (2 + 8 * part));
        entries = grid_entries(MOE_VK_IQ2_XS_GRID, fields & 511) | even_sign_nibbles(fields >> 9);
        scale = odd_scales(d, fields_of(byte_at(stored + (66 + part)), 4, 4).xy, 0.125);
    } else if (TYPE == MOE_IQ2_S) {
        uvec4 index = fields_of(word_at(stored + (2 + 4 * part)), 8, 8) |
                      fields_of(byte_at(stored + (66 + part)), 2, 2) << 8;
        entries = grid_entries(MOE_VK_IQ2_S_GRID, index) |
                  sign_nibbles(fields_of(word_at(stored + (34 + 4 * part)), 8, 8));
        scale = odd_scales(d, fields_of(byte_at(stored + (74 + part)), 4, 4).xy, 0.125);
    } else if (TYPE == MOE_IQ3_XXS) {
        uint signs = word_at(stored + (66 + 4 * part));
        uvec4 pairs = four_shorts_at(stored + (2 + 8 * part));
        entries = grid_entries(MOE_VK_IQ3_XXS_GRID, pairs & 255) |
                  grid_entries(MOE_VK_IQ3_XXS_GRID, pairs >> 8) << 16 |
                  even_sign_nibbles(fields_of(signs, 7, 7));
        scale = odd_scales(d, uvec2(signs >> 28), 0.25);
    } else if (TYPE == MOE_IQ3_S) {
        uvec4 pairs = four_shorts_at(stored + (2 + 8 * part));
        uvec4 ninth = fields_of(byte_at(stored + (66 + part)), 2, 2);
        entries = grid_entries(MOE_VK_IQ3_S_GRID, pairs & 255 | (ninth & 1) << 8) |
                  grid_entries(MOE_VK_IQ3_S_GRID, pairs >> 8 | (ninth & 2) << 7) << 16 |
                  sign_nibbles(fields_of(word_at(stored + (74 + 4 * part)), 8, 8));
        scale = odd_scales(d, uvec2(byte_at(stored + (106 + part / 2)) >> part % 2 * 4 & 15), 1);
    } else if (TYPE == MOE_IQ1_S) {
        uint top = short_at(stored + (34 + 2 * part));
        uvec4 index = fields_of(word_at(stored + (2 + 4 * part)), 8, 8) | fields_of(top, 3, 3) << 8;
        entries = grid_entries(MOE_VK_IQ1_S_GRID, index) | (top >> 15) * 0x88888888u;
        scale = odd_scales(d, uvec2(top >> 12 & 7), 0.125);
    } else { // IQ1_M
        uvec4 top = fields_of(short_at(stored + (32 + 2 * part)), 4, 4);
        uvec4 index = fields_of(word_at(stored + 4 * part), 8, 8) | (top & 7) << 8;
        entries = grid_entries(MOE_VK_IQ1_S_GRID, index) | (top & 8) * 0x11111111;
        uvec4 fields = four_shorts_at(stored + 48), digits = fields >> 12 << uvec4(0, 4, 8, 12);
        d = unpackHalf2x16(digits.x | digits.y | digits.z | digits.w).x;
        scale = odd_scales(d, fields_of(fields[part / 2] >> part % 2 * 6, 3, 3).xy, 0.125);
    }
    return quant_block(codebook_codes(entries.xy), codebook_codes(entries.zw), scale, vec2(0));
}
