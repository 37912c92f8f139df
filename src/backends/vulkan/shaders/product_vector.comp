#version 450
// Products for few tokens. Workgroup (x, y, z) takes token x of task z through some rows of
// weights. Each thread makes the terms of a few blocks, and then one thread for each row adds them
// up.
#extension GL_EXT_spirv_intrinsics : require
#include "common.glsl"

#include "product.glsl"

layout(constant_id = 15) const bool INT8 = false;
layout(constant_id = 16) const uint BLOCKS_EACH = 1;
layout(constant_id = 17) const uint CHUNK = 64; // blocks of the input that are held at once

// The strides keep neighbouring threads on different banks.
const uint INPUT_STRIDE = INT8 ? 3 : 9;
shared uvec4 inputs[CHUNK * INPUT_STRIDE];
shared float steps[CHUNK];
shared float terms[THREADS * BLOCKS_EACH + THREADS];

void load_inputs(uint64_t address, uint first, uint count) {
    if (!INT8) {
        for (uint i = THREAD; i < 8 * count; i += THREADS)
            inputs[i / 8 * INPUT_STRIDE + i % 8] =
                floatBitsToUint(four_inputs(address, 32 * first + 4 * i));
        return;
    }
    for (uint block = THREAD / 4; block < count; block += THREADS / 4) {
        block_scaling scaling;
        uvec2 codes = quantize(address, first + block, scaling),
              next = subgroupShuffleXor(codes, 1);
        if (THREAD % 2 == 0)
            inputs[block * INPUT_STRIDE + THREAD % 4 / 2] = uvec4(codes, next);
        if (THREAD % 4 == 0) {
            inputs[block * INPUT_STRIDE + 2] = floatBitsToUint(vec4(scaling.sums, 0));
            steps[block] = scaling.step;
        }
    }
}

float term_of(quant_block block, uint row, uint index, uint held) {
    uint at = held * INPUT_STRIDE;
    if (INT8)
        return integer_term(with_signed_codes(block), inputs[at], inputs[at + 1],
                            uintBitsToFloat(inputs[at + 2].xyz));
    float term = 0;
    [[unroll]] for (uint word = 0; word < 8; word++)
        term = add_products(term, four_weights(block, row, index, word),
                            uintBitsToFloat(inputs[at + word]));
    return term;
}

float add_term(float sum, uint at, uint held) {
    precise float next = INT8 ? fma(terms[at + held], steps[held], sum) : sum + terms[at + held];
    return next;
}

void main() {
    open_task();
    uint token = task.first + gl_WorkGroupID.x, rows = args.op.group_rows;
    uint first_row = gl_WorkGroupID.y * args.op.passes * rows;
    uint end = min(first_row + args.op.passes * rows, weights.rows);
    if (gl_WorkGroupID.x >= task.count || first_row >= end)
        return;
    find_resident_expert(token);
    uint64_t address = input_address(token);
    Floats to = output_of(token);
    uint blocks = ceil_div(weights.cols, 32), chunk = ceil_div(blocks, ceil_div(blocks, CHUNK));
    uint stride = chunk | 1, own_row[BLOCKS_EACH], own_block[BLOCKS_EACH];
    [[unroll]] for (uint i = 0; i < BLOCKS_EACH; i++) {
        own_row[i] = (THREAD + i * THREADS) / chunk;
        own_block[i] = THREAD + i * THREADS - own_row[i] * chunk;
    }

    for (uint row = first_row; row < end; row += rows) {
        uint present = min(rows, end - row);
        float sum = 0;
        for (uint first = 0; first < blocks; first += chunk) {
            uint count = min(chunk, blocks - first);
            // The weights are on their way while the input is prepared.
            quant_block held[BLOCKS_EACH];
            [[unroll]] for (uint i = 0; i < BLOCKS_EACH; i++) {
                uint r = row + min(own_row[i], present - 1),
                     b = first + min(own_block[i], count - 1);
                held[i] = block_of(r, b);
            }
            if (row == first_row || chunk < blocks)
                load_inputs(address, first, count);
            barrier();
            [[unroll]] for (uint i = 0; i < BLOCKS_EACH; i++)
                if (own_row[i] < present && own_block[i] < count)
                    terms[own_row[i] * stride + own_block[i]] =
                        term_of(held[i], row + own_row[i], first + own_block[i], own_block[i]);
            barrier();
            if (THREAD < present) {
                uint block = 0;
                for (; block + 8 <= count; block += 8)
                    [[unroll]] for (uint i = 0; i < 8; i++)
                        sum = add_term(sum, THREAD * stride, block + i);
                for (; block < count; block++)
                    sum = add_term(sum, THREAD * stride, block);
            }
            if (chunk < blocks)
                barrier();
        }
        if (THREAD < present)
            to.at[row + THREAD] = finished(sum, finishing(row + THREAD));
    }
}
