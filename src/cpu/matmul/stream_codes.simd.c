// Integer weights times a few tokens, in one pass over the bytes as they are stored.
#include "cpu/matmul/decode.h"

enum { PREFETCH_BYTES = 2048 };

MOE_INLINE void make_ready(moe_block_form form, moe_weight_blocks *weights) {
    MOE_EACH_WORD(i) weights->codes[i] = moe_dot_codes(weights->codes[i], moe_is_wide(form));
    MOE_UNROLL
    for (size_t part = 0; part < 2; part++)
        weights->offset[part] = moe_centered(form, weights->scale[part], weights->offset[part]);
}

MOE_INLINE moe_reg add_run(moe_block_form form, moe_reg sum, const moe_weight_blocks *weights,
                           const moe_token_blocks *token) {
    size_t parts = form.parts == 2 ? 2 : 1, words = MOE_BLOCK_WORDS / parts;
    MOE_UNROLL
    for (size_t part = 0; part < parts; part++) {
        moe_words dot = form.zero ? token->part[part].start : (moe_words){0};
        MOE_EACH_WORD(i)
        if (i / words == part)
            dot = moe_dot(dot, weights->codes[i], token->codes[i], moe_is_wide(form));
        sum = moe_fold(form, sum, dot, weights->scale[part], weights->offset[part], token->scale,
                       token->part[part].total);
    }
    return sum;
}

MOE_INLINE void read_run(moe_coding coding, const moe_reader *reader, size_t row, size_t run,
                         moe_weight_blocks *weights) {
    moe_cursor at = moe_cursor_at(coding, reader, row, run * MOE_REG_LANES);
    moe_prefetch(at.plane[MOE_CODES] + PREFETCH_BYTES,
                 (size_t)MOE_CODING[coding].eight_blocks * MOE_REG_LANES / 8);
    if (coding >= MOE_CODING_AFFINE_2)
        moe_prefetch(at.plane[MOE_SCALES] + PREFETCH_BYTES / 8, 1);
    if (coding >= MOE_CODING_AFFINE_2 && MOE_CODING[coding].form.offset)
        moe_prefetch(at.plane[MOE_OFFSETS] + PREFETCH_BYTES / 8, 1);
    moe_decode(coding, reader, at, weights);
    make_ready(MOE_CODING[coding].form, weights);
}

// The rows of a tile, where `together` of the matrix's may count as one.
typedef struct {
    moe_reader reader;
    size_t rows, together;
    const moe_tile *tile;
} stream;

MOE_INLINE void store_sum(const stream *s, moe_vec sum, size_t token, size_t row) {
    float *out = s->tile->out[token] + s->tile->first_out + row * s->together;
    if (s->together == 1) {
        *out = MOE_FINISH(moe_vec_sum(sum), s->reader.factor);
        return;
    }
    // One register alone is in use, and each row has its own few lanes and the top of the tree.
    moe_reg sums = sum.reg[0];
    for (size_t reg = 1; reg < MOE_VEC_REGS; reg++)
        sums += sum.reg[reg];
    size_t lanes = s->tile->in->cols / MOE_BLOCK;
    for (uint32_t half = (uint32_t)lanes / 2; half; half /= 2)
        sums += moe_reg_permute(sums, moe_lane_index() + half);
    float all[MOE_REG_LANES];
    moe_reg_store(all, MOE_FINISH(sums, s->reader.factor));
    MOE_KEEP_ROLLED
    for (size_t i = 0; i < s->together; i++)
        out[i] = all[i * lanes];
}

// The sums are zero before and after.
MOE_INLINE void stream_row(moe_coding coding, const stream *s, size_t row, bool guarded,
                           moe_vec *sums) {
    moe_block_form form = MOE_CODING[coding].form;
    size_t tokens = s->tile->in->count, cols = s->reader.cols;
    size_t stride = moe_token_bytes(s->tile->in->cols, true) / sizeof(moe_token_blocks);
    const moe_token_blocks *prepared = s->tile->in->prepared;
    for (size_t run = 0; run * MOE_RUN < cols; run++) {
        moe_weight_blocks weights;
        if (guarded) {
            weights = (moe_weight_blocks){0};
            MOE_ISA_NAME(moe_unpack)
            (&s->reader, s->tile->first_row + row, 1, run * MOE_RUN, &weights);
            make_ready(form, &weights);
        } else {
            read_run(coding, &s->reader, row, run, &weights);
        }
        MOE_KEEP_ROLLED
        for (size_t t = 0; t < tokens; t++) {
            moe_reg *sum = &sums[t].reg[run % MOE_VEC_REGS];
            *sum = add_run(form, *sum, &weights, &prepared[t * stride + run]);
        }
    }
    MOE_KEEP_ROLLED
    for (size_t t = 0; t < tokens; t++) {
        store_sum(s, sums[t], t, row);
        sums[t] = moe_vec_zero();
    }
}

