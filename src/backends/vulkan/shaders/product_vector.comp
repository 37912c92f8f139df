#version 450
// Products for few tokens. Workgroup (x, y, z) takes token x of task z through some rows of
// weights. Each thread makes the terms of a few blocks, and then one thread for each row adds them
// up.
#extension GL_EXT_spirv_intrinsics : require
#include "common.glsl"

#include "product.glsl"

layout(constant_id = 19) const bool INT8 = false;
// Consecutive blocks, which share their loads. It divides a row's blocks, and CHUNK.
layout(constant_id = 20) const uint BLOCKS_EACH = 1;
layout(constant_id = 21) const uint CHUNK = 64; // blocks of the input that are held at once
// Unless it loops, a chunk is the whole input, and a workgroup has ROWS rows.
layout(constant_id = 22) const bool LOOPS = true;

// A team of threads shares a row. The strides keep neighbouring threads on different banks.
const uint TEAM = CHUNK / BLOCKS_EACH, ROWS = THREADS / TEAM, VECTORS = INT8 ? 3 : 8;
const uint INPUT_STRIDE = BLOCKS_EACH * VECTORS | 1, TERM_STRIDE = CHUNK | 1;
shared uvec4 inputs[TEAM * INPUT_STRIDE];
shared vec2 terms[ROWS * TERM_STRIDE]; // each with its activations' step

uint inputs_at(uint block) {
    return block / BLOCKS_EACH * INPUT_STRIDE + block % BLOCKS_EACH * VECTORS;
}

void load_inputs(uint64_t address, uint first, uint count) {
    const uint SHARERS = INT8 ? 4 : 8, AT_ONCE = THREADS / SHARERS;
    [[unroll]] for (uint done = 0; done < CHUNK; done += AT_ONCE) {
        uint block = done + THREAD / SHARERS, at = inputs_at(block), lane = THREAD % SHARERS;
        if (done + AT_ONCE > count && block >= count)
            continue;
        if (!INT8) {
            inputs[at + lane] =
                floatBitsToUint(four_inputs(address, 32 * (first + block) + 4 * lane));
            continue;
        }
        block_scaling scaling;
        uvec2 codes = quantize(address, first + block, scaling);
        uvec2 next = subgroupShuffleXor(codes, 1);
        if (lane % 2 == 0)
            inputs[at + lane / 2] = uvec4(codes, next);
        if (lane == 0)
            inputs[at + 2] = floatBitsToUint(vec4(scaling.sums, scaling.step));
    }
}

quant_block held[BLOCKS_EACH];
vec4 held_floats[8];

void load_weights(uint row, uint index) {
    [[unroll]] for (uint i = 0; i < BLOCKS_EACH; i++)
        held[i] = block_of(row, index * BLOCKS_EACH | i);
    [[unroll]] for (uint word = 0; word < (INT8 ? 0 : 8); word++)
        held_floats[word] = four_weights(held[0], row, index, word);
}

vec2 term_of(uint i, uint at) {
    if (INT8) {
        vec4 scaling = uintBitsToFloat(inputs[at + 2]);
        return vec2(
            integer_term(with_signed_codes(held[i]), inputs[at], inputs[at + 1], scaling.xyz),
            scaling.w);
    }
    float term = 0;
    [[unroll]] for (uint word = 0; word < 8; word++)
        term = add_products(term, held_floats[word], uintBitsToFloat(inputs[at + word]));
    return vec2(term, 1);
}

float add_terms(float sum, uint count) {
    uint at = THREAD * TERM_STRIDE, block = 0;
    [[dont_unroll]] for (; block + 16 <= count; block += 16)
        [[unroll]] for (uint i = 0; i < 16; i++)
            sum = exact_fma(terms[at + block + i].x, terms[at + block + i].y, sum);
    for (; block < count; block++)
        sum = exact_fma(terms[at + block].x, terms[at + block].y, sum);
    return sum;
}

void main() {
    open_task();
    uint token = task.first + gl_WorkGroupID.x, rows = LOOPS ? args.op.group_rows : ROWS;
    uint first_row = gl_WorkGroupID.y * rows, end = min(first_row + rows, weights.rows);
    if (gl_WorkGroupID.x >= task.count || first_row >= end)
        return;
    find_resident_expert(token);
    uint64_t address = input_address(token);
    Floats to = output_of(token);
    uint blocks = LOOPS ? ceil_div(weights.cols, 32) : CHUNK;
    uint own_row = THREAD / TEAM, lane = THREAD % TEAM, row = first_row;
    do {
        uint present = min(ROWS, end - row);
        vec2 how = finishing(row + min(THREAD, present - 1));
        float sum = 0;
        for (uint first = 0; first < blocks; first += CHUNK) {
            uint count = min(CHUNK, blocks - first);
            uint index = first / BLOCKS_EACH + min(lane, count / BLOCKS_EACH - 1);
            // The weights are on their way while the input is prepared.
            load_weights(row + min(own_row, present - 1), index);
            if (!LOOPS || row == first_row || CHUNK < blocks)
                load_inputs(address, first, count);
            barrier();
            if (THREADS % TEAM == 0 || own_row < ROWS) [[unroll]]
                for (uint i = 0; i < BLOCKS_EACH; i++)
                    terms[own_row * TERM_STRIDE + lane * BLOCKS_EACH + i] =
                        term_of(i, lane * INPUT_STRIDE + i * VECTORS);
            barrier();
            if (THREAD < present)
                sum = add_terms(sum, count);
        }
        if (THREAD < present)
            to.at[row + THREAD] = finished(sum, how);
        row += ROWS;
    } while (LOOPS && row < end);
}
