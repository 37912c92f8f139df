#version 450
// Quantizes a product's input for the shaders that work on tiles. Workgroup (x, y, z) takes some
// blocks of head y of row z.
#include "common.glsl"

#include "product_input.glsl"

void main() {
    uint blocks = ceil_div(args.op.x.width, 32), block = gl_GlobalInvocationID.x / 4;
    uint row = gl_WorkGroupID.z, head = gl_WorkGroupID.y;
    block_scaling scaling;
    uvec2 codes = quantize(address_of(args.op.x, row, head), min(block, blocks - 1), scaling);
    uvec2 next = subgroupShuffleXor(codes, 1);
    if (block >= blocks)
        return;
    uint64_t index = uint64_t(row * args.op.x.heads + head) * blocks + block;
    Quads to = Quads(args.op.quantized + index * MOE_VK_QUANTIZED_BYTES);
    if (THREAD % 2 == 0)
        to.at[THREAD % 4 / 2] = uvec4(codes, next);
    if (THREAD % 4 == 0)
        to.at[2] = floatBitsToUint(vec4(scaling.sums, scaling.step));
}