// Streams rows that need no guard, and returns their number. The scalar reference has one plain
// path for all.
#ifdef MOE_ISA_SCALAR
static size_t stream_open_rows(stream s) {
    (void)s;
    return 0;
}
#else
// Two distant rows go at once, since one stream of reads does not reach the memory's rate. The
// registers of a sum take turns by rotating, which its tree does not notice.
MOE_INLINE void stream_one_token(moe_coding coding, stream s) {
    enum { STREAMS = 2 };
    size_t runs = moe_ceil_div(s.reader.cols, MOE_RUN), apart = s.rows / STREAMS;
    const moe_token_blocks *token = s.tile->in->prepared;
    for (size_t row = 0; row + apart < s.rows; row++) {
        moe_vec sums[STREAMS] = {moe_vec_zero(), moe_vec_zero()};
        for (size_t run = 0; run < runs; run++) {
            MOE_UNROLL
            for (size_t i = 0; i < STREAMS; i++) {
                moe_weight_blocks weights;
                read_run(coding, &s.reader, row + i * apart, run, &weights);
                moe_reg last =
                    add_run(MOE_CODING[coding].form, sums[i].reg[0], &weights, &token[run]);
                MOE_UNROLL
                for (size_t reg = 1; reg < MOE_VEC_REGS; reg++)
                    sums[i].reg[reg - 1] = sums[i].reg[reg];
                sums[i].reg[MOE_VEC_REGS - 1] = last;
            }
        }
        store_sum(&s, sums[0], 0, row);
        store_sum(&s, sums[1], 0, row + apart);
    }
}

MOE_INLINE void stream_rows(moe_coding coding, stream s) {
    if (s.tile->in->count == 1) {
        stream_one_token(coding, s);
        return;
    }
    moe_vec sums[MOE_STREAM_TOKENS] = {0};
    for (size_t i = 0; i < s.rows; i++)
        stream_row(coding, &s, i / 2 + i % 2 * moe_ceil_div(s.rows, 2), false, sums);
}

#define DEFINE_STREAMER(name, ...)               \
    static void stream_##name(const stream *s) { \
        stream_rows(MOE_CODING_##name, *s);      \
    }
MOE_CODINGS(DEFINE_STREAMER)

static size_t stream_open_rows(stream s) {
#define LIST_STREAMER(name, ...) stream_##name,
    static void (*const streamers[])(const stream *) = {MOE_CODINGS(LIST_STREAMER)};
    size_t first = s.tile->first_row, open = moe_max(s.reader.guarded_row, first) - first;
    s.together = moe_rows_in_run(s.reader.cols);
    s.rows = moe_min(s.rows, open) / s.together;
    s.reader.cols *= s.together;
    for (moe_plane plane = 0; plane < MOE_PLANES && s.reader.stride[plane]; plane++) {
        s.reader.plane[plane] += first * s.reader.stride[plane];
        s.reader.stride[plane] *= s.together;
    }
    // The loops ask only for bytes that are well ahead of them.
    for (size_t at = 0; at < PREFETCH_BYTES; at += MOE_CACHE_LINE) {
        moe_prefetch(s.reader.plane[MOE_CODES] + at, 1);
        moe_prefetch(s.reader.plane[MOE_CODES] + s.rows / 2 * s.reader.stride[MOE_CODES] + at, 1);
    }
    streamers[s.reader.coding](&s);
    return s.rows * s.together;
}
#endif

void MOE_ISA_NAME(moe_stream_codes)(const moe_tile *tile, void *scratch) {
    (void)scratch;
    stream s = {MOE_ISA_NAME(moe_reader_of)(tile->weights), tile->rows, 1, tile};
    moe_vec sums[MOE_STREAM_TOKENS] = {0};
    for (size_t row = stream_open_rows(s); row < s.rows; row++)
        stream_row(s.reader.coding, &s, row, true, sums);
}
