#version 450
// Products for many tokens. Workgroup (x, y, z) takes tile x of task z's tokens through tile y of
// its rows. Each of its 256 threads makes 4 by 4 outputs.
#extension GL_EXT_spirv_intrinsics : require
#include "common.glsl"

#include "product.glsl"

layout(constant_id = 19) const bool INT8 = false;

// A stage holds four blocks of int8, each as two vectors of codes and one of scales; or one block
// of floats. The stride keeps neighbouring rows on different banks.
const uint TILE = MOE_VK_TILE, STAGE = INT8 ? 4 : 1, STRIDE = INT8 ? 13 : 9;
shared uvec4 tile_weights[TILE * STRIDE], tile_inputs[TILE * STRIDE];

float sums[4][4]; // by token and row

// What a thread brings to a stage.
struct piece {
    uvec4 weights[3], inputs[3];
};

// Four threads fetch for each row and token.
piece fetch(uint row, uint64_t address, uint first, uint blocks) {
    piece next;
    uint index = min(first + THREAD % STAGE, blocks - 1);
    quant_block block = block_of(row, index);
    if (INT8) {
        block = with_signed_codes(block);
        next.weights =
            uvec4[](block.low, block.high, floatBitsToUint(vec4(block.scale, block.offset)));
        [[unroll]] for (uint i = 0; i < 3; i++)
            next.inputs[i] = ConstantQuads(address).at[3 * index + i];
    } else {
        [[unroll]] for (uint i = 0; i < 2; i++) {
            uint word = THREAD % 4 * 2 + i;
            next.weights[i] = floatBitsToUint(four_weights(block, row, first, word));
            next.inputs[i] = floatBitsToUint(four_inputs(address, 32 * first + 4 * word));
        }
    }
    return next;
}

// A thread's rows lie 16 apart, and its tokens side by side.
uint weights_at(uint i) {
    return (THREAD % 16 + 16 * i) * STRIDE;
}

uint inputs_at(uint t) {
    return (THREAD / 16 * 4 + t) * STRIDE;
}

void add_integer_block(uint at) {
    quant_block blocks[4];
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint w = weights_at(i) + at;
        vec4 scaling = uintBitsToFloat(tile_weights[w + 2]);
        blocks[i] = quant_block(tile_weights[w], tile_weights[w + 1], scaling.xy, scaling.zw);
    }
    [[unroll]] for (uint t = 0; t < 4; t++) {
        uint x = inputs_at(t) + at;
        uvec4 low = tile_inputs[x], high = tile_inputs[x + 1];
        vec4 scaling = uintBitsToFloat(tile_inputs[x + 2]);
        [[unroll]] for (uint i = 0; i < 4; i++)
            sums[t][i] =
                exact_fma(integer_term(blocks[i], low, high, scaling.xyz), scaling.w, sums[t][i]);
    }
}

void add_float_block() {
    vec4 terms[4] = {vec4(0), vec4(0), vec4(0), vec4(0)};
    [[dont_unroll]] for (uint word = 0; word < 8; word++) {
        vec4 w[4];
        [[unroll]] for (uint i = 0; i < 4; i++)
            w[i] = uintBitsToFloat(tile_weights[weights_at(i) + word]);
        [[unroll]] for (uint t = 0; t < 4; t++) {
            vec4 x = uintBitsToFloat(tile_inputs[inputs_at(t) + word]);
            [[unroll]] for (uint i = 0; i < 4; i++)
                terms[t][i] = add_products(terms[t][i], w[i], x);
        }
    }
    [[unroll]] for (uint i = 0; i < 16; i++) {
        precise float sum = sums[i / 4][i % 4] + terms[i / 4][i % 4];
        sums[i / 4][i % 4] = sum;
    }
}

void main() {
    open_task();
    uint first_token = gl_WorkGroupID.x * TILE, first_row = gl_WorkGroupID.y * TILE;
    if (first_token >= task.count || first_row >= weights.rows)
        return;
    uint tokens = min(task.count - first_token, TILE), blocks = ceil_div(weights.cols, 32);
    first_token += task.first;
    uint row = min(first_row + THREAD / 4, weights.rows - 1);
    uint token = first_token + min(THREAD / 4, tokens - 1);
    uint64_t address = INT8 ? quantized_address(token) : input_address(token);
    [[unroll]] for (uint i = 0; i < 16; i++)
        sums[i / 4][i % 4] = 0;

    // Each round fetches a stage, and meanwhile adds up the one before.
    for (uint first = 0; first < blocks + STAGE; first += STAGE) {
        piece next = fetch(row, address, min(first, blocks - 1), blocks);
        uint held =
            first == 0 || THREAD / 16 * 4 >= tokens ? 0 : min(blocks + STAGE - first, STAGE);
        [[dont_unroll]] for (uint block = 0; block < held; block++) {
            if (INT8)
                add_integer_block(3 * block);
            else
                add_float_block();
        }
        barrier();
        const uint EACH = INT8 ? 3 : 2;
        [[unroll]] for (uint i = 0; i < EACH; i++) {
            tile_weights[THREAD / 4 * STRIDE + THREAD % 4 * EACH + i] = next.weights[i];
            tile_inputs[THREAD / 4 * STRIDE + THREAD % 4 * EACH + i] = next.inputs[i];
        }
        barrier();
    }

    [[dont_unroll]] for (uint i = 0; i < 4; i++) {
        row = first_row + THREAD % 16 + 16 * i;
        vec2 how = finishing(min(row, weights.rows - 1));
        [[unroll]] for (uint t = 0; t < 4; t++) {
            vec4 four = vec4(sums[t][0], sums[t][1], sums[t][2], sums[t][3]);
            if (row < weights.rows && THREAD / 16 * 4 + t < tokens)
                output_of(first_token + THREAD / 16 * 4 + t).at[row] = finished(four[i], how);
        }
    }
}
