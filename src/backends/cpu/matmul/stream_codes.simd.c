// Integer weights times a few tokens, in one pass over the bytes as they are stored.
#include "backends/cpu/matmul/decode.h"

enum {
    AT_ONCE = MOE_REGISTERS / 16, // rows that meet a lone token together
    // Rows from distant places take turns, since one stream of reads does not reach the memory's
    // rate.
    STREAMS = 2 * AT_ONCE,
};

// As many rows as a register has lanes, whose sums are finished together. Where `together` of the
// matrix's rows fit in one run, they count as one.
typedef struct {
    moe_weight_reader reader;
    const moe_tile *tile;
    size_t together;
    size_t count, rows[MOE_REG_LANES];
    moe_vec running[MOE_STREAM_TOKENS]; // zero between rows
    moe_reg sums[MOE_STREAM_TOKENS][MOE_REG_LANES];
} row_group;

typedef struct {
    moe_words part[2];
} dots;

MOE_INLINE dots dot_run(moe_block_form form, const moe_weight_blocks *weights,
                        const moe_token_blocks *token) {
    size_t parts = form.parts == 2 ? 2 : 1, words = MOE_BLOCK_WORDS / parts;
    dots result = {0};
    MOE_UNROLL
    for (size_t part = 0; part < parts; part++) {
        moe_words dot = form.zero ? token->part[part].start : (moe_words){0};
        MOE_EACH_WORD(i)
        if (i / words == part)
            dot = moe_dot(dot, weights->codes[i], token->codes[i], moe_is_wide(form));
        result.part[part] = dot;
    }
    return result;
}

MOE_INLINE moe_reg fold_run(moe_block_form form, moe_reg sum, dots products,
                            const moe_weight_blocks *weights, const moe_token_blocks *token) {
    size_t parts = form.parts == 2 ? 2 : 1;
    MOE_UNROLL
    for (size_t part = 0; part < parts; part++)
        sum = moe_fold(form, sum, products.part[part], weights->scale[part], weights->offset[part],
                       token->scale, token->part[part].total);
    return sum;
}

MOE_INLINE void read_run(moe_block_layout layout, const moe_weight_reader *reader, size_t row,
                         size_t run, moe_weight_blocks *weights) {
    moe_stream_run(layout, reader, row, run, weights);
    moe_make_ready(moe_layout_form(layout), weights);
}

// A guarded row may end at a plane's very end.
MOE_INLINE void stream_row(moe_block_layout layout, moe_block_form form,
                           const moe_weight_reader *reader, row_group *group, size_t member,
                           bool guarded) {
    moe_vec *sums = group->running;
    const moe_operand *in = group->tile->in;
    size_t tokens = in->count, row = group->rows[member];
    size_t stride = moe_token_bytes(in->cols, true) / sizeof(moe_token_blocks);
    const moe_token_blocks *prepared = in->prepared;
    for (size_t run = 0; run * MOE_RUN < reader->cols; run++) {
        moe_weight_blocks weights;
        if (guarded) {
            weights = (moe_weight_blocks){0};
            size_t in_matrix = group->tile->first_row + row;
            MOE_ISA_NAME(moe_unpack)(reader, in_matrix, 1, run * MOE_RUN, &weights);
            moe_make_ready(form, &weights);
        } else {
            read_run(layout, reader, row, run, &weights);
            moe_clear_beyond(form, reader->cols - run * MOE_RUN, &weights);
        }
        const moe_token_blocks *token = prepared + run;
        size_t t = 0;
        MOE_KEEP_ROLLED
        do {
            moe_reg *sum = &sums[t].reg[run % MOE_VEC_REGS];
            *sum = fold_run(form, *sum, dot_run(form, &weights, token), &weights, token);
            token += stride;
        } while (++t < tokens);
    }
    MOE_KEEP_ROLLED
    for (size_t t = 0; t < tokens; t++) {
        group->sums[t][member] = moe_vec_fold(sums[t]);
        sums[t] = moe_vec_zero();
    }
}

// With the rows in the lanes, the rest of each tree is plain additions. Short rows have their own
// few registers, and the top of the tree.
MOE_INLINE void finish_rows(const row_group *group, size_t together) {
    const moe_tile *tile = group->tile;
    size_t each = MOE_REG_LANES / together;
    for (size_t t = 0; t < tile->in->count; t++) {
        moe_reg sums[MOE_REG_LANES];
        moe_transpose(sums, sizeof *sums, group->sums[t], sizeof *sums);
        for (size_t part = 0; part < together; part++) {
            moe_reg *own = sums + part * each;
            for (size_t half = each / 2; half; half /= 2)
                for (size_t i = 0; i < half; i++)
                    own[i] += own[i + half];
            float *out = tile->out[t] + tile->first_out + part, results[MOE_REG_LANES];
            moe_reg_store(results, MOE_FINISH(*own, group->reader.factor));
            MOE_UNROLL
            for (size_t i = 0; i < MOE_REG_LANES; i++)
                if (i < group->count)
                    out[group->rows[i] * together] = results[i];
        }
    }
}

