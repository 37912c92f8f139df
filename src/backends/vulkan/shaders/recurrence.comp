#version 450
// The delta rule and the state space scan, token by token. The columns of a head's state never
// meet, so workgroup (x, y, z) keeps 16 of them, of head y of span z, in its registers. Its 128
// threads are a team of 8 for each column.
#include "common.glsl"

#include "activation.glsl"

layout(constant_id = 3) const uint RULE = MOE_VK_DECAY_BY_HEAD;
layout(constant_id = 4) const uint VECTORS = 4;     // of a column, for each thread
layout(constant_id = 5) const bool ALIGNED = false; // keys and queries are whole vectors

ARGUMENTS(moe_vk_recurrence op;);

#define TEAM (THREAD / 8)
#define LANE (THREAD % 8)

// Each team prepares one token of a batch.
const bool BY_CHANNEL = RULE == MOE_VK_DECAY_BY_CHANNEL, SCAN = RULE == MOE_VK_SCAN;
const uint BATCH = BY_CHANNEL || VECTORS > 4 ? 8 : 16;
const uint COLUMNS = MOE_VK_STATE_COLUMNS, KEY = 8 * VECTORS;
shared vec4 queries[BATCH * KEY], keys[BATCH * KEY], decays[BY_CHANNEL ? BATCH * KEY : 1];
shared float values[BATCH * COLUMNS];
shared vec2 gates[BATCH];                  // the head's decay, and the share of the update
shared float answers[BATCH * COLUMNS * 9]; // each thread's part of an output

uint head, key_head, key_width, width;

uvec4 channels_of(uint vector) {
    return (8 * vector + LANE) * 4 + uvec4(0, 1, 2, 3);
}

// Zero past the key's width.
vec4 four_channels(uint64_t address, uint vector) {
    ConstantFloats from = ConstantFloats(address);
    uvec4 at = min(channels_of(vector), key_width - 1);
    return mix(vec4(0), vec4(from.at[at.x], from.at[at.y], from.at[at.z], from.at[at.w]),
               lessThan(channels_of(vector), uvec4(key_width)));
}

float channel_decay(float z, float rate) {
    return exp(args.op.decay_floor != 0 ? args.op.decay_floor * sigmoid(-rate * z)
                                        : rate * softplus(z));
}

// What a team brings to the next batch.
struct token_inputs {
    vec4 q[VECTORS], k[VECTORS];
    float values[COLUMNS / 8], a, b;
} next;

vec4 key_channels(moe_vk_view view, uint row, uint vector) {
    uint64_t address = address_of(view, row, key_head);
    return ALIGNED ? uintBitsToFloat(ConstantQuads(address).at[8 * vector + LANE])
                   : four_channels(address, vector);
}

void fetch(uint row) {
    [[unroll]] for (uint i = 0; i < VECTORS; i++) {
        next.q[i] = key_channels(args.op.q, row, i);
        next.k[i] = key_channels(args.op.k, row, i);
    }
    [[unroll]] for (uint i = 0; i < COLUMNS / 8; i++)
        next.values[i] = floats_of(args.op.v, row, head)
                             .at[min(gl_WorkGroupID.x * COLUMNS + 8 * i + LANE, width - 1)];
    next.a = BY_CHANNEL ? 0 : floats_of(args.op.a, row, 0).at[head];
    next.b = floats_of(args.op.b, row, 0).at[head];
}

void prepare(uint row) {
    vec2 squares = vec2(0);
    [[unroll]] for (uint i = 0; i < VECTORS; i++)
        squares = vec2(add_products(squares.x, next.q[i], next.q[i]),
                       add_products(squares.y, next.k[i], next.k[i]));
    [[unroll]] for (uint i = 0; i < COLUMNS / 8; i++)
        values[TEAM * COLUMNS + 8 * i + LANE] = next.values[i];
    float rate = ConstantFloats(args.op.decay_rate).at[head];
    vec2 gate = vec2(1, sigmoid(next.b));
    if (BY_CHANNEL) {
        for (uint i = 0; i < VECTORS; i++) {
            vec4 z = four_channels(address_of(args.op.a, row, head), i) +
                     four_channels(args.op.decay_bias + 4 * head * key_width, i);
            decays[TEAM * KEY + 8 * i + LANE] =
                vec4(channel_decay(z.x, rate), channel_decay(z.y, rate), channel_decay(z.z, rate),
                     channel_decay(z.w, rate));
        }
    } else {
        float step = softplus(next.a + ConstantFloats(args.op.decay_bias).at[head]);
        gate = vec2(exp(rate * step), SCAN ? step : gate.y);
    }
    vec2 factors = inversesqrt(vec2(lanes_sum(squares.x, 8), lanes_sum(squares.y, 8)) + 1e-6);
    factors = SCAN ? vec2(1) : factors * vec2(inversesqrt(float(key_width)), 1);
    [[unroll]] for (uint i = 0; i < VECTORS; i++) {
        queries[TEAM * KEY + 8 * i + LANE] = next.q[i] * factors.x;
        keys[TEAM * KEY + 8 * i + LANE] = next.k[i] * factors.y;
    }
    if (LANE == 0)
        gates[TEAM] = gate;
}

