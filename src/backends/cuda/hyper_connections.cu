// The ops of hyper-connections, which mix a residual of several streams.
#include "backends/cuda/device.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

constexpr unsigned MOST = MOE_MAX_STREAMS;

// Each of the first `n` lanes divides a line of the square by its sum + epsilon.
__device__ void balance(float *square, unsigned n, unsigned apart, unsigned step, float epsilon) {
    __syncwarp();
    if (threadIdx.x < n) {
        float *line = square + threadIdx.x * apart, sum = 0;
        for (unsigned i = 0; i < n; i++)
            sum += line[i * step];
        for (unsigned i = 0; i < n; i++)
            line[i * step] /= sum + epsilon;
    }
    __syncwarp();
}

__global__ void __launch_bounds__(THREADS)
    shares_kernel(moe_view logits, moe_view streams, moe_sinkhorn how) {
    __shared__ float x[MOST * (MOST + 2)];
    await_earlier();
    unsigned n = streams.heads, lane = threadIdx.x;
    float squares = 0, *out = at(logits, blockIdx.x), *square = x + 2 * n;
    for (unsigned stream = 0; stream < n; stream++) {
        const float *from = at(streams, blockIdx.x, stream);
#pragma unroll 4
        for (unsigned i = threadIdx.x; i < streams.width; i += THREADS)
            squares = fmaf(from[i], from[i], squares);
    }
    float factor = 1 / sqrtf(block_sum(squares) / float(n * streams.width) + how.norm_epsilon);
    if (lane >= WARP)
        return;
    for (unsigned i = lane; i < logits.width; i += WARP)
        x[i] = fmaf(out[i] * factor, how.scales[min(i / n, 2U)], how.bases[i]);
    __syncwarp();
    if (logits.width == n) {
        if (lane < n)
            out[lane] = sigmoid(x[lane]) + how.epsilon;
        return;
    }
    if (lane < n) {
        x[lane] = sigmoid(x[lane]) + how.epsilon;
        x[n + lane] = 2 * sigmoid(x[n + lane]);
        float *line = square + lane * n, top = -INFINITY;
        for (unsigned i = 0; i < n; i++)
            top = fmaxf(top, line[i]);
        for (unsigned i = 0; i < n; i++)
            line[i] = expf(line[i] - top);
    }
    balance(square, n, n, 1, 0);
    for (unsigned i = lane; i < n * n; i += WARP)
        square[i] += how.epsilon;
    for (unsigned round = 0; round < how.rounds; round++) {
        if (round)
            balance(square, n, n, 1, how.epsilon);
        balance(square, n, 1, n, how.epsilon);
    }
    __syncwarp();
    for (unsigned i = lane; i < n * (n + 2); i += WARP)
        out[i] = x[i];
}

__global__ void __launch_bounds__(THREADS)
    mix_kernel(moe_view out, moe_view update, moe_view streams, moe_view shares) {
    await_earlier();
    unsigned row = blockIdx.x, column = blockIdx.y * THREADS + threadIdx.x, outputs = out.heads;
    if (column >= out.width)
        return;
    float values[MOST], extra = update.data ? at(update, row)[column] : 0;
#pragma unroll
    for (unsigned i = 0; i < MOST; i++)
        values[i] = i < streams.heads ? at(streams, row, i)[column] : 0;
    const float *first = at(shares, row), *rest = update.data ? first + outputs : first;
    for (unsigned j = 0; j < outputs; j++) {
        float sum = update.data ? first[j] * extra : 0;
#pragma unroll
        for (unsigned i = 0; i < MOST; i++)
            if (i < streams.heads)
                sum = fmaf(rest[i * outputs + j], values[i], sum);
        at(out, row, j)[column] = sum;
    }
}

__global__ void __launch_bounds__(THREADS)
    gate_kernel(moe_view out, moe_view value, moe_agreement a) {
    await_earlier();
    unsigned row = blockIdx.x, stream = blockIdx.y, width = out.width;
    const float *x = at(a.streams, row, stream), *key = at(a.keys, row, stream);
    float sum = 0, squares = 0, key_squares = 0;
    for (unsigned i = threadIdx.x; i < width; i += THREADS) {
        sum = fmaf(x[i] * a.stream_weights[stream * width + i],
                   key[i] * a.key_weights[stream * width + i], sum);
        squares = fmaf(x[i], x[i], squares);
        key_squares = fmaf(key[i], key[i], key_squares);
    }
    float d = block_sum(sum);
    d /= sqrtf(block_sum(squares) / float(width) + a.epsilon);
    d /= sqrtf(block_sum(key_squares) / float(width) + a.epsilon);
    d /= sqrtf(float(width));
    float root = sqrtf(fabsf(d) < 1e-6F ? 1e-6F : fabsf(d)), share = sigmoid(d < 0 ? -root : root);
    for (unsigned i = threadIdx.x; i < width; i += THREADS)
        at(out, row, stream)[i] = share * at(value, row)[i];
}

// A block takes one query of one row. After each stream, `out` is the mix of those so far.
__global__ void __launch_bounds__(THREADS)
    attend_kernel(moe_view out, moe_view streams, moe_stream_attention how) {
    await_earlier();
    unsigned width = out.width;
    const float *query = how.queries + blockIdx.y * width;
    float *mix = at(out, blockIdx.x, blockIdx.y), top = -INFINITY, total = 0;
    for (unsigned stream = 0; stream < streams.heads; stream++) {
        const float *x = at(streams, blockIdx.x, stream);
        float dot = 0, squares = 0;
#pragma unroll 4
        for (unsigned i = threadIdx.x; i < width; i += THREADS) {
            dot = fmaf(query[i] * (how.key_weight ? how.key_weight[i] : 1), x[i], dot);
            squares = fmaf(x[i], x[i], squares);
        }
        float norm = 1 / sqrtf(block_sum(squares) / float(width) + how.epsilon);
        float score = block_sum(dot) * norm * how.scale, new_top = fmaxf(top, score);
        float earlier = total * expf(top - new_top), own = expf(score - new_top);
        top = new_top;
        total = earlier + own;
        float share = own / total * (how.mixes_normed ? norm : 1), kept = earlier / total;
        for (unsigned i = threadIdx.x; i < width; i += THREADS)
            mix[i] = fmaf(share, x[i], stream ? mix[i] * kept : 0);
    }
}

} // namespace

void load_hyper_connections(gpu &g) {
    load_kernels(g, shares_kernel, mix_kernel, gate_kernel, attend_kernel);
}

void stream_shares(moe_backend *backend, moe_view logits, moe_view streams,
                   const moe_sinkhorn *sinkhorn) {
    launch(enter(backend), shares_kernel, {unsigned(logits.rows)}, logits, streams, *sinkhorn);
}

void mix_streams(moe_backend *backend, moe_view out, moe_view update, moe_view streams,
                 moe_view shares) {
    launch(enter(backend), mix_kernel, {{unsigned(out.rows), blocks_for(out.width, THREADS)}}, out,
           update, streams, shares);
}

void gate_streams(moe_backend *backend, moe_view out, moe_view value,
                  const moe_agreement *agreement) {
    launch(enter(backend), gate_kernel, {{unsigned(out.rows), unsigned(out.heads)}}, out, value,
           *agreement);
}

void attend_streams(moe_backend *backend, moe_view out, moe_view streams,
                    const moe_stream_attention *attention) {
    launch(enter(backend), attend_kernel, {{unsigned(out.rows), unsigned(out.heads)}}, out, streams,
           *attention);
}

} // namespace moe
