#include "backends/cpu/attention/panel.h"

enum { TILE_ROWS = 6, TILE_REGS = 4 };

MOE_INLINE moe_reg load_cached(const char *from, size_t value_bytes, size_t count) {
    char lanes[sizeof(moe_reg)] = {0};
    if (count < MOE_REG_LANES)
        from = memcpy(lanes, from, count * value_bytes);
    return value_bytes == sizeof(float) ? moe_reg_load(from) : moe_reg_load_f16(from);
}

// Columns [first, end) of the part. Whole squares are read, which stay within the page.
MOE_INLINE void transpose(float *panel, moe_cached_part keys, size_t value_bytes, size_t first,
                          size_t end, size_t lanes) {
    for (size_t row = 0; row < keys.rows; row += MOE_REG_LANES) {
        for (size_t column = first; column < end; column += MOE_REG_LANES) {
            const char *from = keys.data + row * keys.row_bytes + column * value_bytes;
            moe_reg square[MOE_REG_LANES];
            MOE_UNROLL
            for (size_t i = 0; i < MOE_REG_LANES; i++)
                square[i] = load_cached(from + i * keys.row_bytes, value_bytes, lanes);
            moe_reg_transpose(square);
            MOE_UNROLL
            for (size_t i = 0; i < MOE_REG_LANES; i++)
                moe_reg_store(panel + (column + i) * MOE_PANEL + row, square[i]);
        }
    }
}

void MOE_ISA_NAME(moe_panel_of_keys)(float *panel, const moe_cached_part *keys) {
    size_t whole = moe_round_down(keys->width, MOE_REG_LANES);
    if (keys->rows < MOE_PANEL)
        memset(panel, 0, keys->width * MOE_PANEL * sizeof(float)); // stale subnormals are slow
    if (keys->value_bytes == sizeof(float))
        transpose(panel, *keys, sizeof(float), 0, whole, MOE_REG_LANES);
    else
        transpose(panel, *keys, sizeof(uint16_t), 0, whole, MOE_REG_LANES);
    if (whole < keys->width)
        transpose(panel, *keys, keys->value_bytes, whole, keys->width, keys->width - whole);
}

MOE_INLINE void widen(float *panel, moe_cached_part values, size_t value_bytes, size_t width) {
    for (size_t row = 0; row < values.rows; row++, values.data += values.row_bytes)
        for (size_t column = 0; column < MOE_PANEL; column += MOE_REG_LANES)
            moe_reg_store(panel + row * MOE_PANEL + column,
                          column < width ? load_cached(values.data + column * value_bytes,
                                                       value_bytes, width - column)
                                         : moe_reg_zero());
}

void MOE_ISA_NAME(moe_panel_of_values)(float *panel, const moe_cached_part *values) {
    if (values->width < MOE_PANEL)
        widen(panel, *values, values->value_bytes, values->width);
    else if (values->value_bytes == sizeof(float))
        widen(panel, *values, sizeof(float), MOE_PANEL);
    else
        widen(panel, *values, sizeof(uint16_t), MOE_PANEL);
}

// `rows` rows by `regs` registers of sums, both constant.
MOE_INLINE void multiply_tile(const moe_panel_product *product, size_t row, size_t column,
                              size_t rows, size_t regs) {
    size_t stride = product->sum_stride, depth = product->depth;
    float *sums = product->sums + row * stride + column;
    const float *factors = product->factors + row * MOE_PANEL, *panel = product->panel + column;
    moe_reg tile[TILE_ROWS][TILE_REGS];
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < regs; j++)
            tile[i][j] = product->from_zero ? moe_reg_zero()
                                            : moe_reg_load(sums + i * stride + j * MOE_REG_LANES);
    for (size_t k = 0; k < depth; k++, panel += MOE_PANEL) {
        moe_reg line[TILE_REGS];
        for (size_t j = 0; j < regs; j++)
            line[j] = moe_reg_load(panel + j * MOE_REG_LANES);
        _Pragma("GCC unroll 6") for (size_t i = 0; i < rows; i++) {
            moe_reg factor = moe_reg_splat(factors[i * MOE_PANEL + k]);
            for (size_t j = 0; j < regs; j++)
                tile[i][j] = moe_reg_fma(factor, line[j], tile[i][j]);
        }
    }
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < regs; j++)
            moe_reg_store(sums + i * stride + j * MOE_REG_LANES, tile[i][j]);
}

// As wide a tile as leaves registers for a line of the panel and a factor.
MOE_INLINE size_t regs_for(size_t rows) {
    return (rows + 1) * TILE_REGS <= MOE_REGISTERS ? TILE_REGS : TILE_REGS / 2;
}

MOE_INLINE void multiply_rows(const moe_panel_product *product, size_t row, size_t rows,
                              moe_lookahead ahead) {
    size_t width = regs_for(rows) * MOE_REG_LANES;
    size_t share = (size_t)(ahead.end - ahead.next) / (MOE_PANEL / width);
    for (size_t column = 0; column < MOE_PANEL; column += width, ahead.next += share) {
        for (size_t at = 0; at < share; at += MOE_CACHE_LINE)
            __builtin_prefetch(ahead.next + at, 0, 2);
        multiply_tile(product, row, column, rows, regs_for(rows));
    }
}

void MOE_ISA_NAME(moe_panel_multiply)(const moe_panel_product *product, moe_lookahead ahead) {
    size_t bands = moe_ceil_div(product->rows, TILE_ROWS);
    size_t share = (size_t)(ahead.end - ahead.next) / bands;
    // Bands are as even as may be: a low one has too few sums to hide the latency of each.
    size_t low = product->rows / bands, high_bands = product->rows % bands;
    for (size_t band = 0, row = 0; band < bands; band++, ahead.next += share) {
        size_t rows = low + (band < high_bands);
        ahead.end = ahead.next + share;
        if (rows == 6)
            multiply_rows(product, row, 6, ahead);
        else if (rows == 5)
            multiply_rows(product, row, 5, ahead);
        else if (rows == 4)
            multiply_rows(product, row, 4, ahead);
        else if (rows == 3)
            multiply_rows(product, row, 3, ahead);
        else if (rows == 2)
            multiply_rows(product, row, 2, ahead);
        else
            multiply_rows(product, row, 1, ahead);
        row += rows;
    }
}
