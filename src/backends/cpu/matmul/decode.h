// Decodes one run of blocks, a block in each lane. A new coding needs a line in coding.h and a
// case here, and then has every kernel on every instruction set.
#pragma once

#include "backends/cpu/matmul/weight_reader.h"

// Where a run lies in each plane. The codes are those of the last multiple of 8 blocks.
typedef struct {
    const uint8_t *plane[MOE_PLANES];
    size_t block; // the run's first, within its row
} moe_block_cursor;

// The most bytes that decoding reads from a cursor, in a plane of codes and in one of scales.
enum {
    MOE_EIGHTS = (MOE_REG_LANES + 7) / 8,
    MOE_CODES_REACH = MOE_EIGHTS * 272 + 32,
    MOE_SCALES_REACH = 2 * sizeof(moe_reg),
};

MOE_INLINE moe_block_cursor moe_block_cursor_at(moe_block_layout block_layout,
                                                const moe_weight_reader *reader, size_t row,
                                                size_t run) {
    size_t block = run * MOE_REG_LANES, eights = MOE_REG_LANES < 8 ? block / 8 : run * MOE_EIGHTS;
    const uint8_t *codes = reader->plane[MOE_CODES] + row * reader->stride[MOE_CODES] +
                           eights * MOE_LAYOUT[block_layout].eight_blocks;
    moe_block_cursor at = {{codes, codes, codes}, block}; // absent planes are never read
    if (block_layout < MOE_LAYOUT_AFFINE_2)
        return at;
    size_t skip = (block * 2 >> reader->group_shift) * reader->scale_bytes;
    size_t scales = row * reader->stride[MOE_SCALES] + skip;
    at.plane[MOE_SCALES] = reader->plane[MOE_SCALES] + scales;
    if (MOE_LAYOUT[block_layout].form.offset)
        at.plane[MOE_OFFSETS] = reader->plane[MOE_OFFSETS] + scales;
    return at;
}

// The codes of a run, as the functions below see them. Read downward, the lanes are not a row's
// blocks but the same block of consecutive rows, and only the codes come out right.
typedef struct {
    const uint8_t *bytes;
    size_t eight_blocks; // in bytes
    size_t first;        // block within its 8
    bool downward;
    size_t row_bytes; // if downward
} moe_run;

MOE_INLINE moe_run moe_run_at(moe_block_layout block_layout, moe_block_cursor at) {
    return (moe_run){.bytes = at.plane[MOE_CODES],
                     .eight_blocks = MOE_LAYOUT[block_layout].eight_blocks,
                     .first = MOE_REG_LANES < 8 ? at.block % 8 : 0};
}

// The place of each lane's block within its 8.
MOE_INLINE moe_words moe_places(moe_run run) {
    if (run.downward)
        return moe_words_splat((uint32_t)run.first);
    return (moe_lane_index() + (uint32_t)run.first) % 8;
}

// Four words for each block, from `offset` plus a step for each bit of the block's place.
MOE_INLINE void moe_read(moe_run run, size_t offset, size_t one, size_t two, size_t four,
                         moe_words out[4]) {
    moe_steps steps = {one, two, four, run.eight_blocks};
    moe_gather(run.bytes + offset + moe_steps_offset(steps, run.first),
               run.downward ? moe_even_steps(run.row_bytes) : steps, out);
}

MOE_INLINE void moe_read_8(moe_run run, size_t offset, size_t one, size_t two, size_t four,
                           moe_words out[8]) {
    moe_read(run, offset, one, two, four, out);
    moe_read(run, offset + 16, one, two, four, out + 4);
}

// For blocks that simply follow each other.
MOE_INLINE void moe_read_own(moe_run run, size_t offset, moe_words out[4]) {
    size_t step = run.eight_blocks / 8;
    moe_read(run, offset, step, 2 * step, 4 * step, out);
}

MOE_INLINE moe_reg moe_own_f16(moe_run run, size_t offset) {
    size_t step = run.eight_blocks / 8;
    return moe_gather_f16(run.bytes + run.first * step + offset, step);
}

