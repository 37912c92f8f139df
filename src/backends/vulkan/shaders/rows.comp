#version 450
// A chain of ops that stay within a row, compiled for just those ops. Workgroup (x, y, z) takes
// part z of some heads of row x. A team of threads shares a head, and each has four of its numbers.
#include "common.glsl"

#include "activation.glsl"
#include "kv.glsl"
#include "rounding.glsl"
#include "team.glsl"

layout(constant_id = 3) const uint TEAM = 8;
layout(constant_id = 4) const bool ALIGNED = false;
// The first op is a norm of more numbers than a team holds, so the team goes over them in turns.
layout(constant_id = 5) const bool WIDE = false;
layout(constant_id = 6) const uint COUNT = 1;
layout(constant_id = 7) const uint FORM_0 = 0;
layout(constant_id = 8) const uint FORM_1 = 0;
layout(constant_id = 9) const uint FORM_2 = 0;
layout(constant_id = 10) const uint FORM_3 = 0;
layout(constant_id = 11) const uint FORM_4 = 0;
layout(constant_id = 12) const uint FORM_5 = 0;

ARGUMENTS(moe_vk_chain chain; moe_vk_row_op ops[MOE_VK_MOST_CHAINED];);

#define ROW gl_WorkGroupID.x
#define LANE (THREAD % TEAM)
#define OP args.ops[i]

shared vec4 rotated[THREADS];

uint head, first; // past the chain's last head, that one is repeated
bool is_repeat;

// An op's inputs, and for a store, its place in the cache.
struct operands {
    vec4 x, y, z;
    kv_row row;
};

uint form_of(uint i) {
    return i == 0   ? FORM_0
           : i == 1 ? FORM_1
           : i == 2 ? FORM_2
           : i == 3 ? FORM_3
           : i == 4 ? FORM_4
                    : FORM_5;
}

uint field_of(uint i, uint field) {
    return form_of(i) >> 4 * field & 15;
}

uint variant_of(uint i) {
    return form_of(i) >> 4 * MOE_VK_VARIANT_FIELD;
}

uvec4 columns_from(uint column) {
    return column + uvec4(0, 1, 2, 3);
}

bvec4 are_present(uint column) {
    uint width = args.chain.width;
    return ALIGNED ? bvec4(column < width) : lessThan(columns_from(column), uvec4(width));
}

vec4 gather(Floats from, uvec4 at) {
    return vec4(from.at[at.x], from.at[at.y], from.at[at.z], from.at[at.w]);
}

// Past the end of the head, earlier numbers are repeated.
vec4 load(uint64_t address, uint column) {
    uint width = args.chain.width;
    return ALIGNED ? uintBitsToFloat(Quads(address).at[min(column, width - 4) / 4])
                   : gather(Floats(address), min(columns_from(column), width - 1));
}

vec4 load(moe_vk_view view, uint source) {
    return source == MOE_VK_BY_NUMBER ? load(address_of(view, ROW, head), first)
           : source == MOE_VK_BY_HEAD ? vec4(floats_of(view, ROW, head).at[0])
                                      : vec4(0);
}

void store(moe_vk_view view, vec4 x) {
    bvec4 present = are_present(first);
    if (is_repeat || !present.x)
        return;
    if (ALIGNED)
        Quads(address_of(view, ROW, head)).at[first / 4] = floatBitsToUint(x);
    else [[unroll]]
        for (uint k = 0; k < 4; k++)
            if (present[k])
                floats_of(view, ROW, head).at[first + k] = x[k];
}

moe_vk_span own_span() {
    return Spans(args.chain.row_spans).at[ROW];
}

uint own_position() {
    return position_of(own_span(), ROW);
}

// The heads of x, which the variant counts, each weighted by y: a routing weight, or the sigmoid of
// a gate.
vec4 sum_heads(uint i) {
    vec4 sum = vec4(0);
    [[unroll]] for (uint part = 0; part < variant_of(i); part++) {
        vec4 weight = field_of(i, 0) == MOE_VK_COMBINE
                          ? vec4(floats_of(OP.y, ROW, part).at[0])
                          : swish(vec4(1), load(address_of(OP.y, ROW, part), first));
        sum = exact_fma(weight, load(address_of(OP.x, ROW, part), first), sum);
    }
    return sum;
}

// The frequencies are x, the magnitude a, and the lag the option.
vec4 rope_angles(uint i) {
    uint pairs = OP.x.width;
    uvec4 columns = min(columns_from(first), 2 * pairs - 1);
    bvec4 sines = greaterThanEqual(columns, uvec4(pairs));
    precise vec4 x = float(int(own_position() - OP.option)) *
                     gather(Floats(OP.x.data), columns - uvec4(sines) * pairs);
    [[dont_unroll]] for (uint k = 0; k < 4; k++) {
        vec2 turn = cos_and_sin(x.x);
        x = vec4(x.yzw, sines.x ? turn.y : turn.x);
        sines = sines.yzwx;
    }
    x *= OP.a;
    return x;
}

