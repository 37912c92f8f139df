#include "backends/cpu/attention/integer_panel.h"

enum {
    REGS = MOE_PANEL / MOE_REG_LANES, // across a panel
    // A tile's sums stay in registers, beside a line of the panel and a factor.
    TILE_ROWS = 6,
    TILE_REGS = MOE_REGISTERS / 8 * sizeof(moe_words) / sizeof(moe_short_sums),
};

// Only the sum of the codes' magnitudes is bounded, so a query with a few large numbers, as real
// ones have, gets more than 13 bits.
void MOE_ISA_NAME(moe_quantize_query)(float *query) {
    moe_words top = {0};
    moe_vec sum = moe_vec_zero();
    for (size_t i = 0; i < MOE_PANEL; i += MOE_REG_LANES) {
        moe_words bits = moe_magnitude_bits(moe_reg_load(query + i));
        top = moe_words_max(top, bits);
        sum.reg[i / MOE_REG_LANES % MOE_VEC_REGS] += moe_reg_of_bits(bits);
    }
    float share = moe_float_of_bits(moe_words_largest(top)) / moe_vec_sum(sum);
    float largest_code = fminf(fmaxf(share * MOE_PANEL, 1) * MOE_LARGEST_FACTOR, INT16_MAX);
    moe_scaling scaling = moe_scaling_for(top, largest_code);
    for (size_t i = 0; i < MOE_PANEL; i += MOE_REG_LANES) {
        moe_words codes = moe_codes_of(moe_reg_load(query + i), scaling);
        moe_shorts shorts = __builtin_convertvector(codes, moe_shorts);
        memcpy((char *)query + 2 * i, &shorts, sizeof shorts);
    }
    query[MOE_PAIRS] = scaling.scale;
}

// Key i shares a word with key i + MOE_PAIRS, which takes no shuffle.
void MOE_ISA_NAME(moe_quantize_weights)(float *weights, const float *scales, size_t first,
                                        size_t end) {
    moe_reg scaled[REGS];
    moe_words top = {0};
    MOE_EACH(i, REGS) {
        unsigned at = i * MOE_REG_LANES;
        moe_words bits = moe_magnitude_bits(moe_reg_load(weights + at) * moe_reg_load(scales + at));
        moe_words key = moe_lane_index() + at;
        if (first || end < MOE_PANEL)
            bits &= ~moe_words_below(key, (uint32_t)first) & moe_words_below(key, (uint32_t)end);
        scaled[i] = moe_reg_of_bits(bits);
        top = moe_words_max(top, bits);
    }
    moe_scaling scaling = moe_scaling_for(top, MOE_LARGEST_FACTOR);
    MOE_EACH(i, REGS / 2) {
        moe_words low = moe_codes_of(scaled[i], scaling),
                  high = moe_codes_of(scaled[i + REGS / 2], scaling);
        moe_reg_store(weights + (size_t)i * MOE_REG_LANES,
                      moe_reg_of_bits((low & 0xFFFF) | high << 16));
    }
    weights[MOE_PAIRS] = scaling.scale;
}

void MOE_ISA_NAME(moe_integer_panel_of_keys)(void *panel, const char *rows, size_t row_bytes,
                                             moe_lookahead ahead) {
    ahead = moe_lookahead_in(ahead, (size_t)REGS * (MOE_PAIRS / MOE_REG_LANES));
    for (size_t key = 0; key < MOE_PANEL; key += MOE_REG_LANES)
        for (size_t pair = 0; pair < MOE_PAIRS; pair += MOE_REG_LANES) {
            moe_fetch_instalment(&ahead);
            moe_transpose((uint32_t *)panel + pair * MOE_PANEL + key, MOE_PANEL * sizeof(uint32_t),
                          rows + key * row_bytes + pair * sizeof(uint32_t), row_bytes);
        }
}

void MOE_ISA_NAME(moe_integer_panel_of_values)(void *panel, const char *rows, size_t row_bytes,
                                               moe_lookahead ahead) {
    moe_words *to = panel;
    ahead = moe_lookahead_in(ahead, MOE_PAIRS);
    for (size_t pair = 0; pair < MOE_PAIRS; pair++, rows += row_bytes) {
        moe_fetch_instalment(&ahead);
        MOE_EACH(i, REGS) {
            const char *low = rows + i * sizeof(moe_shorts);
            *to++ = moe_words_load_shorts(low) | moe_words_load_shorts(low + MOE_PAIRS * row_bytes)
                                                     << 16;
        }
    }
}

MOE_INLINE void multiply_tile(const moe_panel_product *product, size_t row, size_t reg,
                              unsigned rows, moe_lookahead *ahead) {
    const float *factors = product->factors + row * MOE_PANEL;
    const moe_words *panel = (const moe_words *)product->panel + reg;
    moe_short_sums tile[TILE_ROWS][TILE_REGS];
    MOE_EACH(i, rows)
        MOE_EACH(j, TILE_REGS)
            tile[i][j] = (moe_short_sums){0};
    for (size_t k = 0, depth = product->depth; k < depth; k += 4) {
        moe_fetch_instalment(ahead);
        MOE_EACH(step, 4) {
            moe_words line[TILE_REGS];
            MOE_EACH(j, TILE_REGS)
                line[j] = panel[(k + step) * REGS + j];
            MOE_EACH(i, rows) {
                uint32_t pair;
                memcpy(&pair, factors + (size_t)i * MOE_PANEL + k + step, sizeof pair);
                MOE_EACH(j, TILE_REGS)
                    tile[i][j] = moe_dot_shorts(tile[i][j], line[j], moe_words_splat(pair));
            }
        }
    }
    bool from_zero = product->from_zero;
    MOE_EACH(i, rows) {
        float *sums = product->sums + (row + i) * product->sum_stride + reg * MOE_REG_LANES;
        moe_reg scale = moe_reg_splat(factors[i * MOE_PANEL + MOE_PAIRS]);
        MOE_EACH(j, TILE_REGS) {
            float *at = sums + (size_t)j * MOE_REG_LANES;
            moe_reg_store(at, moe_reg_fma(moe_reg_of_ints(moe_short_sums_result(tile[i][j])), scale,
                                          from_zero ? moe_reg_zero() : moe_reg_load(at)));
        }
    }
}

MOE_INLINE void multiply_rows(const moe_panel_product *product, size_t row, unsigned rows,
                              moe_lookahead *ahead) {
    MOE_KEEP_ROLLED
    for (size_t reg = 0; reg < REGS; reg += TILE_REGS)
        multiply_tile(product, row, reg, rows, ahead);
}

void MOE_ISA_NAME(moe_integer_panel_multiply)(const moe_panel_product *product,
                                              moe_lookahead ahead) {
    size_t turns = moe_ceil_div(product->rows, TILE_ROWS) * (REGS / TILE_REGS) *
                   moe_ceil_div(product->depth, 4);
    ahead = moe_lookahead_in(ahead, turns);
    // A tile of one or two rows has too few sums to hide the latency of each, so 8 are 4 and 4.
    for (size_t row = 0, left = product->rows, rows; left; row += rows, left -= rows) {
        rows = left >= TILE_ROWS && left != 8 ? TILE_ROWS : left >= 4 ? 4 : left >= 2 ? 2 : 1;
        if (rows == TILE_ROWS)
            multiply_rows(product, row, TILE_ROWS, &ahead);
        else if (rows == 4)
            multiply_rows(product, row, 4, &ahead);
        else if (rows == 2)
            multiply_rows(product, row, 2, &ahead);
        else
            multiply_rows(product, row, 1, &ahead);
    }
}