// The usual cases have their trees unrolled.
static void finish(const row_group *group) {
    enum { HEAD_COLS = 128, HEAD_ROWS = (MOE_RUN + HEAD_COLS - 1) / HEAD_COLS };
    if (group->together == 1)
        finish_rows(group, 1);
    else if (group->together == HEAD_ROWS)
        finish_rows(group, HEAD_ROWS);
    else
        finish_rows(group, group->together);
}

// Streams rows that need no guard, and returns their number. The scalar reference has one plain
// path for all.
#ifdef MOE_ISA_SCALAR
static size_t stream_open_rows(row_group *group) {
    (void)group;
    return 0;
}
#else
// The registers of a sum take turns by rotating, which its tree does not notice. No branch may come
// between decoding and the products, or all the codes would have to wait in registers.
MOE_INLINE moe_vec add_run(moe_block_layout layout, const moe_weight_reader *reader, size_t row,
                           size_t run, const moe_token_blocks *token, moe_vec sum) {
    moe_block_form form = moe_layout_form(layout);
    moe_weight_blocks weights;
    read_run(layout, reader, row, run, &weights);
    dots products = dot_run(form, &weights, token);
    moe_clear_beyond(form, reader->cols - run * MOE_RUN, &weights);
    moe_reg last = fold_run(form, sum.reg[0], products, &weights, token);
    MOE_VEC_RETURN(i + 1 < MOE_VEC_REGS ? sum.reg[(i + 1) % MOE_VEC_REGS] : last);
}

MOE_INLINE void stream_one_token(moe_block_layout layout, const moe_weight_reader *reader,
                                 row_group *group) {
    const moe_token_blocks *token = group->tile->in->prepared;
    MOE_KEEP_ROLLED
    for (size_t first = 0; first < group->count; first += AT_ONCE) {
        moe_vec sums[AT_ONCE] = {0};
        for (size_t run = 0; run * MOE_RUN < reader->cols; run++) {
            MOE_UNROLL
            for (size_t i = 0; i < AT_ONCE; i++) {
                size_t row = group->rows[moe_min(first + i, group->count - 1)];
                sums[i] = add_run(layout, reader, row, run, &token[run], sums[i]);
            }
        }
        MOE_UNROLL
        for (size_t i = 0; i < AT_ONCE; i++)
            group->sums[0][first + i] = moe_vec_fold(sums[i]);
    }
}

MOE_INLINE void stream_group(moe_block_layout layout, row_group *group) {
    const moe_weight_reader reader = group->reader; // which no store can then change
    if (group->tile->in->count == 1) {
        stream_one_token(layout, &reader, group);
        return;
    }
    MOE_KEEP_ROLLED
    for (size_t i = 0; i < group->count; i++)
        stream_row(layout, moe_layout_form(layout), &reader, group, i, false);
}

#define DEFINE_STREAMER(name, ...)                \
    static void stream_##name(row_group *group) { \
        stream_group(MOE_LAYOUT_##name, group);   \
    }
MOE_VECTOR_LAYOUTS(DEFINE_STREAMER)

static size_t stream_open_rows(row_group *group) {
#define LIST_STREAMER(name, ...) stream_##name,
    static void (*const streamers[])(row_group *) = {MOE_VECTOR_LAYOUTS(LIST_STREAMER)};
    moe_weight_reader *reader = &group->reader;
    size_t first = group->tile->first_row, open = moe_max(reader->guarded_row, first) - first;
    group->together = reader->matrix->stored_rows ? 1 : moe_rows_in_run(reader->cols);
    reader->first_row += first;
    size_t rows = moe_min(group->tile->rows, open) / group->together;
    size_t apart = moe_ceil_div(rows, STREAMS);
    reader->cols *= group->together;
    for (moe_plane plane = 0; plane < MOE_PLANES && reader->stride[plane]; plane++) {
        reader->plane[plane] += first * reader->stride[plane];
        reader->stride[plane] *= group->together;
    }
    // The loops ask only for bytes that are well ahead of them.
    for (size_t at = 0; at < MOE_PREFETCH_BYTES; at += MOE_CACHE_LINE)
        for (size_t row = 0; row < rows; row += apart)
            moe_prefetch(reader->plane[MOE_CODES] + row * reader->stride[MOE_CODES] + at, 1);
    for (size_t done = 0, turn = 0, row = 0; done < rows; done += group->count) {
        group->count = moe_min(rows - done, MOE_REG_LANES);
        for (size_t i = 0; i < group->count; i++) {
            group->rows[i] = row;
            row = row + apart < rows ? row + apart : ++turn;
        }
        streamers[reader->layout](group);
        finish(group);
    }
    return rows * group->together;
}
#endif

void MOE_ISA_NAME(moe_stream_codes)(const moe_tile *tile, void *scratch) {
    row_group *group = scratch;
    const moe_weight_reader reader = MOE_ISA_NAME(moe_weight_reader_of)(tile->weights);
    group->reader = reader;
    group->tile = tile;
    memset(group->running, 0, tile->in->count * sizeof *group->running);
    memset(group->sums, 0, tile->in->count * sizeof *group->sums);
    size_t row = stream_open_rows(group);
    for (group->together = 1; row < tile->rows; finish(group)) {
        group->count = moe_min(tile->rows - row, MOE_REG_LANES);
        for (size_t i = 0; i < group->count; i++) {
            group->rows[i] = row++;
            stream_row(reader.layout, reader.form, &reader, group, i, true);
        }
    }
}