// For RoPE, whose variant is a moe_pairs, and which turns as many numbers as the option says.
uvec4 partners_of(uint i) {
    uvec4 own = min(columns_from(first), OP.option - 1);
    uint pairs = OP.option / 2;
    return variant_of(i) == MOE_PAIRS_HALVES
               ? mix(own - pairs, own + pairs, lessThan(own, uvec4(pairs)))
               : own ^ 1;
}

// No op reads from memory what an earlier one writes, so all their loads can be under way at once.
operands fetch(uint i) {
    operands got = operands(load(OP.x, field_of(i, 1)), load(OP.y, field_of(i, 2)),
                            load(OP.z, field_of(i, 3)), kv_row(0ul, 0ul));
    uint kind = field_of(i, 0);
    if (kind == MOE_VK_COMBINE || kind == MOE_VK_GATHER_STREAMS) {
        got.x = sum_heads(i);
    } else if (kind == MOE_VK_ROPE_ANGLES) {
        got.x = rope_angles(i);
    } else if (kind == MOE_VK_ROPE) { // the angles are y
        uvec4 pair = min(min(columns_from(first), OP.option - 1), partners_of(i));
        pair /= variant_of(i) == MOE_PAIRS_HALVES ? 1 : 2;
        got.y = gather(floats_of(OP.y, ROW, 0), pair);
        got.z = gather(floats_of(OP.y, ROW, 0), OP.option / 2 + pair);
    } else if (kind == MOE_VK_KV_STORE) { // the variant is twice the type, plus 1 with a window
        moe_vk_kv cache = OP.cache;
        cache.type = variant_of(i) / 2;
        cache.window *= variant_of(i) % 2;
        got.row = kv_row_of(own_span(), cache, head, own_position());
    } else if (kind == MOE_VK_COMPRESSED_KV_STORE && (own_position() + 1) % OP.option == 0) {
        got.row.values = compressed_row(own_span(), OP.cache.offset, OP.x.width, OP.option,
                                        own_position() / OP.option); // the ratio is the option
    }
    return got;
}

float sum_of_powers(vec4 x, uint column, float mean, const bool squared) {
    precise vec4 terms = x - mean;
    terms = mix(vec4(0), squared ? terms * terms : terms, are_present(column));
    precise float sum = (terms.x + terms.y) + (terms.z + terms.w);
    return sum;
}

float head_sum(uint i, vec4 held, float mean, const bool squared) {
    precise float sum = WIDE ? 0 : sum_of_powers(held, first, mean, squared);
    for (uint column = 4 * LANE; WIDE && column < args.chain.width; column += 4 * TEAM)
        sum += sum_of_powers(load(address_of(OP.x, ROW, head), column), column, mean, squared);
    return team_sum(sum, TEAM);
}

// A norm's mean and factor. Its variant is a moe_norm_kind, epsilon is a, and the factor b.
vec2 norm_statistics(uint i, vec4 held) {
    float width = args.chain.width;
    precise float mean = variant_of(i) == MOE_NORM_LAYER ? head_sum(i, held, 0, false) / width : 0;
    float squares = head_sum(i, held, mean, true);
    precise float factor = variant_of(i) == MOE_NORM_CLIP ? min(1, OP.b / (sqrt(squares) + OP.a))
                                                          : OP.b / sqrt(squares / width + OP.a);
    return vec2(mean, factor);
}

vec4 rope(uint i, operands from) {
    uvec4 own = columns_from(first), partners = partners_of(i);
    if (i != 0)
        barrier();
    rotated[THREAD] = from.x;
    barrier();
    vec4 other;
    [[unroll]] for (uint k = 0; k < 4; k++)
        other[k] = rotated[THREAD - LANE + partners[k] / 4][partners[k] % 4];
    precise vec4 turned = from.x * from.y + mix(other, -other, lessThan(own, partners)) * from.z;
    return mix(from.x, turned, lessThan(own, uvec4(OP.option)));
}

