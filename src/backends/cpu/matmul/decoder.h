// What the vector decoders are written with. Each lane reads the same bytes of a row of its own.
#pragma once

#include "backends/cpu/matmul/weight_reader.h"

// A block whose integer sums are made, and not yet folded.
typedef struct {
    moe_weight_block weights; // without its codes
    moe_reg sums[2];
    const moe_token_superblock *token;
    size_t block;
} moe_summed_block;

// Where a superblock of a register of rows lies in each plane, and what becomes of its blocks.
typedef struct {
    const uint8_t *plane[MOE_OFFSETS + 1];
    size_t stride[MOE_OFFSETS + 1];
    size_t blocks;

    // Constants, once a decoder is inlined.
    moe_block_layout layout;
    bool multiplies; // by the tokens, in place of storing the blocks

    moe_weight_block *out;
    const moe_token_superblock *tokens;
    size_t count;
    moe_reg sums[MOE_FUSED_TOKENS]; // of each token
    moe_summed_block pending;       // see moe_multiply_block; it starts with scales of 0
} moe_decoder;

// `count` words of codes from byte `offset` on. Reads are of 16 bytes or more.
MOE_INLINE void moe_read(const moe_decoder *d, size_t offset, unsigned count, moe_words *out) {
    const uint8_t *from = d->plane[MOE_CODES] + offset;
    unsigned eights = (count + 3) / 8;
    MOE_EACH(i, eights)
        moe_gather_8(from + (size_t)32 * i, d->stride[MOE_CODES], out + (size_t)8 * i);
    if (count > 8 * eights)
        moe_gather(from + (size_t)32 * eights, d->stride[MOE_CODES], out + (size_t)8 * eights);
}

// Number `index` of a stream of `bits`-wide numbers, none of which straddles two words.
MOE_INLINE moe_words moe_field(const moe_words *stream, unsigned bits, unsigned index) {
    return stream[index * bits / 32] >> index * bits % 32 & ((1U << bits) - 1);
}

MOE_INLINE moe_reg moe_read_f16(const moe_decoder *d, size_t offset) {
    moe_words words[4];
    moe_read(d, offset, 1, words);
    return moe_reg_of_halves(words[0]);
}

// As moe_from_e8m0, but for its NaN, which is infinite here.
MOE_INLINE moe_reg moe_reg_of_e8m0(moe_words bytes) {
    return moe_reg_max(moe_reg_of_bits(bytes << 23), moe_reg_splat(0x1p-127F));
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

MOE_INLINE void moe_fold_pending(moe_decoder *d) {
    if (MOE_FUSED_TOKENS == 1) {
        moe_block_form form = moe_layout_form(d->layout);
        const moe_summed_block *pending = &d->pending;
        d->sums[0] = moe_fold(form, d->sums[0], pending->sums[0], pending->sums[form.parts - 1],
                              &pending->weights, pending->token, pending->block);
    }
}

// A single token's block is folded after the next one's products, so that it need not wait for its
// own.
MOE_INLINE void moe_multiply_block(moe_decoder *d, size_t block, moe_weight_block *weights) {
    moe_block_form form = moe_layout_form(d->layout);
    unsigned parts = form.parts, words = MOE_BLOCK_WORDS / parts;
    if (moe_layout_bits(d->layout))
        moe_finish_scales(form.codes, 1, weights);
    MOE_EACH(t, MOE_FUSED_TOKENS) {
        if (t && t == d->count)
            return;
        const moe_token_superblock *token = d->tokens + t;
        moe_reg sums[2];
        MOE_EACH(part, parts) {
            // One chain of a block's dot products would take longer than decoding it.
            bool two_chains = parts == 1 && !moe_dot_sums_shorts(moe_is_wide(form));
            moe_words dots[2] = {moe_dot_start(form, token, part, block)};
            MOE_EACH(i, words) {
                unsigned word = part * words + i;
                moe_words *dot = &dots[two_chains ? i % 2 : 0];
                *dot = moe_dot_each(*dot, weights->codes[word], &token->codes[block][word],
                                    moe_is_wide(form));
            }
            sums[part] = moe_part_sum(form, dots[0] + dots[1], token, part, block);
        }
        if (MOE_FUSED_TOKENS > 1) {
            d->sums[t] =
                moe_fold(form, d->sums[t], sums[0], sums[parts - 1], weights, token, block);
            continue;
        }
        moe_fold_pending(d);
#ifdef MOE_ISA_AVX2
        MOE_HIDE(d->sums[0]);
#endif
        d->pending.token = token;
        d->pending.block = block;
        MOE_EACH(part, parts)
            d->pending.sums[part] = sums[part];
        unsigned halves = form.codes.halved ? 2 : 1;
        MOE_EACH(half, halves) {
            d->pending.weights.scale[half] = weights->scale[half];
            if (form.codes.offset)
                d->pending.weights.offset[half] = weights->offset[half];
        }
    }
}

// Each block asks for a later superblock of an eighth of the rows.
MOE_INLINE void moe_prefetch_rows(const moe_decoder *d, size_t block) {
    size_t bytes = moe_superblock_bytes(d->layout), distance = moe_max(3 * bytes, 256);
    unsigned lines = (unsigned)moe_ceil_div(bytes, MOE_CACHE_LINE);
    MOE_EACH(i, (MOE_REG_LANES + 7) / 8) {
        const uint8_t *row =
            d->plane[MOE_CODES] + (block * MOE_REG_LANES / 8 + i) * d->stride[MOE_CODES];
        MOE_EACH(line, lines)
            __builtin_prefetch(row + distance + (size_t)line * MOE_CACHE_LINE);
    }
}

// Every decoder hands over its blocks here, in order.
MOE_INLINE void moe_put_block(moe_decoder *d, size_t block, moe_weight_block *weights) {
    moe_code_form form = moe_layout_form(d->layout).codes;
    unsigned halves = form.halved ? 2 : 1;
    moe_prefetch_rows(d, block);
    if (d->multiplies) {
        moe_multiply_block(d, block, weights);
        return;
    }
    moe_weight_block *out = d->out + block * MOE_PANEL_REGS;
    MOE_EACH(i, MOE_BLOCK_WORDS)
        out->codes[i] = weights->codes[i];
    MOE_EACH(half, halves) {
        out->scale[half] = weights->scale[half];
        if (form.offset)
            out->offset[half] = weights->offset[half];
    }
}

// The codes that nibbles stand for.
MOE_INLINE moe_words moe_levels(const uint8_t levels[16], bool wide, moe_words nibbles) {
    uint8_t codes[16]; // folded into a constant
    MOE_EACH(i, 16)
        codes[i] = (uint8_t)moe_dot_codes(moe_words_splat(levels[i]), wide)[0];
    return moe_lookup(codes, nibbles & MOE_BYTES(15));
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the variable
#define MOE_EACH_BLOCK(block, d) \
    MOE_KEEP_ROLLED for (size_t block = 0; (block) < (d)->blocks; (block)++)