MOE_INLINE moe_reg moe_shared_f16(moe_run run, size_t offset) {
    return moe_gather_eighths_f16(run.bytes + offset, run.eight_blocks);
}

#define MOE_BYTES(byte) ((uint32_t)(byte)*0x01010101U)
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares i
#define MOE_EACH_WORD(i) MOE_UNROLL for (unsigned i = 0; (i) < MOE_BLOCK_WORDS; (i)++)

// Twice the value of E2M1, plus 12; and the levels of IQ4, plus 128.
static const uint8_t MOE_E2M1_CODES[16] = {12, 13, 14, 15, 16, 18, 20, 24,
                                           12, 11, 10, 9,  8,  6,  4,  0};
static const uint8_t MOE_IQ4_CODES[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                          129, 141, 153, 166, 181, 197, 217, 241};

MOE_INLINE void moe_translate(const uint8_t table[16], moe_weight_blocks *out) {
    MOE_EACH_WORD(i) out->codes[i] = moe_lookup(table, out->codes[i]);
}

// GGUF puts a block's first half in the low nibbles, and its second in the high ones.
MOE_INLINE void moe_split_nibbles(const moe_words packed[4], moe_weight_blocks *out) {
    MOE_EACH_WORD(i) out->codes[i] = packed[i % 4] >> i / 4 * 4 & MOE_BYTES(15);
}

MOE_INLINE void moe_read_nibbles(moe_run run, size_t offset, moe_weight_blocks *out) {
    moe_words packed[4];
    moe_read_own(run, offset, packed);
    moe_split_nibbles(packed, out);
}

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL: scale, perhaps an offset, perhaps 32 fifth bits, nibbles.
MOE_INLINE void moe_decode_nibble_block(moe_run run, bool offset, bool fifth,
                                        moe_weight_blocks *out) {
    static const uint8_t sixteen_if_set[16] = {0, 16, 16, 0, 16, 0, 0, 0, 16};
    out->scale[0] = moe_own_f16(run, 0);
    if (offset)
        out->offset[0] = moe_own_f16(run, 2);
    moe_read_nibbles(run, run.eight_blocks / 8 - 16, out);
    if (!fifth)
        return;
    moe_words top[4];
    moe_read_own(run, offset ? 4 : 2, top);
    MOE_EACH_WORD(i) {
        moe_words bits = moe_repeat_byte(top[0] >> i % 2 * 4, i / 2) & 0x08040201;
        out->codes[i] |= moe_lookup(sixteen_if_set, bits);
    }
}

MOE_INLINE void moe_decode_q8_0(moe_run run, moe_weight_blocks *out) {
    out->scale[0] = moe_own_f16(run, 0);
    moe_read_own(run, 2, out->codes);
    moe_read_own(run, 18, out->codes + 4);
    MOE_EACH_WORD(i) out->codes[i] ^= MOE_BYTES(0x80);
}

MOE_INLINE void moe_decode_mxfp4(moe_run run, moe_weight_blocks *out) {
    moe_words head[4];
    moe_read_own(run, 0, head);
    moe_reg scale = moe_reg_of_bits((head[0] & 0xFF) << 23);
    out->scale[0] = moe_reg_max(scale, moe_reg_splat(0x1p-127F)) * moe_reg_splat(0.5F);
    moe_read_nibbles(run, 1, out);
    moe_translate(MOE_E2M1_CODES, out);
}

// Adds, as bit `bit` of each code, one of 32 bytes that hold a bit for each of the 8 blocks.
MOE_INLINE void moe_add_top_bits(moe_run run, size_t offset, unsigned bit, moe_weight_blocks *out) {
    moe_words bits[8];
    moe_read_8(run, offset, 0, 0, 0, bits);
    MOE_EACH_WORD(i) out->codes[i] |= (bits[i] >> moe_places(run) & MOE_BYTES(1)) << bit;
}

