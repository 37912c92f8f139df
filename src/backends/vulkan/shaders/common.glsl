// What every shader begins with: memory by address, views, and sums across threads.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int32 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "arguments.h"
#include "shader_constants.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint THREADS = 64;
// Consecutive threads that are sure to share a subgroup: 8, 16 or 32.
layout(constant_id = 2) const uint LANES = 8;
#define THREAD gl_LocalInvocationID.x

// A shader whose threads read what others of its workgroup wrote defines this as `coherent`.
#ifndef COHERENCE
#define COHERENCE
#endif

#define ARRAY(name, type, alignment)                                                             \
    layout(buffer_reference, std430, buffer_reference_align = alignment) COHERENCE buffer name { \
        type at[];                                                                               \
    }
#define CONSTANT_ARRAY(name, type, alignment)                                  \
    layout(buffer_reference, std430,                                           \
           buffer_reference_align = alignment) restrict readonly buffer name { \
        type at[];                                                             \
    }
ARRAY(Floats, float, 4);
ARRAY(Words, uint, 4);
ARRAY(Shorts, uint16_t, 2);
ARRAY(Bytes, uint8_t, 1);
ARRAY(Quads, uvec4, 16);
CONSTANT_ARRAY(ConstantFloats, float, 4);
CONSTANT_ARRAY(ConstantWords, uint, 4);
CONSTANT_ARRAY(ConstantShorts, uint16_t, 2);
CONSTANT_ARRAY(ConstantBytes, uint8_t, 1);
CONSTANT_ARRAY(ConstantPairs, uvec2, 8);
CONSTANT_ARRAY(ConstantQuads, uvec4, 16);
CONSTANT_ARRAY(Addresses, uint64_t, 8);
CONSTANT_ARRAY(Spans, moe_vk_span, 8);

#define ARGUMENTS(members) layout(std430, binding = 0) uniform Arguments{members} args

const uint PAGE = 64; // MOE_PAGE_POSITIONS
const uint INFINITY_BITS = 0x7F800000, NAN_BITS = 0x7FC00000;
const float LOWEST = -3.0e38; // drivers need not compute with infinities

uint ceil_div(uint value, uint unit) {
    return (value + unit - 1) / unit;
}

// These round alike in every shader, where a compiler would be free to fuse or to reorder.
float exact_fma(float a, float b, float c) {
    precise float sum = fma(a, b, c);
    return sum;
}

vec4 exact_fma(vec4 a, vec4 b, vec4 c) {
    precise vec4 sum = fma(a, b, c);
    return sum;
}

// One chain, from `sum` on.
float add_products(float sum, vec4 a, vec4 b) {
    return exact_fma(a.w, b.w, exact_fma(a.z, b.z, exact_fma(a.y, b.y, exact_fma(a.x, b.x, sum))));
}

uint64_t address_of(moe_vk_view view, uint row, uint head) {
    return view.data + 4 * (uint64_t(row) * view.row_stride + head * view.head_stride);
}

Floats floats_of(moe_vk_view view, uint row, uint head) {
    return Floats(address_of(view, row, head));
}

uint position_of(moe_vk_span span, uint row) {
    return span.position + row - span.first_row;
}

// Magnitudes order as these bits do, with NaN on top.
uint magnitude_bits(float x) {
    return floatBitsToUint(x) & 0x7FFFFFFF;
}

// Keys sort as their ranks do, with NaN lowest.
uint rank_key(float rank) {
    uint size = magnitude_bits(rank);
    uint word = size > INFINITY_BITS ? 0xFF800000 : size == 0 ? 0 : floatBitsToUint(rank);
    return word >> 31 != 0 ? ~word : word | 0x80000000;
}

// Over each run of `lanes` threads, a power of two up to LANES. All get the same bits.
float lanes_sum(float x, const uint lanes) {
    precise float sum = x;
    [[unroll]] for (uint distance = 1; distance < lanes; distance *= 2)
        sum += subgroupShuffleXor(sum, distance);
    return sum;
}

float lanes_max(float x, const uint lanes) {
    [[unroll]] for (uint distance = 1; distance < lanes; distance *= 2)
        x = max(x, subgroupShuffleXor(x, distance));
    return x;
}

uint lanes_max(uint x, const uint lanes) {
    [[unroll]] for (uint distance = 1; distance < lanes; distance *= 2)
        x = max(x, subgroupShuffleXor(x, distance));
    return x;
}

vec4 signed_bytes(uint word) {
    return vec4(ivec4(word) << ivec4(24, 16, 8, 0) >> 24);
}