// Stores the head's scale, and returns its codes.
uvec4 int8_codes(vec4 x, uint64_t scale_address) {
    uvec4 sizes = mix(uvec4(0), floatBitsToUint(x) & 0x7FFFFFFF, are_present(first));
    uint largest = team_max(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)), TEAM);
    bool usable = largest < INFINITY_BITS && largest >= (127u - 100) << 23;
    float size = uintBitsToFloat(largest);
    if (LANE == 0 && !is_repeat)
        Words(scale_address).at[0] = usable ? floatBitsToUint(exact_quotient(size, 127))
                                     : largest >= INFINITY_BITS ? NAN_BITS
                                                                : 0;
    return usable ? uvec4(ivec4(roundEven(x * exact_quotient(127, size)))) & 255 : uvec4(0);
}

void store_in_cache(uint type, kv_row to, vec4 x) {
    uvec4 bits = type == MOE_KV_TYPE_INT8 ? int8_codes(x, to.scale) : floatBitsToUint(x);
    bvec4 present = are_present(first);
    [[unroll]] for (uint k = 0; k < 4; k++) {
        if (is_repeat || !present[k])
            continue;
        if (type == MOE_KV_TYPE_F32)
            Words(to.values).at[first + k] = bits[k];
        else if (type == MOE_KV_TYPE_F16)
            Shorts(to.values).at[first + k] = uint16_t(half_bits(x[k]));
        else
            Bytes(to.values).at[first + k] = uint8_t(bits[k]);
    }
}

// Which ops share a chain depends on the step, so nothing here may be fused or reordered.
vec4 result_of(uint i, operands from, vec2 wide_statistics) {
    uint kind = field_of(i, 0);
    moe_vk_activation activation = moe_vk_activation(variant_of(i), OP.a, OP.b);
    precise vec4 x = from.x;
    if (kind == MOE_VK_SCALE) {
        x *= OP.a;
    } else if (kind == MOE_VK_CLAMP) {
        x = at_least(at_most(x, OP.b), OP.a);
    } else if (kind == MOE_VK_ADD) {
        x = fma(vec4(OP.a), from.y, x);
    } else if (kind == MOE_VK_ACTIVATE || kind == MOE_VK_GATE) {
        vec4 gate = activated(activation, kind == MOE_VK_GATE ? from.y : x);
        x = kind == MOE_VK_GATE ? gate * gated_value(activation, x) : gate;
    } else if (kind == MOE_VK_NOTE_NONFINITE) {
        uvec4 bits = mix(uvec4(0), floatBitsToUint(x), are_present(first));
        if (!is_repeat && any(equal(bits & INFINITY_BITS, uvec4(INFINITY_BITS))))
            atomicCompSwap(Words(OP.to.data).at[0], 0, OP.option);
    } else if (kind == MOE_VK_SCALE_BY_POSITION) {
        x *= 1 + OP.a * log(max(1, float(own_position() + 1) / OP.b));
    } else if (kind == MOE_VK_INJECT_STREAMS) {
        x = fma(swish(vec4(2), from.z), from.y, x);
    } else if (kind == MOE_VK_NORM) { // the weight is y, and the bias z
        vec2 statistics = WIDE ? wide_statistics : norm_statistics(i, x);
        x = fma((x - statistics.x) * statistics.y,
                field_of(i, 2) != MOE_VK_ABSENT ? from.y : vec4(1), from.z);
    } else if (kind == MOE_VK_ROPE) {
        x = rope(i, from);
    } else if (kind == MOE_VK_KV_STORE) {
        store_in_cache(variant_of(i) / 2, from.row, x);
    } else if (kind == MOE_VK_COMPRESSED_KV_STORE && from.row.values != 0) {
        store_in_cache(MOE_KV_TYPE_F32, from.row, x);
    }
    return x;
}

void main() {
    head = gl_WorkGroupID.y * (THREADS / TEAM) + THREAD / TEAM;
    is_repeat = head >= args.chain.heads;
    head = min(head, args.chain.heads - 1);
    first = 4 * (gl_WorkGroupID.z * TEAM + LANE);
    vec2 wide_statistics = WIDE ? norm_statistics(0, vec4(0)) : vec2(0);
    do {
        operands from[COUNT];
        [[unroll]] for (uint i = 0; i < COUNT; i++)
            from[i] = fetch(i);
        [[unroll]] for (uint i = 0; i < COUNT; i++) {
            vec4 result = result_of(i, from[i], wide_statistics);
            if (field_of(i, MOE_VK_STORES_FIELD) != 0)
                store(OP.to, result);
            [[unroll]] for (uint later = 0; later < COUNT; later++) {
                uint source = MOE_VK_FIRST_RESULT + i;
                from[later].x = field_of(later, 1) == source ? result : from[later].x;
                from[later].y = field_of(later, 2) == source ? result : from[later].y;
                from[later].z = field_of(later, 3) == source ? result : from[later].z;
            }
        }
        first += 4 * TEAM;
    } while (WIDE && first - 4 * LANE < args.chain.width);
}