// Two bits of each code, where 32 bytes serve 4 blocks.
MOE_INLINE void moe_read_pairs(moe_run run, size_t offset, moe_words out[8]) {
    moe_read_8(run, offset, 0, 0, 32, out);
    MOE_EACH_WORD(i) out[i] = out[i] >> moe_places(run) % 4 * 2 & MOE_BYTES(3);
}

// The two bytes of each block, out of 16, at the bottom of its lane.
MOE_INLINE moe_words moe_read_byte_pair(moe_run run, size_t offset) {
    moe_words words[4];
    moe_read(run, offset, 0, 4, 8, words);
    return words[0] >> moe_places(run) % 2 * 16;
}

MOE_INLINE void moe_decode_q2_k(moe_run run, moe_weight_blocks *out) {
    moe_words scales = moe_read_byte_pair(run, 0);
    MOE_UNROLL
    for (unsigned part = 0; part < 2; part++, scales >>= 8) {
        out->scale[part] = moe_shared_f16(run, 80) * moe_reg_of_ints(scales & 15);
        out->offset[part] = -(moe_shared_f16(run, 82) * moe_reg_of_ints(scales >> 4 & 15));
    }
    moe_read_pairs(run, 16, out->codes);
}

MOE_INLINE void moe_decode_q3_k(moe_run run, moe_weight_blocks *out) {
    moe_words place = moe_places(run), low[4], high[4];
    moe_read(run, 96, 0, 4, 0, low);
    moe_read(run, 104, 0, 0, 0, high);
    moe_words scales = (low[0] >> (place % 2 * 16 + place / 4 * 4) & 0x0F0F) |
                       (high[0] >> (place % 2 * 16 + place / 2 * 2) & 0x0303) << 4;
    out->scale[0] = moe_shared_f16(run, 108) * moe_reg_of_ints((scales & 63) - 32);
    out->scale[1] = moe_shared_f16(run, 108) * moe_reg_of_ints((scales >> 8) - 32);
    moe_read_pairs(run, 32, out->codes);
    moe_add_top_bits(run, 0, 2, out);
}

// Q4_K and Q5_K. The first four blocks have their 6-bit scale and minimum in a byte each. The
// others have a nibble each, and the top two bits of those same bytes.
MOE_INLINE void moe_decode_q4_k(moe_run run, bool fifth, moe_weight_blocks *out) {
    moe_words place = moe_places(run), head[4], early = moe_words_below(place, 4);
    moe_read(run, 0, 0, 0, 0, head);
    moe_words shift = place % 4 * 8, nibbles = head[3] >> shift;
    moe_words top_shift = shift + place / 4 * 2, own = 48 | (early & 15), rest = ~early & 15;
    moe_words scale = (head[1] >> top_shift & own) | (nibbles & rest);
    moe_words minimum = (head[2] >> top_shift & own) | (nibbles >> 4 & rest);
    out->scale[0] = moe_shared_f16(run, 0) * moe_reg_of_ints(scale);
    out->offset[0] = -(moe_shared_f16(run, 2) * moe_reg_of_ints(minimum));
    moe_read_8(run, fifth ? 48 : 16, 0, 32, 64, out->codes);
    MOE_EACH_WORD(i) out->codes[i] = out->codes[i] >> place % 2 * 4 & MOE_BYTES(15);
    if (fifth)
        moe_add_top_bits(run, 16, 4, out);
}

MOE_INLINE void moe_decode_q6_k(moe_run run, moe_weight_blocks *out) {
    moe_words scales = moe_read_byte_pair(run, 192), high[8];
    MOE_UNROLL
    for (unsigned part = 0; part < 2; part++) {
        moe_words scale = (moe_words)((moe_ints)(scales << (24 - 8 * part)) >> 24);
        out->scale[part] = moe_shared_f16(run, 208) * moe_reg_of_ints(scale);
    }
    moe_read_8(run, 0, 32, 0, 64, out->codes);
    moe_read_pairs(run, 128, high);
    moe_words shift = (moe_places(run) & 2) * 2;
    MOE_EACH_WORD(i) out->codes[i] = (out->codes[i] >> shift & MOE_BYTES(15)) | high[i] << 4;
}

