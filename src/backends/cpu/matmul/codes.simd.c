// Integer weights times tokens. A panel of rows is decoded a superblock at a time, which stays in
// the first-level cache while every token meets it.
//
// With few tokens, reading the weights is what takes the time. One stream of reads does not reach
// the memory's rate, so each lane then has a run of rows to itself. With many, a panel is of
// consecutive rows, and the next one is fetched while it is multiplied.
#include "backends/cpu/matmul/code_kernels.h"
#include "backends/cpu/matmul/weight_reader.h"

enum { FEW_TOKENS = 8 };

static void decode_panel(const moe_weight_reader *reader, const moe_lane_rows rows[MOE_PANEL_REGS],
                         size_t col, moe_code_pass *pass) {
    MOE_EACH(reg, MOE_PANEL_REGS)
        MOE_ISA_NAME(moe_decode)(reader, &rows[reg], col, &pass->weights[0][reg]);
    // GGUF's scales are short enough, and need nothing done.
    if (reader->factor == 1 && !reader->stride[MOE_SCALES] && !reader->matrix->stored_rows)
        return;
    moe_code_form form = pass->form.codes;
    for (size_t block = 0; block < pass->blocks; block++)
        MOE_EACH(reg, MOE_PANEL_REGS)
            moe_finish_scales(form, reader->factor, &pass->weights[block][reg]);
}

// The panel after the tile's first `done` rows, in one plane.
static moe_lookahead next_panel(const moe_tile *tile, size_t done, moe_plane plane,
                                size_t instalments) {
    bool own = done < tile->rows;
    const moe_matrix *matrix = own ? tile->weights : tile->next_weights;
    size_t stride = matrix ? moe_plane_stride(matrix, plane) : 0;
    size_t row = own ? tile->first_row + done : tile->next_row;
    if (!stride)
        return (moe_lookahead){0};
    return moe_lookahead_of((const char *)matrix->plane[plane] + row * stride,
                            MOE_ROWS_OF_PANEL * stride, instalments);
}

MOE_INLINE void store(const moe_tile *tile, size_t token, const moe_lane_rows *rows, moe_reg sums) {
    float *out = tile->out[token] + tile->first_out + (rows->first - tile->first_row),
          lanes[MOE_REG_LANES];
    if (rows->apart == 1) {
        moe_reg_store_part(out, MOE_FINISH(sums), rows->count);
        return;
    }
    moe_reg_store(lanes, MOE_FINISH(sums));
    MOE_EACH(i, MOE_REG_LANES)
        out[i * rows->apart] = lanes[i];
}

static void multiply_panel(const moe_weight_reader *reader, const moe_tile *tile,
                           const moe_lane_rows rows[MOE_PANEL_REGS], moe_pass_kernel *multiply,
                           moe_code_pass *pass) {
    const moe_operand *in = tile->in;
    size_t patches =
        in->amx ? moe_ceil_div(in->count, MOE_TOKEN_GROUP) : moe_ceil_div(in->count, MOE_PATCH);
    size_t blocks = moe_ceil_div(in->cols, MOE_BLOCK),
           superblocks = moe_ceil_div(in->cols, MOE_SUPERBLOCK);
    size_t done = rows->first - tile->first_row;
    moe_lookahead ahead[MOE_OFFSETS + 1] = {0};
    for (moe_plane plane = 0; rows->apart == 1 && plane <= MOE_OFFSETS; plane++)
        ahead[plane] = next_panel(tile, done + MOE_ROWS_OF_PANEL, plane,
                                  plane ? superblocks : blocks * patches);
    pass->ahead = ahead[MOE_CODES];
    memset(pass->sums, 0, moe_prepared_count(in) * sizeof *pass->sums);
    for (size_t col = 0; col < in->cols; col += MOE_SUPERBLOCK) {
        pass->blocks = moe_min(blocks - col / MOE_BLOCK, MOE_SUPERBLOCK_BLOCKS);
        pass->tokens = moe_token_superblocks(in, col);
        moe_fetch_instalment(&ahead[MOE_SCALES]);
        decode_panel(reader, rows, col, pass);
        moe_fetch_instalment(&ahead[MOE_OFFSETS]);
        for (size_t t = col / MOE_SUPERBLOCK; t < in->count; t += superblocks)
            moe_prefetch(tile->out[t] + tile->first_out + done, MOE_ROWS_OF_PANEL * sizeof(float));
        multiply(pass);
    }
    for (size_t t = 0; t < in->count; t++)
        MOE_EACH(reg, MOE_PANEL_REGS)
            store(tile, t, &rows[reg], pass->sums[t][reg]);
}

