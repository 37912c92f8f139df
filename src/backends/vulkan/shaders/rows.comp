#version 450
// A chain of ops that stay within a row. Workgroup x takes a row through all of them. A wide op
// that goes number by number comes alone, and is also split along y.
#define COHERENCE coherent
#include "common.glsl"

#include "activation.glsl"
#include "kv.glsl"
#include "rounding.glsl"
#include "team.glsl"

ARGUMENTS(moe_vk_chain chain; moe_vk_row_op ops[MOE_VK_MOST_CHAINED];);

moe_vk_span span;
moe_vk_row_op op;

#define ROW gl_WorkGroupID.x

// A thread's numbers lie a team apart, so that neighbouring threads load neighbouring numbers.
uvec4 four_from(uint first, uint team) {
    return first + uvec4(0, 1, 2, 3) * team;
}

vec4 load(Floats from, uvec4 at) {
    return vec4(from.at[at.x], from.at[at.y], from.at[at.z], from.at[at.w]);
}

// A view of width 1 covers its whole head.
vec4 load(moe_vk_view view, uvec4 head, uvec4 column) {
    return load(floats_of(view, ROW, 0), head * view.head_stride + min(column, view.width - 1));
}

void store(moe_vk_view view, uvec4 head, uvec4 column, vec4 x, bvec4 wanted) {
    Floats to = floats_of(view, ROW, 0);
    [[unroll]] for (uint i = 0; i < 4; i++)
        if (wanted[i])
            to.at[head[i] * view.head_stride + column[i]] = x[i];
}

vec4 of_each_number(vec4 x, vec4 y, vec4 z) {
    switch (op.kind) {
    case MOE_VK_SCALE:
        return x * op.a;
    case MOE_VK_CLAMP:
        return at_least(at_most(x, op.b), op.a);
    case MOE_VK_ADD:
        return fma(vec4(op.a), y, x);
    case MOE_VK_ACTIVATE:
    case MOE_VK_GATE:
        y = activated(op.activation, op.kind == MOE_VK_GATE ? y : x);
        return op.kind == MOE_VK_GATE ? y * gated_value(op.activation, x) : y;
    case MOE_VK_SCALE_BY_POSITION:
        return x * (1 + op.a * log(max(1, float(position_of(span, ROW) + 1) / op.b)));
    case MOE_VK_INJECT_STREAMS:
        return fma(swish(vec4(2), z), y, x);
    }
    return x;
}

void each_number() {
    uint width = op.x.width, count = op.x.heads * width;
    for (uint first = gl_WorkGroupID.y * 4 * THREADS + THREAD; first < count;
         first += gl_NumWorkGroups.y * 4 * THREADS) {
        uvec4 index = four_from(first, THREADS), column = min(index, count - 1), head = uvec4(0);
        if (op.x.heads > 1) {
            head = column / width;
            column -= head * width;
        }
        vec4 x = load(op.x, head, column), y = vec4(0), z = vec4(0);
        if (op.y.data != 0)
            y = load(op.y, head, column);
        if (op.kind == MOE_VK_INJECT_STREAMS)
            z = load(op.z, uvec4(0), head);
        if (op.kind != MOE_VK_NOTE_NONFINITE)
            store(op.to, head, column, of_each_number(x, y, z), lessThan(index, uvec4(count)));
        else if (any(equal(floatBitsToUint(x) & INFINITY_BITS, uvec4(INFINITY_BITS))))
            atomicCompSwap(Words(op.to.data).at[0], 0, op.option);
    }
}

// The heads of x, each weighted by y: a routing weight, or the sigmoid of a gate.
void sum_heads() {
    for (uint first = THREAD; first < op.to.width; first += 4 * THREADS) {
        uvec4 column = four_from(first, THREADS);
        vec4 sum = vec4(0);
        for (uint head = 0; head < op.x.heads; head += 2) {
            vec4 x[2], y[2];
            [[unroll]] for (uint i = 0; i < 2; i++) {
                x[i] = load(op.x, uvec4(min(head + i, op.x.heads - 1)), column);
                y[i] = load(op.y, uvec4(min(head + i, op.x.heads - 1)), column);
            }
            [[unroll]] for (uint i = 0; i < 2; i++)
                if (head + i < op.x.heads)
                    sum = fma(op.kind == MOE_VK_COMBINE ? y[i] : swish(vec4(1), y[i]), x[i], sum);
        }
        store(op.to, uvec4(0), column, sum, lessThan(column, uvec4(op.to.width)));
    }
}

