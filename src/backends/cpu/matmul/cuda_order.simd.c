// Integer weights times a few tokens, with the very roundings of backends/cuda/product.cuh.
//
// There each block gives one term, and a row's terms are added in ascending order. Here the terms
// are made with the lanes along a row, and then transposed, so that each lane adds up one row.
#include "backends/cpu/matmul/decode.h"

enum { MOST_RUNS = 16 };

// Some runs of as many rows as a register has lanes, and their terms for one token.
typedef struct {
    size_t first_row, rows, first_run, runs;
    const moe_token_blocks *token; // from the first run on
    moe_reg terms[MOST_RUNS][MOE_REG_LANES];
} patch;

// What the GPU multiplies the sum of the activations by.
MOE_INLINE moe_reg offset_of(moe_block_form form, const moe_weight_blocks *weights, size_t part,
                             float factor) {
    moe_reg scale = weights->scale[part], offset = weights->offset[part];
    if (!form.is_signed)
        return (form.offset ? offset : (moe_reg)(scale * -(float)form.zero)) * factor;
    return (form.offset ? moe_reg_fma(moe_reg_splat(form.zero), scale, offset) : moe_reg_zero()) *
           factor;
}

MOE_INLINE moe_reg term_of(moe_block_form form, float factor, const moe_weight_blocks *weights,
                           const moe_token_blocks *token) {
    bool wide = moe_is_wide(form);
    size_t parts = form.parts == 2 ? 2 : 1;
    moe_reg dots[2] = {0}, totals[2] = {0};
    MOE_UNROLL
    for (size_t part = 0; part < parts; part++) {
        moe_words dot = form.zero ? token->part[part].start : (moe_words){0};
        MOE_EACH_WORD(i)
        if (i * parts / MOE_BLOCK_WORDS == part)
            dot = moe_dot(dot, moe_dot_codes(weights->codes[i], wide), token->codes[i], wide);
        totals[part] = token->part[part].total;
        dots[part] = moe_reg_of_ints(moe_dot_result(dot, wide));
        if (form.zero && !form.is_signed)
            dots[part] = moe_reg_fma(moe_reg_splat(form.zero), totals[part], dots[part]);
    }
    // Where only the CPU works in halves. All four are whole numbers that a float holds exactly.
    if (parts == 2 && !form.halved) {
        dots[0] += dots[1];
        totals[0] += totals[1];
    }
    moe_reg term = moe_reg_fma(weights->scale[0] * factor, dots[0],
                               offset_of(form, weights, 0, factor) * totals[0]);
    if (parts == 1 || !form.halved)
        return term;
    return moe_reg_fma(weights->scale[1] * factor, dots[1],
                       moe_reg_fma(offset_of(form, weights, 1, factor), totals[1], term));
}

// Makes the terms of the first rows, those that need no guard, and returns their number. The scalar
// reference has one plain path for all.
#ifdef MOE_ISA_SCALAR
static size_t stream_open_rows(const moe_weight_reader *reader, patch *p) {
    (void)reader, (void)p;
    return 0;
}
#else
MOE_INLINE void stream_rows(moe_block_layout layout, const moe_weight_reader *restrict reader,
                            patch *restrict p, size_t rows) {
    moe_block_form form = moe_layout_form(layout);
    MOE_KEEP_ROLLED
    for (size_t row = 0; row < rows; row++) {
        MOE_KEEP_ROLLED
        for (size_t i = 0, run = p->first_run; i < p->runs; i++, run++) {
            moe_weight_blocks weights;
            moe_stream_run(layout, reader, p->first_row + row, run, &weights);
            if (moe_has_scale_plane(layout) && form.halved) // a row may end within a block
                moe_clear_beyond(form, reader->cols - run * MOE_RUN, &weights);
            p->terms[i][row] = term_of(form, reader->factor, &weights, &p->token[i]);
        }
    }
}

#define DEFINE_STREAMER(name, ...)                                                      \
    static void stream_##name(const moe_weight_reader *reader, patch *p, size_t rows) { \
        stream_rows(MOE_LAYOUT_##name, reader, p, rows);                                \
    }
MOE_VECTOR_LAYOUTS(DEFINE_STREAMER)

static size_t stream_open_rows(const moe_weight_reader *reader, patch *p) {
#define LIST_STREAMER(name, ...) stream_##name,
    static void (*const streamers[])(const moe_weight_reader *, patch *,
                                     size_t) = {MOE_VECTOR_LAYOUTS(LIST_STREAMER)};
    size_t rows = moe_min(moe_max(reader->guarded_row, p->first_row) - p->first_row, p->rows);
    if (rows)
        streamers[reader->layout](reader, p, rows);
    return rows;
}
#endif

static void make_terms(const moe_weight_reader *reader, patch *p) {
    for (size_t row = stream_open_rows(reader, p); row < MOE_REG_LANES; row++)
        for (size_t i = 0; i < p->runs; i++) {
            p->terms[i][row] = moe_reg_zero();
            if (row >= p->rows)
                continue;
            moe_weight_blocks weights;
            MOE_ISA_NAME(moe_unpack)
            (reader, p->first_row + row, 1, (p->first_run + i) * MOE_RUN, &weights);
            p->terms[i][row] = term_of(reader->form, reader->factor, &weights, &p->token[i]);
        }
}

static moe_reg add_terms(moe_reg sums, const patch *p, size_t row_blocks) {
    for (size_t run = 0; run < p->runs; run++) {
        moe_reg by_block[MOE_REG_LANES];
        float steps[MOE_REG_LANES];
        moe_transpose(by_block, sizeof *by_block, p->terms[run], sizeof *by_block);
        moe_reg_store(steps, p->token[run].scale);
        size_t blocks = moe_min(row_blocks - (p->first_run + run) * MOE_REG_LANES, MOE_REG_LANES);
        for (size_t i = 0; i < blocks; i++)
            sums = moe_reg_fma(by_block[i], moe_reg_splat(steps[i]), sums);
    }
    return sums;
}

// Tokens after the first find the rows in the cache.
void MOE_ISA_NAME(moe_cuda_order_codes)(const moe_tile *tile, void *scratch) {
    (void)scratch;
    const moe_weight_reader reader = MOE_ISA_NAME(moe_weight_reader_of)(tile->weights);
    size_t runs = moe_ceil_div(reader.cols, MOE_RUN), blocks = moe_ceil_div(reader.cols, MOE_BLOCK);
    for (moe_plane plane = 0; plane < MOE_PLANES && reader.stride[plane]; plane++)
        for (size_t at = 0; at < MOE_PREFETCH_BYTES / (plane ? 8 : 1); at += MOE_CACHE_LINE)
            moe_prefetch(reader.plane[plane] + tile->first_row * reader.stride[plane] + at, 1);
    patch p;
    for (size_t done = 0; done < tile->rows; done += p.rows) {
        p.first_row = tile->first_row + done;
        p.rows = moe_min(tile->rows - done, MOE_REG_LANES);
        for (size_t t = 0; t < tile->in->count; t++) {
            moe_reg sums = moe_reg_zero();
            for (p.first_run = 0; p.first_run < runs; p.first_run += p.runs) {
                p.runs = moe_min(runs - p.first_run, MOST_RUNS);
                p.token = (const moe_token_blocks *)moe_prepared_token(tile->in, t) + p.first_run;
                make_terms(&reader, &p);
                sums = add_terms(sums, &p, blocks);
            }
            moe_reg_store_part(tile->out[t] + tile->first_out + done, sums, p.rows);
        }
    }
}
