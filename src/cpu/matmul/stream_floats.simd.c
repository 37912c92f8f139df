// Float weights times a few tokens. Any other weights are dequantized first, a few rows at a time.
#include "cpu/matmul/reader.h"

// A patch of rows and tokens has its sums in half of the registers.
enum {
    SUMS = MOE_REGISTERS / 2 / MOE_VEC_REGS > 4 ? MOE_REGISTERS / 2 / MOE_VEC_REGS : 4,
    ROWS = 4,
    TOKENS = 4,
};

// Up to ROWS rows, of which the last stands in for any that are missing.
typedef struct {
    const uint8_t *row[ROWS];
    size_t rows, cols;
    const uint8_t *next; // the bytes to ask for meanwhile
    size_t first_out;
} row_set;

MOE_INLINE moe_vec load_weights(moe_encoding type, size_t size, const uint8_t *from) {
    MOE_VEC_RETURN(moe_load_numbers(type, from + i * MOE_REG_LANES * size));
}

MOE_INLINE void add_columns(moe_vec weights, const float *const in[TOKENS], size_t col,
                            size_t tokens, moe_vec *sums) {
    MOE_UNROLL
    for (size_t t = 0; t < tokens; t++)
        sums[t] = moe_vec_fma(weights, moe_vec_load(in[t] + col), sums[t]);
}

MOE_INLINE void multiply_patch(moe_encoding type, const moe_tile *tile, const row_set *set,
                               size_t first_row, size_t rows, size_t first_token, size_t tokens) {
    size_t size = type == MOE_F32 ? 4 : 2, count = tile->in->count, col = 0;
    const float *in[TOKENS];
    MOE_UNROLL
    for (size_t t = 0; t < tokens; t++)
        in[t] = (const float *)tile->in->prepared +
                moe_min(first_token + t, count - 1) * moe_round_up(tile->in->cols, MOE_STRETCH);
    moe_vec sums[SUMS];
    MOE_UNROLL
    for (size_t i = 0; i < rows * tokens; i++)
        sums[i] = moe_vec_zero();
    const uint8_t *next = set->next + first_row * set->cols * size;
    for (; col + MOE_LANES <= set->cols; col += MOE_LANES) {
        moe_prefetch(next + col * rows * size, MOE_LANES * rows * size);
        MOE_UNROLL
        for (size_t r = 0; r < rows; r++)
            add_columns(load_weights(type, size, set->row[first_row + r] + col * size), in, col,
                        tokens, &sums[r * tokens]);
    }
    moe_vec stored[SUMS];
    MOE_UNROLL
    for (size_t i = 0; i < rows * tokens; i++)
        stored[i] = sums[i];
    for (size_t r = 0; r < rows && first_row + r < set->rows; r++) {
        if (col < set->cols) {
            uint8_t rest[sizeof(moe_vec)] = {0};
            memcpy(rest, set->row[first_row + r] + col * size, (set->cols - col) * size);
            add_columns(load_weights(type, size, rest), in, col, tokens, &stored[r * tokens]);
        }
        for (size_t t = 0; t < tokens && first_token + t < count; t++)
            tile->out[first_token + t][set->first_out + first_row + r] =
                MOE_FINISH(moe_vec_sum(stored[r * tokens + t]), 1);
    }
}

MOE_INLINE void multiply_rows(moe_encoding type, const moe_tile *tile, const row_set *set) {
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

void MOE_ISA_NAME(moe_stream_floats)(const moe_tile *tile, void *scratch) {
    moe_reader reader = MOE_ISA_NAME(moe_reader_of)(tile->weights);
    moe_encoding type = tile->weights->encoding;
    bool plain = type <= MOE_BF16;
    size_t padded = moe_round_up(reader.cols, MOE_STRETCH);
    size_t stride = plain ? reader.stride[MOE_CODES] : padded * sizeof(float);
    for (size_t done = 0; done < tile->rows; done += ROWS) {
        size_t row = tile->first_row + done;
        const uint8_t *first = plain ? reader.plane[MOE_CODES] + row * stride : scratch;
        row_set set = {.rows = moe_min(tile->rows - done, ROWS),
                       .cols = reader.cols,
                       .next = plain ? first + ROWS * stride : first,
                       .first_out = tile->first_out + done};
        for (size_t r = 0; r < ROWS; r++)
            set.row[r] = first + moe_min(r, set.rows - 1) * stride;
        for (size_t col = 0; !plain && col < reader.cols; col += MOE_RUN)
            MOE_ISA_NAME(moe_expand)
        (&reader, row, set.rows, col, true, (float *)scratch + col, padded);
        if (type == MOE_BF16)
            multiply_rows(MOE_BF16, tile, &set);
        else if (type == MOE_F16)
            multiply_rows(MOE_F16, tile, &set);
        else
            multiply_rows(MOE_F32, tile, &set);
    }
}
