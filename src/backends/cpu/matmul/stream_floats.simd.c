// Float and FP8 weights times a few tokens. Any others are dequantized first, a few rows at a time.
#include "backends/cpu/matmul/weight_reader.h"

// The sums of a patch of rows and tokens stay in registers.
enum {
    ROWS = 4,
    TOKENS = MOE_VEC_REGS == 1 ? 4 : 3,
    SUMS = (MOE_VEC_REGS == 1 ? ROWS : 2) * TOKENS,
    PREFETCH_BYTES = 1024,
};

// Up to ROWS rows, of which the last stands in for any that are missing. Stored rows are taken far
// apart, since one stream of reads does not reach the memory's rate.
typedef struct {
    const uint8_t *row[ROWS];
    size_t rows, cols;
    size_t first_out, apart;
    const float *scales[ROWS]; // of FP8, each for 1 << group_shift columns
    unsigned group_shift;
} row_set;

MOE_INLINE size_t size_of(moe_quant_type type) {
    return type == MOE_FP8 ? 1 : type == MOE_F32 ? 4 : 2;
}

// `from` holds the weights of row `r` from column `col` on.
MOE_INLINE moe_vec load_weights(moe_quant_type type, const row_set *set, size_t r, size_t col,
                                const uint8_t *from) {
    if (type == MOE_FP8)
        return moe_load_fp8(from, set->scales[r][col >> set->group_shift]);
    MOE_VEC_RETURN(moe_load_numbers(type, from + i * MOE_REG_LANES * size_of(type)));
}

MOE_INLINE void add_columns(moe_vec weights, const float *const in[TOKENS], size_t col,
                            size_t tokens, moe_vec *sums) {
    MOE_UNROLL
    for (size_t t = 0; t < tokens; t++)
        sums[t] = moe_vec_fma(weights, moe_vec_load(in[t] + col), sums[t]);
}

MOE_INLINE void multiply_patch(moe_quant_type type, const moe_tile *tile, const row_set *set,
                               size_t first_row, size_t rows, size_t first_token, size_t tokens) {
    size_t size = size_of(type), count = tile->in->count, col = 0;
    const float *in[TOKENS];
    MOE_UNROLL
    for (size_t t = 0; t < tokens; t++)
        in[t] = moe_prepared_floats(tile->in, moe_min(first_token + t, count - 1));
    moe_vec sums[SUMS];
    MOE_UNROLL
    for (size_t i = 0; i < rows * tokens; i++)
        sums[i] = moe_vec_zero();

    for (; col + MOE_LANES <= set->cols; col += MOE_LANES) {
        MOE_UNROLL
        for (size_t r = 0; r < rows; r++) {
            const uint8_t *from = set->row[first_row + r] + col * size;
            moe_prefetch(from + PREFETCH_BYTES, 1);
            add_columns(load_weights(type, set, first_row + r, col, from), in, col, tokens,
                        &sums[r * tokens]);
        }
    }
    moe_vec stored[SUMS];
    MOE_UNROLL
    for (size_t i = 0; i < rows * tokens; i++)
        stored[i] = sums[i];
    size_t present = moe_min(rows, set->rows - first_row);
    MOE_KEEP_ROLLED
    for (size_t r = 0; r < present; r++) {
        if (col < set->cols) {
            uint8_t rest[sizeof(moe_vec)] = {0};
            memcpy(rest, set->row[first_row + r] + col * size, (set->cols - col) * size);
            add_columns(load_weights(type, set, first_row + r, col, rest), in, col, tokens,
                        &stored[r * tokens]);
        }
        for (size_t t = 0; t < tokens && first_token + t < count; t++)
            tile->out[first_token + t][set->first_out + (first_row + r) * set->apart] =
                MOE_FINISH(moe_vec_sum(stored[r * tokens + t]));
    }
}

