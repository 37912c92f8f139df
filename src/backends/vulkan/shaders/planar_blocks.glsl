// Decoders of the types whose codes and scales are tensors of their own. They follow
// quant/planar_blocks.h, which describes the layouts.

const bool IS_GPTQ = TYPE == MOE_GPTQ || TYPE == MOE_GPTQ_V2;
const bool IS_COLUMN_MAJOR = IS_GPTQ || TYPE == MOE_AWQ;

// BITS bits from bit `first` of a little-endian stream, whose words lie `step` bytes apart.
uint stream_code(uint64_t stream, uint step, uint first) {
    uint64_t word = stream + uint64_t(first / 32) * step;
    uint bits = word_at(word) >> first % 32;
    if (first % 32 + BITS > 32)
        bits |= word_at(word + step) << 32 - first % 32;
    return bits & (1u << BITS) - 1;
}

// The first 32 codes of such a stream.
quant_block stream_block(uint64_t stream, uint step) {
    uint words[9];
    [[unroll]] for (uint i = 0; i < 9; i++) {
        if (i >= BITS)
            words[i] = 0;
        else if (IS_GPTQ || BITS % 4 != 0)
            words[i] = word_at(stream + i * step);
        else
            words[i] = four_words_at(stream + i / 4 * 16)[i % 4];
    }
    uvec4 fields[2];
    [[unroll]] for (uint i = 0; i < 8; i++) {
        uint first = 4 * BITS * i;
        fields[i / 4][i % 4] = words[first / 32] >> first % 32 | words[first / 32 + 1]
                                                                     << 1 << 31 - first % 32;
    }
    return quant_block(spread_codes(fields[0], BITS), spread_codes(fields[1], BITS), vec2(0),
                       vec2(0));
}

// A row may end in the middle of a block, whose first half is then repeated.
quant_block fp4_block(uint64_t codes, uint index) {
    uint second = 32 * index + 16 < weights.cols ? 8 : 0;
    uvec4 shifts = uvec4(0, 16, 0, 16);
    uvec4 low = two_words_at(codes + 16 * index).xxyy >> shifts;
    uvec4 high = two_words_at(codes + (16 * index + second)).xxyy >> shifts;
    return with_e2m1_levels(
        quant_block(spread_codes(low, 4), spread_codes(high, 4), vec2(0), vec2(0)));
}

quant_block awq_block(uint place, uint index) {
    uint step = weights.stored_rows / 2;
    uint64_t bytes = weights.codes + uint64_t(step) * index * 32 + place / 2;
    quant_block block = block_with(0, 0);
    for (uint byte = 0; byte < 4; byte++) {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            block.low[i] |= byte_at(bytes + (4 * i + byte) * step) << 8 * byte;
            block.high[i] |= byte_at(bytes + (16 + 4 * i + byte) * step) << 8 * byte;
        }
    }
    block.low = block.low >> place % 2 * 4 & BYTES(15);
    block.high = block.high >> place % 2 * 4 & BYTES(15);
    return block;
}

// The scale and the offset of a group. `place` is that of the row's zero point.
vec2 group_scaling(uint row, uint place, uint group) {
    uint groups = ceil_div(weights.cols, GROUP), zero = 0;
    uint at = IS_COLUMN_MAJOR ? group * weights.stored_rows + weights.first_row + row
                              : row * groups + group;
    precise float scale = float_at(SCALE_TYPE, weights.scales, at) * (TYPE == MOE_FP4 ? 0.5 : 1);
    if (TYPE == MOE_AFFINE)
        return vec2(scale, float_at(SCALE_TYPE, weights.offsets, at));
    if (TYPE == MOE_INT)
        zero = 1u << BITS - 1;
    if (TYPE == MOE_INT_ZP)
        zero = stream_code(weights.offsets + 4 * group, 4 * groups, place * BITS);
    if (IS_COLUMN_MAJOR)
        zero = stream_code(weights.offsets + group * (weights.stored_rows * BITS / 8), 4,
                           place * BITS);
    if (TYPE == MOE_GPTQ)
        zero = zero + 1 & (1u << BITS) - 1;
    precise float offset = scale * -float(zero);
    return vec2(scale, offset);
}

quant_block planar_block(uint64_t codes, uint row, uint index) {
    uint place = weights.first_row + row, step = 4 * weights.stored_rows;
    quant_block block;
    if (TYPE == MOE_AWQ) {
        place = place / 8 * 8 + place % 8 / 2 + place % 2 * 4;
        block = awq_block(place, index);
    } else if (TYPE == MOE_FP4) {
        block = fp4_block(codes, index);
    } else if (IS_GPTQ) {
        block = stream_block(weights.codes + uint64_t(step) * index * BITS + 4 * place, step);
    } else {
        block = stream_block(codes + index * 4 * BITS, 4);
    }
    if (TYPE == MOE_I8) {
        block.low ^= BYTES(128);
        block.high ^= BYTES(128);
    }
    vec2 first = group_scaling(row, place, 32 * index / GROUP), second = first;
    if (HALVED)
        second = group_scaling(row, place, min(32 * index + 16, weights.cols - 1) / GROUP);
    block.scale = vec2(first.x, second.x);
    block.offset = vec2(first.y, second.y);
    return block;
}
