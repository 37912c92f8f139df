#version 450
// The delta rule and the state space scan, token by token. The columns of a head's state never
// meet, so workgroup (x, y, z) keeps 16 of them, of head y of span z, in its registers. Its 128
// threads are a team of 8 for each column.
#include "common.glsl"

#include "activation.glsl"

layout(constant_id = 3) const uint RULE = MOE_VK_DECAY_BY_HEAD;
layout(constant_id = 4) const uint VECTORS = 4; // of a column, for each thread

ARGUMENTS(moe_vk_recurrence op;);

#define TEAM (THREAD / 8)
#define LANE (THREAD % 8)

// Each team prepares one token of a batch.
const uint BATCH = VECTORS > 4 ? 8 : 16, COLUMNS = MOE_VK_STATE_COLUMNS, KEY = 8 * VECTORS;
const bool BY_CHANNEL = RULE == MOE_VK_DECAY_BY_CHANNEL, SCAN = RULE == MOE_VK_SCAN;
shared vec4 queries[BATCH * KEY], keys[BATCH * KEY], decays[BY_CHANNEL ? BATCH * KEY : 1];
shared float values[BATCH * COLUMNS];
shared vec2 gates[BATCH]; // the head's decay, and the share of the update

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

void prepare(uint row) {
    vec4 q[VECTORS], k[VECTORS];
    vec2 squares = vec2(0);
    [[unroll]] for (uint i = 0; i < VECTORS; i++) {
        q[i] = four_channels(address_of(args.op.q, row, key_head), i);
        k[i] = four_channels(address_of(args.op.k, row, key_head), i);
        squares += vec2(dot(q[i], q[i]), dot(k[i], k[i]));
    }
    [[unroll]] for (uint i = LANE; i < COLUMNS; i += 8)
        values[TEAM * COLUMNS + i] =
            floats_of(args.op.v, row, head).at[min(gl_WorkGroupID.x * COLUMNS + i, width - 1)];
    float rate = ConstantFloats(args.op.decay_rate).at[head],
          b = floats_of(args.op.b, row, 0).at[head];
    vec2 gate = vec2(1, sigmoid(b));
    if (BY_CHANNEL) {
        for (uint i = 0; i < VECTORS; i++) {
            vec4 z = four_channels(address_of(args.op.a, row, head), i) +
                     four_channels(args.op.decay_bias + 4 * head * key_width, i);
            decays[TEAM * KEY + 8 * i + LANE] =
                vec4(channel_decay(z.x, rate), channel_decay(z.y, rate), channel_decay(z.z, rate),
                     channel_decay(z.w, rate));
        }
    } else {
        float step = softplus(floats_of(args.op.a, row, 0).at[head] +
                              ConstantFloats(args.op.decay_bias).at[head]);
        gate = vec2(exp(rate * step), SCAN ? step : gate.y);
    }
    vec2 factors = inversesqrt(vec2(lanes_sum(squares.x, 8), lanes_sum(squares.y, 8)) + 1e-6);
    factors = SCAN ? vec2(1) : factors * vec2(inversesqrt(float(key_width)), 1);
    [[unroll]] for (uint i = 0; i < VECTORS; i++) {
        queries[TEAM * KEY + 8 * i + LANE] = q[i] * factors.x;
        keys[TEAM * KEY + 8 * i + LANE] = k[i] * factors.y;
    }
    if (LANE == 0)
        gates[TEAM] = gate;
}

vec4 state[VECTORS];

float team_total(vec4 sums) {
    precise float sum = (sums.x + sums.y) + (sums.z + sums.w);
    return lanes_sum(sum, 8);
}

float advance(uint token, float skip) {
    uint first = token * KEY + LANE;
    vec4 k[VECTORS];
    precise vec4 recalled = vec4(0), answer = vec4(0);
    [[unroll]] for (uint i = 0; i < VECTORS; i++) {
        k[i] = keys[first + 8 * i];
        state[i] *= BY_CHANNEL ? decays[first + 8 * i] : gates[token].xxxx;
        recalled = fma(state[i], k[i], recalled);
    }
    float value = values[token * COLUMNS + TEAM];
    precise float update = gates[token].y * (SCAN ? value : value - team_total(recalled));
    [[unroll]] for (uint i = 0; i < VECTORS; i++) {
        state[i] = exact_fma(k[i], vec4(update), state[i]);
        answer = fma(state[i], queries[first + 8 * i], answer);
    }
    precise float result = SCAN ? fma(skip, value, team_total(answer)) : team_total(answer);
    return result;
}

void main() {
    moe_vk_span span = Spans(args.op.spans).at[gl_WorkGroupID.z];
    uint key_heads = args.op.k.heads, column = gl_WorkGroupID.x * COLUMNS + TEAM;
    head = gl_WorkGroupID.y;
    key_head = args.op.tiled_heads != 0 ? head % key_heads : head / (args.op.v.heads / key_heads);
    key_width = args.op.k.width;
    width = args.op.v.width;
    uint64_t offset = args.op.state_offset + 4ul * (head * key_width * width + column);
    [[unroll]] for (uint i = 0; i < 4 * VECTORS; i++) {
        uint channel = channels_of(i / 4)[i % 4];
        bool held = span.position != 0 && channel < key_width && column < width;
        state[i / 4][i % 4] =
            held ? ConstantFloats(span.recurrent + offset).at[channel * width] : 0;
    }
    float skip = SCAN ? ConstantFloats(args.op.skip).at[head] : 0;
    moe_vk_view to = args.op.to;
    for (uint first = span.first_row, end = first + span.rows; first < end; first += BATCH) {
        uint count = min(end - first, BATCH);
        if (TEAM < count)
            prepare(first + TEAM);
        barrier();
        for (uint token = 0; token < count; token++) {
            float result = advance(token, skip);
            if (LANE == 0 && column < width)
                floats_of(to, first + token, head).at[column] = result;
        }
        barrier();
    }
    [[unroll]] for (uint i = 0; i < 4 * VECTORS; i++) {
        uint channel = channels_of(i / 4)[i % 4];
        if (channel < key_width && column < width)
            Floats(span.next_recurrent + offset).at[channel * width] = state[i / 4][i % 4];
    }
}