MOE_INLINE void multiply_rows(moe_quant_type type, const moe_tile *tile, const row_set *set) {
    size_t count = tile->in->count;
    for (size_t t = 0; t < count; t += TOKENS) {
        if (count - t == 1) {
            multiply_patch(type, tile, set, 0, ROWS, t, 1);
        } else if (count - t == 2) {
            for (size_t r = 0; r < set->rows; r += 2)
                multiply_patch(type, tile, set, r, 2, t, 2);
        } else {
            for (size_t r = 0; r < set->rows; r += SUMS / TOKENS)
                multiply_patch(type, tile, set, r, SUMS / TOKENS, t, TOKENS);
        }
    }
}

static void multiply_set(moe_quant_type type, const moe_tile *tile, row_set set,
                         const uint8_t *first, size_t stride) {
    for (size_t r = 0; r < ROWS; r++)
        set.row[r] = first + moe_min(r, set.rows - 1) * stride;
    if (type == MOE_BF16)
        multiply_rows(MOE_BF16, tile, &set);
    else if (type == MOE_F16)
        multiply_rows(MOE_F16, tile, &set);
    else if (type == MOE_FP8)
        multiply_rows(MOE_FP8, tile, &set);
    else
        multiply_rows(MOE_F32, tile, &set);
}

// The types of multiply_set. For FP8, a shift must find the one scale of any 16 columns.
static bool multiplies_as_stored(const moe_matrix *weights) {
    moe_quant_type type = weights->encoding;
    size_t group = weights->group;
    if (type == MOE_FP8)
        return group >= weights->cols || (group >= MOE_LANES && !(group & (group - 1)));
    return type == MOE_F32 || type == MOE_F16 || type == MOE_BF16;
}

static void read_scales(const moe_weight_reader *reader, size_t first_row, row_set *set,
                        float *room) {
    size_t group = moe_min(reader->matrix->group, set->cols);
    size_t count = moe_ceil_div(set->cols, group);
    while ((size_t)1 << set->group_shift < group)
        set->group_shift++;
    for (size_t r = 0; r < ROWS; r++) {
        size_t row = first_row + moe_min(r, set->rows - 1) * set->apart;
        MOE_ISA_NAME(moe_fp8_scales)(reader, row, 0, count, room + r * count);
        set->scales[r] = room + r * count;
    }
}

void MOE_ISA_NAME(moe_stream_floats)(const moe_tile *tile, void *scratch) {
    moe_weight_reader reader = MOE_ISA_NAME(moe_weight_reader_of)(tile->weights);
    size_t cols = reader.cols;
    bool fp8 = tile->weights->encoding == MOE_FP8;
    if (reader.factor == 1 && multiplies_as_stored(tile->weights)) {
        size_t apart = moe_ceil_div(tile->rows, ROWS), stride = reader.stride[MOE_CODES];
        for (size_t i = 0; i < apart; i++) {
            row_set set = {
                .rows = moe_ceil_div(tile->rows - i, apart), cols, tile->first_out + i, apart};
            if (fp8)
                read_scales(&reader, tile->first_row + i, &set, scratch);
            multiply_set(tile->weights->encoding, tile, set,
                         reader.plane[MOE_CODES] + (tile->first_row + i) * stride, apart * stride);
        }
        return;
    }
    size_t stride = moe_round_up(cols, MOE_SUPERBLOCK);
    for (size_t i = 0; i < tile->rows; i += ROWS) {
        float *expanded = (float *)scratch + i % MOE_EXPAND_ROWS * stride;
        size_t left = tile->rows - i;
        for (size_t col = 0; i % MOE_EXPAND_ROWS == 0 && col < cols; col += MOE_SUPERBLOCK)
            MOE_ISA_NAME(moe_expand)
        (&reader, tile->first_row + i, moe_min(left, MOE_EXPAND_ROWS), col, expanded + col, stride);
        row_set set = {.rows = moe_min(left, ROWS), cols, tile->first_out + i, 1};
        multiply_set(MOE_F32, tile, set, (uint8_t *)expanded, stride * sizeof(float));
    }
}