// The weight is y, the bias z, epsilon a, and the factor b.
void norm() {
    uint width = op.x.width, team = max(THREADS >> findMSB(2 * op.x.heads - 1), LANES);
    uint lane = THREAD & team - 1;
    for (uint first_head = 0; first_head < op.x.heads; first_head += THREADS / team) {
        uint own = first_head + THREAD / team;
        uvec4 head = uvec4(min(own, op.x.heads - 1));
        float mean = 0, squares = 0;
        for (uint power = op.option == MOE_NORM_LAYER ? 1 : 2; power <= 2; power++) {
            vec4 sums = vec4(0);
            for (uint first = lane; first < width; first += 4 * team) {
                uvec4 column = four_from(first, team);
                vec4 x = load(op.x, head, column) - mean;
                sums += mix(vec4(0), power == 1 ? x : x * x, lessThan(column, uvec4(width)));
            }
            squares = team_sum(sums.x + sums.y + sums.z + sums.w, team);
            mean = power == 1 ? squares / width : mean;
        }
        float factor = op.option == MOE_NORM_CLIP ? min(1, op.b / (sqrt(squares) + op.a))
                                                  : op.b / sqrt(squares / width + op.a);
        for (uint first = lane; first < width && own < op.x.heads; first += 4 * team) {
            uvec4 column = four_from(first, team);
            vec4 x = load(op.x, head, column), weight = vec4(1), bias = vec4(0);
            if (op.y.data != 0)
                weight = load(op.y, head, column);
            if (op.z.data != 0)
                bias = load(op.z, head, column);
            store(op.to, head, column, fma((x - mean) * factor, weight, bias),
                  lessThan(column, uvec4(width)));
        }
    }
}

// The frequencies are x, the magnitude a, and the lag the option.
void rope_angles() {
    Floats to = floats_of(op.to, ROW, 0);
    uint pairs = op.to.width / 2;
    for (uint i = THREAD; i < pairs; i += THREADS) {
        precise float angle =
            float(int(position_of(span, ROW) - op.option)) * Floats(op.x.data).at[i];
        vec2 turn = cos_and_sin(angle) * op.a;
        to.at[i] = turn.x;
        to.at[pairs + i] = turn.y;
    }
}

void rope() {
    Floats x = floats_of(op.to, ROW, 0), angles = floats_of(op.x, ROW, 0);
    uint pairs = op.to.width / 2, count = op.to.heads * pairs;
    bool halves = op.option == MOE_PAIRS_HALVES;
    for (uint first = THREAD; first < count; first += 4 * THREADS) {
        uvec4 index = four_from(first, THREADS), head = min(index, count - 1) / pairs;
        uvec4 pair = min(index, count - 1) - head * pairs;
        uvec4 left = halves ? pair : 2 * pair, right = left + (halves ? pairs : 1);
        vec4 a = load(op.to, head, left), b = load(op.to, head, right);
        vec4 cosine = load(angles, pair), sine = load(angles, pairs + pair);
        store(op.to, head, left, a * cosine - b * sine, lessThan(index, uvec4(count)));
        store(op.to, head, right, b * cosine + a * sine, lessThan(index, uvec4(count)));
    }
}

// Stores the row's scale, and returns what its numbers are multiplied by.
float int8_factor(Floats x, uint64_t scale_address) {
    uint largest = 0;
    for (uint i = THREAD % LANES; i < op.x.width; i += LANES)
        largest = max(largest, magnitude_bits(x.at[i]));
    largest = lanes_max(largest, LANES);
    bool usable = largest < INFINITY_BITS && largest >= (127u - 100) << 23;
    float size = uintBitsToFloat(largest);
    if (THREAD % LANES == 0)
        Words(scale_address).at[0] = usable ? floatBitsToUint(exact_quotient(size, 127))
                                     : largest >= INFINITY_BITS ? NAN_BITS
                                                                : 0;
    return usable ? exact_quotient(127, size) : 0;
}

void kv_store() {
    uint team = op.cache.type == MOE_KV_TYPE_INT8
                    ? LANES
                    : max(THREADS >> findMSB(2 * op.x.heads - 1), LANES);
    for (uint head = THREAD / team; head < op.x.heads; head += THREADS / team) {
        kv_row to = kv_row_of(span, op.cache, head, position_of(span, ROW));
        Floats x = floats_of(op.x, ROW, head);
        float factor = op.cache.type == MOE_KV_TYPE_INT8 ? int8_factor(x, to.scale) : 0;
        for (uint i = THREAD & team - 1; i < op.x.width; i += team) {
            float value = x.at[i];
            if (op.cache.type == MOE_KV_TYPE_F32)
                Floats(to.values).at[i] = value;
            else if (op.cache.type == MOE_KV_TYPE_F16)
                Shorts(to.values).at[i] = uint16_t(half_bits(value));
            else
                Bytes(to.values).at[i] =
                    uint8_t(factor == 0 ? 0 : uint(int(roundEven(value * factor))) & 255);
        }
    }
}

// The ratio is the option.
void compressed_kv_store() {
    uint position = position_of(span, ROW);
    if ((position + 1) % op.option != 0)
        return;
    Words to =
        Words(compressed_row(span, op.cache.offset, op.x.width, op.option, position / op.option));
    for (uint i = THREAD; i < op.x.width; i += THREADS)
        to.at[i] = Words(address_of(op.x, ROW, 0)).at[i];
}

void main() {
    if (args.chain.row_spans != 0)
        span = Spans(args.chain.row_spans).at[ROW];
    for (uint i = 0; i < args.chain.count; i++) {
        groupMemoryBarrier();
        barrier();
        op = args.ops[i];
        if (op.kind <= MOE_VK_INJECT_STREAMS)
            each_number();
        else if (op.kind <= MOE_VK_GATHER_STREAMS)
            sum_heads();
        else if (op.kind == MOE_VK_NORM)
            norm();
        else if (op.kind == MOE_VK_ROPE_ANGLES)
            rope_angles();
        else if (op.kind == MOE_VK_ROPE)
            rope();
        else if (op.kind == MOE_VK_KV_STORE)
            kv_store();
        else
            compressed_kv_store();
    }
}
