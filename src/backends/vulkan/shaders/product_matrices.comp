#version 450
// product_tiles.comp for int8, on cooperative matrices. The integer sums are exact, so the bits are
// the same. A tile is 64 tokens by 128 rows, of which each of 8 subgroups has 32 by 32.
#include "common.glsl"

#include "matrices.glsl"
#include "product.glsl"

layout(constant_id = 20) const uint DEPTH = 32; // of one multiplication: 16 or 32

// A stage holds two blocks: with more, the registers would leave room for one workgroup at a time.
// With halves, zeros lie between a block's two vectors of codes, so that either can be multiplied
// alone.
const uint TOKENS = MOE_VK_TILE, ROWS = MOE_VK_MATRIX_ROWS, STAGE = 2;
const uint VECTORS = HALVED ? 3 : 2, WEIGHT_STRIDE = STAGE * VECTORS + 1,
           INPUT_STRIDE = STAGE * 2 + 1;
const uint HALVES = HALVED ? 2 : 1, OFFSETS = OFFSET ? 1 : 0; // never both
const uint ROW_STRIDE = ROWS + 8, TOKEN_STRIDE = TOKENS + 8;  // onto different banks
shared uvec4 tile_weights[ROWS * WEIGHT_STRIDE], tile_inputs[TOKENS * INPUT_STRIDE];
shared float row_numbers[(HALVES + OFFSETS) * STAGE * ROW_STRIDE]; // scales, then offsets
shared float token_numbers[(1 + OFFSETS) * STAGE * TOKEN_STRIDE];  // steps, then sums

#define OWN_TOKEN (gl_SubgroupID / 4 * 32)
#define OWN_ROW (gl_SubgroupID % 4 * 32)

float sums[2][2][HELD]; // by tokens and rows

uint row_number(uint kind, uint block, uint row) {
    return (kind * STAGE + block) * ROW_STRIDE + row;
}

uint token_number(uint kind, uint block, uint token) {
    return (kind * STAGE + block) * TOKEN_STRIDE + token;
}

void stage_weights(quant_block block) {
    uint row = THREAD / STAGE, part = THREAD % STAGE, at = row * WEIGHT_STRIDE + part * VECTORS;
    tile_weights[at] = block.low;
    tile_weights[at + VECTORS - 1] = block.high;
    [[unroll]] for (uint i = 0; i < HALVES; i++)
        row_numbers[row_number(i, part, row)] = block.scale[i];
    if (OFFSET)
        row_numbers[row_number(HALVES, part, row)] = block.offset.x;
}

void stage_inputs(uvec4 low, uvec4 high, vec4 scaling) {
    uint token = THREAD / STAGE, part = THREAD % STAGE;
    tile_inputs[token * INPUT_STRIDE + 2 * part] = low;
    tile_inputs[token * INPUT_STRIDE + 2 * part + 1] = high;
    token_numbers[token_number(0, part, token)] = scaling.w;
    if (OFFSET)
        token_numbers[token_number(1, part, token)] = scaling.z;
}

// Of 16 tokens and 16 rows. With halves, `part` is one of them.
float_sums dots_of(uint token, uint row, uint block, uint part) {
    integer_sums dots = integer_sums(0);
    [[unroll]] for (uint vector = 0; vector < 2; vector += DEPTH / 16) {
        left_bytes(DEPTH) x;
        right_bytes(DEPTH) w;
        load_matrix(x, tile_inputs, token * INPUT_STRIDE + 2 * block + vector, INPUT_STRIDE,
                    BY_ROW);
        load_matrix(w, tile_weights, row * WEIGHT_STRIDE + VECTORS * block + part + vector,
                    WEIGHT_STRIDE, BY_COLUMN);
        dots = multiply_add(x, w, dots);
    }
    return float_sums(dots);
}

