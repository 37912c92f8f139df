// What all products share: their tasks, and the order of their sums.
//
// An output is one chain over the blocks of 32 columns, in ascending order. Each block adds a term
// that is made from it alone, so shaders may share out blocks and tokens as they like.
#include "product_input.glsl"
#include "weights.glsl"

layout(constant_id = 17) const bool MAY_ROUTE = true;  // the tasks may be experts'
layout(constant_id = 18) const bool MAY_FINISH = true; // they may have a factor or a bias

moe_vk_task task;
uint64_t bias;

void open_task() {
    task = args.tasks[gl_WorkGroupID.z];
    weights = task.weights;
    bias = task.bias;
    codebooks = args.op.codebooks;
}

uint place_of(uint token) {
    return args.op.places != 0 ? ConstantWords(args.op.places).at[token] : token;
}

uint64_t moved(uint64_t address, uint64_t distance) {
    return address != 0 ? address + distance : 0;
}

// Makes the task that of the expert which the router selected for a token.
void find_resident_expert(uint token) {
    if (!MAY_ROUTE || args.op.selected == 0)
        return;
    uint64_t distance = Addresses(args.op.shifts).at[ConstantWords(args.op.selected).at[2 * token]];
    if (args.op.segments != 0) {
        uint bits = args.op.segment_bits;
        uint64_t first = args.op.first_offset, mask = (1ul << bits) - 1, own = first + distance;
        distance = Addresses(args.op.segments).at[uint(own >> bits)] + (own & mask) -
                   Addresses(args.op.segments).at[uint(first >> bits)] - (first & mask);
    }
    weights.codes += distance;
    weights.scales += distance;
    weights.offsets += distance;
    weights.factor = moved(weights.factor, distance);
    weights.divisor = moved(weights.divisor, distance);
    bias = moved(bias, distance);
}

uint input_row(uint token) {
    return MAY_ROUTE && args.op.gather_k != 0 ? place_of(token) / args.op.gather_k : token;
}

uint64_t input_address(uint token) {
    return address_of(args.op.x, input_row(token), task.head);
}

uint64_t quantized_address(uint token) {
    uint64_t head = input_row(token) * args.op.x.heads + task.head;
    return args.op.quantized + head * (ceil_div(weights.cols, 32) * MOE_VK_QUANTIZED_BYTES);
}

Floats output_of(uint token) {
    uint k = MAY_ROUTE ? args.op.scatter_k : 0, place = k != 0 ? place_of(token) : token;
    uint row = k != 0 ? place / k : place, head = place - row * max(k, 1);
    return Floats(task.to + 4 * (uint64_t(row) * task.to_stride + head * args.op.place_stride));
}

// What output `index` is multiplied by, and what is then added to it.
vec2 finishing(uint index) {
    if (!MAY_FINISH)
        return vec2(1, 0);
    precise float factor = weights.factor != 0 ? float_at(MOE_F32, weights.factor, 0) : 1;
    if (weights.divisor != 0)
        factor /= float_at(MOE_F32, weights.divisor, 0);
    return vec2(factor, bias != 0 ? float_at(task.bias_type, bias, index) : 0);
}

float finished(float sum, vec2 how) {
    precise float result = sum * how.x + how.y;
    return result;
}

// A float product's term is a chain over its block, from zero. This is an integer product's, but
// for the activations' step. Unless HALVED, dots.x covers the block.
float integer_term(vec2 dots, vec2 scale, vec2 offset, vec3 sums) {
    precise float term = scale.x * dots.x;
    if (HALVED)
        term = fma(scale.y, dots.y, term);
    if (OFFSET && HALVED)
        term = fma(offset.y, sums.y, fma(offset.x, sums.x, term));
    else if (OFFSET)
        term = fma(offset.x, sums.z, term);
    return term;
}

// A sum of codes that starts from these bits of 1.5 * 2^23 is a float already, which is cheaper
// than converting it.
const int DOT_START = 0x4B400000;

float dot_value(int sum) {
    precise float value = intBitsToFloat(sum) - 12582912.0;
    return value;
}

#ifdef INTEGER_DOT
// OpSDot on packed bytes, which the oldest supported compiler has no name for.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6018, 6019 ],
                  id = 4450) int packed_dot(uint a, uint b, spirv_literal int format);

int add_dots(int sum, uvec4 a, uvec4 b) {
    [[unroll]] for (uint i = 0; i < 4; i++)
        sum += packed_dot(a[i], b[i], 0);
    return sum;
}
#else
int add_dots(int sum, uvec4 a, uvec4 b) {
    ivec4 products = ivec4(0);
    [[unroll]] for (int shift = 0; shift < 32; shift += 8)
        products += bitfieldExtract(ivec4(a), shift, 8) * bitfieldExtract(ivec4(b), shift, 8);
    return sum + products.x + products.y + products.z + products.w;
}
#endif

float integer_term(quant_block block, uvec4 low, uvec4 high, vec3 sums) {
    int first = add_dots(DOT_START, block.low, low);
    int second = add_dots(HALVED ? DOT_START : first, block.high, high);
    vec2 dots = vec2(dot_value(HALVED ? first : second), dot_value(second));
    return integer_term(dots, block.scale, block.offset, sums);
}
