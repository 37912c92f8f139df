#version 450
// Products with a matrix of [inputs, outputs]. Workgroup (x, y, z) takes token x of task z. Eight
// neighbouring threads share the rows of one block of 32 outputs.
#include "common.glsl"

#include "product.glsl"

void main() {
    open_task();
    uint token = task.first + gl_WorkGroupID.x, lane = THREAD % 8;
    uint index = (gl_WorkGroupID.y * THREADS + THREAD) / 8;
    if (gl_WorkGroupID.x >= task.count || 32 * index >= weights.cols)
        return;
    find_resident_expert(token);
    uint64_t address = input_address(token);
    vec4 sums[8];
    [[unroll]] for (uint word = 0; word < 8; word++)
        sums[word] = vec4(0);
    for (uint row = lane; row < weights.rows; row += 8) {
        quant_block block = block_of(row, index);
        vec4 x = four_inputs(address, row).xxxx;
        [[unroll]] for (uint word = 0; word < 8; word++) {
            precise vec4 sum = fma(four_weights(block, row, index, word), x, sums[word]);
            sums[word] = sum;
        }
    }
    // Each exchange halves what a thread holds, until it has the word of its own number.
    [[unroll]] for (uint distance = 4; distance > 0; distance /= 2) {
        bool upper = (lane & distance) != 0;
        [[unroll]] for (uint i = 0; i < distance; i++) {
            vec4 kept = upper ? sums[distance + i] : sums[i],
                 given = upper ? sums[i] : sums[distance + i];
            precise vec4 sum = kept + subgroupShuffleXor(given, distance);
            sums[i] = sum;
        }
    }
    Floats to = output_of(token);
    for (uint i = 0, col = 32 * index + 4 * lane; i < 4 && col < weights.cols; i++, col++)
        to.at[col] = finished(sums[0][i], finishing(col));
}