MOE_INLINE void moe_decode_iq4_xs(moe_run run, moe_weight_blocks *out) {
    moe_words place = moe_places(run), head[4], packed[4];
    moe_read(run, 0, 0, 0, 0, head);
    moe_words scale = (head[1] >> place * 4 & 15) | (head[0] >> (12 + place * 2) & 48);
    out->scale[0] = moe_shared_f16(run, 0) * moe_reg_of_ints(scale - 32);
    moe_read(run, 8, 16, 32, 64, packed);
    moe_split_nibbles(packed, out);
    moe_translate(MOE_IQ4_CODES, out);
}

// Field `index` of a stream of four `bits`-wide numbers to a field, with each number in a byte.
MOE_INLINE moe_words moe_spread_field(const moe_words *stream, unsigned bits, unsigned index) {
    unsigned word = index * 4 * bits / 32, shift = index * 4 * bits % 32;
    moe_words field = stream[word] >> shift;
    if (shift + 4 * bits > 32)
        field |= stream[word + 1] << (32 - shift);
    uint32_t pair = (1U << 2 * bits) - 1, ones = ((1U << bits) - 1) * 0x00010001;
    field = (field & pair) | (field << (16 - 2 * bits) & pair << 16);
    return (field & ones) | (field << (8 - bits) & ones << 8);
}

// A little-endian stream of codes. Those that share a byte go to neighbouring words.
MOE_INLINE void moe_decode_stream(moe_run run, moe_block_form form, moe_weight_blocks *out) {
    unsigned bits = (unsigned)run.eight_blocks / 32, byte_bits = bits * form.stride;
    moe_words stream[8] = {0};
    moe_read_own(run, 0, stream);
    if (bits > 4)
        moe_read_own(run, 16, stream + 4);
    MOE_EACH_WORD(i) {
        unsigned index = i / form.stride;
        moe_words bytes = stream[index];
        if (byte_bits < 8)
            bytes = moe_spread_field(stream, byte_bits, index);
        if (form.stride > 1)
            bytes = bytes >> i % form.stride * bits & MOE_BYTES((1 << bits) - 1);
        out->codes[i] = bytes;
    }
}

// For groups of a block or more.
MOE_INLINE moe_reg moe_read_scales(const moe_weight_reader *reader, const uint8_t *from) {
    moe_words groups = moe_lane_index() * 2 >> reader->group_shift;
    if (__builtin_expect(reader->scale_type == MOE_BF16, 1))
        return moe_pick_bf16(from, groups);
    return moe_reg_permute(moe_load_numbers(reader->scale_type, from), groups);
}

MOE_INLINE void moe_decode_fp4_scales(const moe_weight_reader *reader, const uint8_t *from,
                                      unsigned parts, moe_weight_blocks *out) {
    moe_reg half = moe_reg_splat(0.5F), first = moe_load_numbers(reader->scale_type, from) * half;
    out->scale[0] = first;
    if (parts == 1)
        return;
    from += MOE_REG_LANES * reader->scale_bytes;
    moe_reg second = moe_load_numbers(reader->scale_type, from) * half;
    MOE_UNROLL
    for (unsigned part = 0; part < 2; part++) {
        moe_words index = moe_lane_index() * 2 + part;
        out->scale[part] = moe_reg_of_bits(moe_words_select(
            moe_words_below(index, MOE_REG_LANES), moe_words_of_bits(moe_reg_permute(first, index)),
            moe_words_of_bits(moe_reg_permute(second, index))));
    }
}