void add_block(uint block) {
    [[unroll]] for (uint tile = 0; tile < 4; tile++) {
        uint t = tile / 2, r = tile % 2, token = OWN_TOKEN + 16 * t, row = OWN_ROW + 16 * r;
        float_sums dots = dots_of(token, row, block, 0), later_dots = dots;
        float_sums steps, scales, later_scales = dots;
        float_sums offsets = dots, totals = dots;
        load_for_rows(steps, token_numbers, token_number(0, block, token));
        load_for_columns(scales, row_numbers, row_number(0, block, row));
        if (HALVED) {
            later_dots = dots_of(token, row, block, 1);
            load_for_columns(later_scales, row_numbers, row_number(1, block, row));
        }
        if (OFFSET) {
            load_for_columns(offsets, row_numbers, row_number(HALVES, block, row));
            load_for_rows(totals, token_numbers, token_number(1, block, token));
        }
        [[unroll]] for (int i = 0; i < HELD; i++) {
            float term =
                integer_term(vec2(dots[i], later_dots[i]), vec2(scales[i], later_scales[i]),
                             vec2(offsets[i]), vec3(totals[i]));
            sums[t][r][i] = exact_fma(term, steps[i], sums[t][r][i]);
        }
    }
}

// The stage's memory now tells where each token's outputs go, and how each row's are finished.
void store_tile(uint first_token, uint tokens, uint first_row) {
    uint rows = min(weights.rows - first_row, ROWS);
    if (THREAD < tokens)
        tile_inputs[THREAD].xy =
            unpackUint2x32(uint64_t(output_of(first_token + THREAD)) + 4 * first_row);
    if (THREAD < rows)
        tile_weights[THREAD].xy = floatBitsToUint(finishing(first_row + THREAD));
    barrier();
    uvec2 places[HELD];
    held_places(places);
    [[unroll]] for (uint i = 0; i < 4 * HELD; i++) {
        uint t = i / (2 * HELD), r = i / HELD % 2;
        uint token = OWN_TOKEN + 16 * t + places[i % HELD].x,
             row = OWN_ROW + 16 * r + places[i % HELD].y;
        if (token < tokens && row < rows)
            Floats(packUint2x32(tile_inputs[token].xy)).at[row] =
                finished(sums[t][r][i % HELD], uintBitsToFloat(tile_weights[row].xy));
    }
}

void main() {
    open_task();
    uint first_token = gl_WorkGroupID.x * TOKENS, first_row = gl_WorkGroupID.y * ROWS;
    if (first_token >= task.count || first_row >= weights.rows)
        return;
    uint tokens = min(task.count - first_token, TOKENS), blocks = ceil_div(weights.cols, 32);
    first_token += task.first;
    ConstantQuads inputs =
        ConstantQuads(quantized_address(first_token + min(THREAD / STAGE, tokens - 1)));
    bool has_input = THREAD < TOKENS * STAGE;
    bool has_outputs = OWN_TOKEN < tokens && first_row + OWN_ROW < weights.rows;
    count_to_16();
    [[unroll]] for (uint i = 0; i < 4 * HELD; i++)
        sums[i / (2 * HELD)][i / HELD % 2][i % HELD] = 0;
    for (uint i = THREAD; HALVED && i < ROWS * STAGE; i += THREADS)
        tile_weights[i / STAGE * WEIGHT_STRIDE + i % STAGE * VECTORS + 1] = uvec4(0);

    // Each round fetches a stage, and meanwhile adds up the one before.
    for (uint first = 0; first < blocks + STAGE; first += STAGE) {
        uint index = min(first + THREAD % STAGE, blocks - 1);
        quant_block next = block_of(min(first_row + THREAD / STAGE, weights.rows - 1), index);
        uvec4 x[3];
        [[unroll]] for (uint i = 0; i < 3; i++)
            x[i] = has_input ? inputs.at[3 * index + i] : uvec4(0);
        if (first != 0 && has_outputs) [[unroll]]
            for (uint block = 0; block < STAGE; block++)
                add_block(block);
        barrier();
        if (first >= blocks)
            break;
        stage_weights(with_signed_codes(next));
        vec4 scaling = uintBitsToFloat(x[2]);
        // Past the last block, a step of 0 leaves the sums as they are.
        scaling.w = first + THREAD % STAGE < blocks ? scaling.w : 0;
        if (has_input)
            stage_inputs(x[0], x[1], scaling);
        barrier();
    }
    store_tile(first_token, tokens, first_row);
}