// Register number `index` of the tile's rows, where the first `apart` registers are of rows that
// lie so far apart. One past the end repeats the one before it.
static moe_lane_rows rows_of(const moe_tile *tile, size_t apart, size_t index) {
    index = moe_min(index, (tile->rows - 1) / MOE_REG_LANES);
    if (index < apart)
        return (moe_lane_rows){tile->first_row + index, MOE_REG_LANES, apart};
    size_t done = index * MOE_REG_LANES;
    return (moe_lane_rows){tile->first_row + done, moe_min(tile->rows - done, MOE_REG_LANES), 1};
}

// No lane asks for the bytes that it starts with.
static void start_streams(const moe_weight_reader *reader, size_t first_row, size_t apart) {
    for (moe_plane plane = 0; plane <= MOE_OFFSETS && reader->stride[plane]; plane++)
        for (size_t lane = 0; lane < MOE_REG_LANES; lane++)
            moe_prefetch(reader->plane[plane] + (first_row + lane * apart) * reader->stride[plane],
                         plane ? 1 : 4 * MOE_CACHE_LINE);
}

void MOE_ISA_NAME(moe_multiply_codes)(const moe_tile *tile, void *scratch) {
#if defined(MOE_ISA_AVX2) || defined(MOE_ISA_AVX512)
    if (moe_multiply_affine_rows(tile, scratch))
        return;
#endif
    moe_weight_reader reader = MOE_ISA_NAME(moe_weight_reader_of)(tile->weights);
    const moe_operand *in = tile->in;
    bool streams = in->count <= FEW_TOKENS && reader.layout != MOE_LAYOUT_SCALAR &&
                   !tile->weights->stored_rows;
    size_t registers = moe_ceil_div(tile->rows, MOE_REG_LANES);
    // An odd distance spreads the lanes over the sets of the cache.
    size_t whole = tile->rows / MOE_REG_LANES, apart = streams && whole ? (whole - 1) | 1 : 0;
    if (apart)
        start_streams(&reader, tile->first_row, apart);
#ifndef MOE_ISA_SCALAR
    if (in->count <= MOE_FUSED_TOKENS && reader.layout != MOE_LAYOUT_SCALAR && reader.factor == 1) {
        for (size_t i = 0; i < registers; i++) {
            moe_lane_rows rows = rows_of(tile, apart, i);
            moe_reg sums[MOE_FUSED_TOKENS];
            if (i + 1 >= apart && i + 1 < registers)
                start_streams(&reader, tile->first_row + (i + 1) * MOE_REG_LANES, 1);
            MOE_ISA_NAME(moe_multiply_rows)(&reader, &rows, in, sums);
            for (size_t t = 0; t < in->count; t++)
                store(tile, t, &rows, sums[t]);
        }
        return;
    }
#endif
    moe_code_pass *pass = scratch;
    pass->form = reader.form;
    pass->count = in->count;
    moe_pass_kernel *multiply = MOE_ISA_NAME(moe_patch_kernel_for)(pass->form);
#ifdef MOE_ISA_AVX512
    if (in->amx)
        multiply = moe_amx_begin();
#endif
    for (size_t i = 0, panels = moe_ceil_div(registers, MOE_PANEL_REGS); i < panels; i++) {
        // Streaming, the two registers of a panel take the two halves of each lane's run.
        moe_lane_rows rows[] = {rows_of(tile, apart, apart ? i : 2 * i),
                                rows_of(tile, apart, apart ? i + panels : 2 * i + 1)};
        multiply_panel(&reader, tile, rows, multiply, pass);
    }
#ifdef MOE_ISA_AVX512
    if (in->amx)
        moe_amx_end();
#endif
}
