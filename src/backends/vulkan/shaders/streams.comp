#version 450
// The ops of ops/streams.h, for row z.
#include "common.glsl"

#include "activation.glsl"
#include "team.glsl"

layout(constant_id = 3) const uint KIND = MOE_VK_STREAM_SHARES;

ARGUMENTS(moe_vk_streams op;);

#define ROW gl_WorkGroupID.z
const uint MOST = 8; // MOE_MAX_STREAMS
shared float shares[MOST * (MOST + 2)];

// Each of the first `n` threads divides a line of the square by its sum + epsilon.
void balance(uint n, uint apart, uint step, float epsilon) {
    uint line = 2 * n + THREAD * apart;
    float sum = 0;
    for (uint i = 0; i < n && THREAD < n; i++)
        sum += shares[line + i * step];
    for (uint i = 0; i < n && THREAD < n; i++)
        shares[line + i * step] /= sum + epsilon;
    barrier();
}

void sinkhorn(uint n) {
    uint line = (2 + THREAD) * n;
    float top = LOWEST, total = 0;
    for (uint i = 0; i < n && THREAD < n; i++)
        top = max(top, shares[line + i]);
    for (uint i = 0; i < n && THREAD < n; i++)
        total += shares[line + i] = exp(shares[line + i] - top);
    for (uint i = 0; i < n && THREAD < n; i++)
        shares[line + i] = shares[line + i] / total + args.op.epsilon;
    barrier();
    for (uint turn = 1; turn < 2 * args.op.option; turn++)
        balance(n, turn % 2 != 0 ? 1 : n, turn % 2 != 0 ? n : 1, args.op.epsilon);
}

// The weights are the scales and the bases, and the option is the number of rounds.
void stream_shares() {
    uint n = args.op.streams.heads, width = args.op.streams.width, count = args.op.to.width;
    Floats logits = floats_of(args.op.to, ROW, 0);
    float squares = 0;
    for (uint stream = 0; stream < n; stream++) {
        Floats x = floats_of(args.op.streams, ROW, stream);
        for (uint i = THREAD; i < width; i += THREADS)
            squares = fma(x.at[i], x.at[i], squares);
    }
    float factor = inversesqrt(team_sum(squares, THREADS) / (n * width) + args.op.norm_epsilon);
    for (uint i = THREAD; i < count; i += THREADS) {
        float x =
            fma(logits.at[i] * factor, ConstantFloats(args.op.first_weights).at[min(i / n, 2)],
                ConstantFloats(args.op.second_weights).at[i]);
        shares[i] = i < n ? sigmoid(x) + args.op.epsilon : i < 2 * n ? 2 * sigmoid(x) : x;
    }
    barrier();
    if (count > n)
        sinkhorn(n);
    for (uint i = THREAD; i < count; i += THREADS)
        logits.at[i] = shares[i];
}

// A thread takes one column. The other view is the shares.
void mix_streams() {
    uint column = gl_GlobalInvocationID.x, outputs = args.op.to.heads, n = args.op.streams.heads;
    if (column >= args.op.to.width)
        return;
    bool updated = args.op.update.data != 0;
    float values[MOST], update = updated ? floats_of(args.op.update, ROW, 0).at[column] : 0;
    [[unroll]] for (uint i = 0; i < MOST; i++)
        values[i] = i < n ? floats_of(args.op.streams, ROW, i).at[column] : 0;
    Floats weights = floats_of(args.op.other, ROW, 0);
    for (uint j = 0; j < outputs; j++) {
        float sum = updated ? weights.at[j] * update : 0;
        [[unroll]] for (uint i = 0; i < MOST; i++)
            if (i < n)
                sum = fma(weights.at[(i + uint(updated)) * outputs + j], values[i], sum);
        floats_of(args.op.to, ROW, j).at[column] = sum;
    }
}

// For stream y. The other view is the keys, and the weights are the streams' and the keys'.
void gate_streams() {
    uint stream = gl_WorkGroupID.y, width = args.op.to.width;
    Floats x = floats_of(args.op.streams, ROW, stream), key = floats_of(args.op.other, ROW, stream);
    vec3 sums = vec3(0);
    for (uint i = THREAD, at = stream * width + i; i < width; i += THREADS, at += THREADS) {
        float weight = ConstantFloats(args.op.first_weights).at[at] *
                       ConstantFloats(args.op.second_weights).at[at];
        sums += vec3(x.at[i] * key.at[i] * weight, x.at[i] * x.at[i], key.at[i] * key.at[i]);
    }
    float d = team_sum(sums.x, THREADS) * inversesqrt(float(width));
    d *= inversesqrt(team_sum(sums.y, THREADS) / width + args.op.epsilon);
    d *= inversesqrt(team_sum(sums.z, THREADS) / width + args.op.epsilon);
    float root = sqrt(abs(d) < 1e-6 ? 1e-6 : abs(d)), share = sigmoid(d < 0 ? -root : root);
    for (uint i = THREAD; i < width; i += THREADS)
        floats_of(args.op.to, ROW, stream).at[i] = share * floats_of(args.op.update, ROW, 0).at[i];
}

// For query y. The weights are the queries and the key's weight, and the option is `mixes_normed`.
// After each stream, the result is the mix of those so far.
void attend_streams() {
    uint width = args.op.to.width;
    ConstantFloats query = ConstantFloats(args.op.first_weights + 4 * gl_WorkGroupID.y * width);
    Floats to = floats_of(args.op.to, ROW, gl_WorkGroupID.y);
    float top = LOWEST, total = 0;
    for (uint stream = 0; stream < args.op.streams.heads; stream++) {
        Floats x = floats_of(args.op.streams, ROW, stream);
        vec2 sums = vec2(0);
        for (uint i = THREAD; i < width; i += THREADS) {
            float weight =
                args.op.second_weights != 0 ? ConstantFloats(args.op.second_weights).at[i] : 1;
            sums += vec2(query.at[i] * weight, x.at[i]) * x.at[i];
        }
        float norm = inversesqrt(team_sum(sums.y, THREADS) / width + args.op.epsilon);
        float score = team_sum(sums.x, THREADS) * norm * args.op.scale, new_top = max(top, score);
        float earlier = total * exp(top - new_top), own = exp(score - new_top);
        top = new_top;
        total = earlier + own;
        float share = own / total * (args.op.option != 0 ? norm : 1);
        for (uint i = THREAD; i < width; i += THREADS)
            to.at[i] = fma(share, x.at[i], stream != 0 ? to.at[i] * (earlier / total) : 0);
    }
}

void main() {
    if (KIND == MOE_VK_STREAM_SHARES)
        stream_shares();
    else if (KIND == MOE_VK_MIX_STREAMS)
        mix_streams();
    else if (KIND == MOE_VK_GATE_STREAMS)
        gate_streams();
    else
        attend_streams();
}