// Decoding fills the lanes beyond a row's last `cols` columns with whatever follows them.
MOE_INLINE void moe_clear_beyond(moe_block_form form, size_t cols, moe_weight_blocks *out) {
    if (__builtin_expect(cols >= MOE_RUN, 1))
        return;
    MOE_UNROLL
    for (unsigned part = 0; part < form.parts; part++) {
        moe_words live = moe_words_below(moe_lane_index() * MOE_BLOCK + part * 16, (uint32_t)cols);
        out->scale[part] = moe_reg_of_bits(moe_words_of_bits(out->scale[part]) & live);
        if (form.offset)
            out->offset[part] = moe_reg_of_bits(moe_words_of_bits(out->offset[part]) & live);
    }
}

MOE_INLINE void moe_decode(moe_block_layout block_layout, const moe_weight_reader *reader,
                           moe_block_cursor at, moe_run run, moe_weight_blocks *out) {
    moe_block_form form = MOE_LAYOUT[block_layout].form;
    out->scale[1] = out->offset[0] = out->offset[1] = moe_reg_zero();
    switch (block_layout) {
    case MOE_LAYOUT_Q4_0:
    case MOE_LAYOUT_Q4_1:
    case MOE_LAYOUT_Q5_0:
    case MOE_LAYOUT_Q5_1:
        moe_decode_nibble_block(run, form.offset, block_layout >= MOE_LAYOUT_Q5_0, out);
        break;
    case MOE_LAYOUT_IQ4_NL:
        moe_decode_nibble_block(run, false, false, out);
        moe_translate(MOE_IQ4_CODES, out);
        break;
    case MOE_LAYOUT_Q8_0:
        moe_decode_q8_0(run, out);
        break;
    case MOE_LAYOUT_Q2_K:
        moe_decode_q2_k(run, out);
        break;
    case MOE_LAYOUT_Q3_K:
        moe_decode_q3_k(run, out);
        break;
    case MOE_LAYOUT_Q4_K:
    case MOE_LAYOUT_Q5_K:
        moe_decode_q4_k(run, block_layout == MOE_LAYOUT_Q5_K, out);
        break;
    case MOE_LAYOUT_Q6_K:
        moe_decode_q6_k(run, out);
        break;
    case MOE_LAYOUT_IQ4_XS:
        moe_decode_iq4_xs(run, out);
        break;
    case MOE_LAYOUT_MXFP4:
        moe_decode_mxfp4(run, out);
        break;
    case MOE_LAYOUT_FP4_16:
    case MOE_LAYOUT_FP4_32:
        moe_decode_fp4_scales(reader, at.plane[MOE_SCALES], form.parts, out);
        moe_decode_stream(run, form, out);
        moe_translate(MOE_E2M1_CODES, out);
        break;
    default:
        out->scale[0] = out->scale[1] = moe_read_scales(reader, at.plane[MOE_SCALES]);
        out->offset[0] = out->offset[1] = moe_read_scales(reader, at.plane[MOE_OFFSETS]);
        moe_decode_stream(run, form, out);
    }
}

enum { MOE_PREFETCH_BYTES = 2048 };

// Decodes a run of a row that needs no guard, and asks for the bytes that are well ahead of it.
MOE_INLINE void moe_stream_run(moe_block_layout block_layout, const moe_weight_reader *reader,
                               size_t row, size_t run, moe_weight_blocks *weights) {
    moe_block_cursor at = moe_block_cursor_at(block_layout, reader, row, run);
    moe_prefetch(at.plane[MOE_CODES] + MOE_PREFETCH_BYTES,
                 (size_t)MOE_LAYOUT[block_layout].eight_blocks * MOE_REG_LANES / 8);
    if (block_layout >= MOE_LAYOUT_AFFINE_2)
        moe_prefetch(at.plane[MOE_SCALES] + MOE_PREFETCH_BYTES / 8, 1);
    if (block_layout >= MOE_LAYOUT_AFFINE_2 && MOE_LAYOUT[block_layout].form.offset)
        moe_prefetch(at.plane[MOE_OFFSETS] + MOE_PREFETCH_BYTES / 8, 1);
    moe_decode(block_layout, reader, at, moe_run_at(block_layout, at), weights);
}
