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

// The registers of the sum take turns by rotating, which its tree does not notice.
MOE_INLINE void stream_one(moe_coding coding, moe_reader reader, const moe_tile *tile,
                           size_t rows) {
    size_t runs = moe_ceil_div(reader.cols, MOE_RUN), first_row = tile->first_row;
    const moe_token_blocks *token = tile->in->prepared;
    float *out = tile->out[0] + tile->first_out;
    for (size_t i = 0; i < rows; i++) {
        moe_vec sum = moe_vec_zero();
        for (size_t run = 0; run < runs; run++) {
            moe_weight_blocks weights;
            read_run(coding, &reader, first_row + i, run, &weights);
            moe_reg last = add_run(MOE_CODING[coding].form, sum.reg[0], &weights, &token[run]);
            MOE_UNROLL
            for (size_t reg = 1; reg < MOE_VEC_REGS; reg++)
                sum.reg[reg - 1] = sum.reg[reg];
            sum.reg[MOE_VEC_REGS - 1] = last;
        }
        out[i] = MOE_FINISH(moe_vec_sum(sum), reader.factor);
    }
}

MOE_INLINE void stream_row(moe_coding coding, const moe_reader *reader, const moe_tile *tile,
                           size_t index, bool guarded) {
    moe_block_form form = MOE_CODING[coding].form;
    size_t tokens = tile->in->count, row = tile->first_row + index;
    size_t stride = moe_round_up(reader->cols, MOE_STRETCH) / MOE_RUN;
    const moe_token_blocks *prepared = tile->in->prepared;
    moe_vec sums[MOE_STREAM_TOKENS];
    MOE_UNROLL
    for (size_t t = 0; t < MOE_STREAM_TOKENS; t++)
        sums[t] = moe_vec_zero();
    for (size_t run = 0; run * MOE_RUN < reader->cols; run++) {
        moe_weight_blocks weights;
        if (guarded) {
            weights = (moe_weight_blocks){0};
            MOE_ISA_NAME(moe_unpack)(reader, row, 1, run * MOE_RUN, &weights);
            make_ready(form, &weights);
        } else {
            read_run(coding, reader, row, run, &weights);
        }
        for (size_t t = 0; t < tokens; t++) {
            moe_reg *sum = &sums[t].reg[run % MOE_VEC_REGS];
            *sum = add_run(form, *sum, &weights, &prepared[t * stride + run]);
        }
    }
    for (size_t t = 0; t < tokens; t++)
        tile->out[t][tile->first_out + index] = MOE_FINISH(moe_vec_sum(sums[t]), reader->factor);
}

MOE_INLINE void stream_rows(moe_coding coding, moe_reader reader, const moe_tile *tile,
                            size_t rows) {
    if (tile->in->count == 1) {
        stream_one(coding, reader, tile, rows);
        return;
    }
    for (size_t i = 0; i < rows; i++)
        stream_row(coding, &reader, tile, i, false);
}

// Streams the rows that need no guard, and returns their number. The scalar reference has one
// plain path for all.
#ifdef MOE_ISA_SCALAR
static size_t stream_open_rows(const moe_reader *reader, const moe_tile *tile) {
    (void)reader;
    (void)tile;
    return 0;
}
#else
typedef void streamer(const moe_reader *reader, const moe_tile *tile, size_t rows);

#define DEFINE_STREAMER(name, ...)                                                           \
    static void stream_##name(const moe_reader *reader, const moe_tile *tile, size_t rows) { \
        stream_rows(MOE_CODING_##name, *reader, tile, rows);                                 \
    }
MOE_CODINGS(DEFINE_STREAMER)

static size_t stream_open_rows(const moe_reader *reader, const moe_tile *tile) {
#define LIST_STREAMER(name, ...) stream_##name,
    static streamer *const streamers[] = {MOE_CODINGS(LIST_STREAMER)};
    size_t rows =
        moe_min(tile->rows, moe_max(reader->guarded_row, tile->first_row) - tile->first_row);
    streamers[reader->coding](reader, tile, rows);
    return rows;
}
#endif

void MOE_ISA_NAME(moe_stream_codes)(const moe_tile *tile, void *scratch) {
    (void)scratch;
    moe_reader reader = MOE_ISA_NAME(moe_reader_of)(tile->weights);
    for (size_t i = stream_open_rows(&reader, tile); i < tile->rows; i++)
        stream_row(reader.coding, &reader, tile, i, true);
}