vec4 state[VECTORS];

float total_of(vec4 sums) {
    precise float sum = (sums.x + sums.y) + (sums.z + sums.w);
    return sum;
}

// The next token does not wait for an output, so its parts are added up after the batch.
void advance(uint token, float skip) {
    uint first = token * KEY + LANE;
    vec4 k[VECTORS];
    precise vec4 recalled = vec4(0), answer = vec4(0);
    [[unroll]] for (uint i = 0; i < VECTORS; i++) {
        k[i] = keys[first + 8 * i];
        state[i] *= BY_CHANNEL ? decays[first + 8 * i] : gates[token].xxxx;
        recalled = fma(state[i], k[i], recalled);
    }
    float value = values[token * COLUMNS + TEAM];
    precise float update =
        gates[token].y * (SCAN ? value : value - lanes_sum(total_of(recalled), 8));
    [[unroll]] for (uint i = 0; i < VECTORS; i++) {
        state[i] = exact_fma(k[i], vec4(update), state[i]);
        answer = fma(state[i], queries[first + 8 * i], answer);
    }
    float part = total_of(answer);
    answers[(token * COLUMNS + TEAM) * 9 + LANE] =
        SCAN && LANE == 0 ? exact_fma(skip, value, part) : part;
}

void store_answers(uint first_row, uint count) {
    uint column = gl_WorkGroupID.x * COLUMNS + THREAD % COLUMNS;
    for (uint at = THREAD; at < count * COLUMNS && column < width; at += THREADS) {
        precise float sum = 0;
        [[unroll]] for (uint lane = 0; lane < 8; lane++)
            sum += answers[9 * at + lane];
        floats_of(args.op.to, first_row + at / COLUMNS, head).at[column] = sum;
    }
}

void main() {
    moe_vk_span span = Spans(args.op.spans).at[gl_WorkGroupID.z];
    uint key_heads = args.op.k.heads, column = gl_WorkGroupID.x * COLUMNS + TEAM;
    head = gl_WorkGroupID.y;
    key_head = args.op.tiled_heads != 0 ? head % key_heads : head / (args.op.v.heads / key_heads);
    key_width = args.op.k.width;
    width = args.op.v.width;
    uint end = span.first_row + span.rows;
    if (TEAM < min(span.rows, BATCH))
        fetch(span.first_row + TEAM);
    uint64_t offset = args.op.state_offset + 4ul * (head * key_width * width + column);
    [[unroll]] for (uint i = 0; i < 4 * VECTORS; i++) {
        uint channel = channels_of(i / 4)[i % 4];
        bool held = span.position != 0 && channel < key_width && column < width;
        state[i / 4][i % 4] =
            held ? ConstantFloats(span.recurrent + offset).at[channel * width] : 0;
    }
    float skip = SCAN ? ConstantFloats(args.op.skip).at[head] : 0;
    for (uint first = span.first_row; first < end; first += BATCH) {
        uint count = min(end - first, BATCH);
        if (TEAM < count)
            prepare(first + TEAM);
        if (TEAM < BATCH && first + BATCH + TEAM < end)
            fetch(first + BATCH + TEAM);
        barrier();
        for (uint token = 0; token < count; token++)
            advance(token, skip);
        barrier();
        store_answers(first, count);
    }
    [[unroll]] for (uint i = 0; i < 4 * VECTORS; i++) {
        uint channel = channels_of(i / 4)[i % 4];
        if (channel < key_width && column < width)
            Floats(span.next_recurrent + offset).at[channel * width] = state[i / 4][i % 4];
    }
}
