// The activations that a product reads, as floats or quantized.
#include "activation.glsl"

layout(constant_id = 14) const bool GATED = false;
layout(constant_id = 15) const uint ACTIVATION = MOE_ACT_IDENTITY;
// It is whole blocks, whose numbers lie side by side in aligned vectors.
layout(constant_id = 16) const bool ALIGNED_INPUT = false;

ARGUMENTS(moe_vk_product op; moe_vk_task tasks[MOE_VK_MOST_TASKS];);

vec4 four_at(uint64_t address, uvec4 at) {
    if (ALIGNED_INPUT)
        return uintBitsToFloat(ConstantQuads(address + 4 * at.x).at[0]);
    ConstantFloats from = ConstantFloats(address);
    return vec4(from.at[at.x], from.at[at.y], from.at[at.z], from.at[at.w]);
}

// Columns `col` to `col` + 3 of the head at `address`. They are zero past its end, up to that
// of its last block.
vec4 four_inputs(uint64_t address, uint col) {
    uvec4 cols = col + uvec4(0, 1, 2, 3),
          at = ALIGNED_INPUT ? cols : min(cols, args.op.x.width - 1);
    precise vec4 x;
    if (GATED) {
        moe_vk_activation activation = moe_vk_activation(ACTIVATION, args.op.limit, args.op.alpha);
        at *= ALIGNED_INPUT ? 1 : args.op.gate_step;
        vec4 gate = four_at(address, at), value = four_at(address, at + args.op.value_distance);
        x = activated(activation, gate);
        if (args.op.value_distance != 0)
            x *= gated_value(activation, value);
    } else {
        x = four_at(address, at);
    }
    return ALIGNED_INPUT ? x : mix(vec4(0), x, lessThan(cols, uvec4(args.op.x.width)));
}

// A block of 32 activations is step * code. `sums` holds the sums of the codes of its first half,
// of its second half, and of both.
struct block_scaling {
    float step;
    vec3 sums;
};

uint packed_bytes(ivec4 codes) {
    uvec4 bytes = (uvec4(codes) & 255) << uvec4(0, 8, 16, 24);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

// Four neighbouring threads quantize a block together, and each gets eight of its codes.
uvec2 quantize(uint64_t address, uint block, out block_scaling scaling) {
    vec4 x[2];
    uvec4 sizes = uvec4(0);
    [[unroll]] for (uint i = 0; i < 2; i++) {
        x[i] = four_inputs(address, 32 * block + THREAD % 4 * 8 + 4 * i);
        sizes = max(sizes, floatBitsToUint(x[i]) & 0x7FFFFFFF);
    }
    uint largest = lanes_max(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)), 4);
    bool usable = largest < INFINITY_BITS && largest >= (127u - 100) << 23;
    precise float factor = 127 / uintBitsToFloat(largest),
                  step = uintBitsToFloat(largest) * (1.0 / 127);
    ivec4 low = usable ? ivec4(roundEven(x[0] * factor)) : ivec4(0);
    ivec4 high = usable ? ivec4(roundEven(x[1] * factor)) : ivec4(0), both = low + high;
    float own = lanes_sum(float(both.x + both.y + both.z + both.w), 2);
    float other = subgroupShuffleXor(own, 2); // the second half's, in the first thread
    scaling = block_scaling(largest >= INFINITY_BITS ? uintBitsToFloat(NAN_BITS) : step,
                            vec3(own, other, own + other));
    return uvec2(packed_bytes(low), packed_bytes(high));
}
