// Loads for the vector decoders. A run is the consecutive blocks that fill a register, one to a
// lane.
#pragma once

#include "backends/cpu/matmul/weight_reader.h"

// Where a run lies in each plane. The codes are those of the last multiple of 8 blocks.
typedef struct {
    const uint8_t *plane[MOE_PLANES];
    size_t block; // the run's first, within its row
    size_t row;
} moe_block_cursor;

// The most bytes that decoding reads from a cursor, in a plane of codes and in one of scales.
enum {
    MOE_EIGHTS = (MOE_REG_LANES + 7) / 8,
    MOE_CODES_REACH = MOE_EIGHTS * 272 + 32,
    MOE_SCALES_REACH = 2 * sizeof(moe_reg),
};

MOE_INLINE moe_block_cursor moe_block_cursor_at(moe_block_layout layout,
                                                const moe_weight_reader *reader, size_t row,
                                                size_t run) {
    size_t block = run * MOE_REG_LANES, eights = MOE_REG_LANES < 8 ? block / 8 : run * MOE_EIGHTS;
    const uint8_t *codes = reader->plane[MOE_CODES] + row * reader->stride[MOE_CODES] +
                           eights * moe_eight_blocks(layout);
    moe_block_cursor at = {{codes, codes, codes}, block, row}; // absent planes are never read
    if (!moe_has_scale_plane(layout))
        return at;
    size_t skip = (block * 2 >> reader->group_shift) * reader->scale_bytes;
    size_t scales = row * reader->stride[MOE_SCALES] + skip;
    at.plane[MOE_SCALES] = reader->plane[MOE_SCALES] + scales;
    if (moe_has_bias_plane(layout))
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

MOE_INLINE moe_run moe_run_at(moe_block_layout layout, moe_block_cursor at) {
    return (moe_run){.bytes = at.plane[MOE_CODES],
                     .eight_blocks = moe_eight_blocks(layout),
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

// The word of each block, out of 8.
MOE_INLINE moe_words moe_read_word(moe_run run, size_t offset) {
    moe_words words[4];
    moe_read(run, offset, 4, 8, 16, words);
    return words[0];
}

// The two bytes of each block, out of 16, at the bottom of its lane.
MOE_INLINE moe_words moe_read_byte_pair(moe_run run, size_t offset) {
    moe_words words[4];
    moe_read(run, offset, 0, 4, 8, words);
    return words[0] >> moe_places(run) % 2 * 16;
}

// Likewise its one byte, out of 8.
MOE_INLINE moe_words moe_read_byte(moe_run run, size_t offset) {
    moe_words words[4];
    moe_read(run, offset, 0, 0, 4, words);
    return words[0] >> moe_places(run) % 4 * 8;
}

MOE_INLINE moe_reg moe_own_f16(moe_run run, size_t offset) {
    size_t step = run.eight_blocks / 8;
    return moe_gather_f16(run.bytes + run.first * step + offset, step);
}

MOE_INLINE moe_reg moe_shared_f16(moe_run run, size_t offset) {
    return moe_gather_eighths_f16(run.bytes + offset, run.eight_blocks);
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares i
#define MOE_EACH_WORD(i) MOE_UNROLL for (unsigned i = 0; (i) < MOE_BLOCK_WORDS; (i)++)

MOE_INLINE void moe_translate(const uint8_t table[16], moe_weight_blocks *out) {
    MOE_EACH_WORD(i) out->codes[i] = moe_lookup(table, out->codes[i]);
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
