// The ops that work number by number, and the norms.
#include "cuda/device.cuh"
#include "cuda/ops.cuh"

namespace moe {
namespace {

enum class operation { COPY, SCALE, ADD, SILU_GATE, SIGMOID_GATE };

// A `y` of width 1 covers its whole head.
__global__ void __launch_bounds__(THREADS)
    elementwise_kernel(operation kind, moe_view out, moe_view x, moe_view y, float constant) {
    auto load = [&](unsigned head, unsigned i) {
        return make_float2(at(x, blockIdx.x, head)[i],
                           y.data ? at(y, blockIdx.x, head)[y.width == 1 ? 0 : i] : 0);
    };
    auto apply = [&](float a, float b) {
        switch (kind) {
        case operation::SCALE:
            return a * constant;
        case operation::ADD:
            return fmaf(constant, b, a);
        case operation::SILU_GATE:
            return a * silu(b);
        case operation::SIGMOID_GATE:
            return a * sigmoid(b);
        default:
            return a;
        }
    };
    each_number(out.heads, out.width, load, [&](unsigned head, unsigned i, float2 pair) {
        at(out, blockIdx.x, head)[i] = apply(pair.x, pair.y);
    });
}

void elementwise(moe_backend *backend, operation kind, moe_view out, moe_view x, moe_view y,
                 float constant) {
    launch(enter(backend), elementwise_kernel, over_numbers(out.rows, out.heads * out.width), kind,
           out, x, y, constant);
}

__global__ void __launch_bounds__(THREADS) clamp_kernel(moe_view x, float low, float high) {
    fill(x,
         [&](unsigned head, unsigned i) { return clamped(at(x, blockIdx.x, head)[i], low, high); });
}

__global__ void __launch_bounds__(THREADS)
    nonfinite_kernel(uint32_t *note, moe_view x, uint32_t mark) {
    each_number(
        x.heads, x.width, [&](unsigned head, unsigned i) { return at(x, blockIdx.x, head)[i]; },
        [&](unsigned, unsigned, float value) {
            if (!isfinite(value))
                atomicCAS(note, 0, mark);
        });
}

// A head has blockDim.x threads: one warp, or the whole block.
__global__ void __launch_bounds__(THREADS)
    norm_kernel(moe_view out, moe_view in, const float *weight, size_t weight_stride, float epsilon,
                float gain) {
    unsigned head = blockIdx.y * blockDim.y + threadIdx.y, width = in.width;
    if (head >= in.heads)
        return;
    const float *from = at(in, blockIdx.x, head);
    float squares = 0;
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < width; i += blockDim.x)
        squares = fmaf(from[i], from[i], squares);
    squares = blockDim.x > WARP ? block_sum(squares) : lane_sum(squares);
    float factor = gain / sqrtf(squares / float(width) + epsilon);
    float *to = at(out, blockIdx.x, head);
    weight += head * weight_stride;
    // `out` may be `in`, so the compiler cannot move loads ahead of stores by itself.
    for (unsigned first = threadIdx.x; first < width; first += blockDim.x * NUMBERS_EACH) {
        float values[NUMBERS_EACH];
#pragma unroll
        for (unsigned n = 0, i = first; n < NUMBERS_EACH; n++, i += blockDim.x)
            values[n] = i < width ? from[i] * factor * weight[i] : 0;
#pragma unroll
        for (unsigned n = 0, i = first; n < NUMBERS_EACH; n++, i += blockDim.x)
            if (i < width)
                to[i] = values[n];
    }
}

void norm_heads(moe_backend *backend, moe_view out, moe_view in, const float *weight,
                size_t weight_stride, float epsilon, float gain) {
    unsigned threads = in.width <= 256 ? WARP : THREADS, heads = THREADS / threads;
    launch(enter(backend), norm_kernel,
           {{unsigned(in.rows), blocks_for(in.heads, heads)}, {threads, heads}}, out, in, weight,
           weight_stride, epsilon, gain);
}

__global__ void __launch_bounds__(THREADS)
    gather_streams_kernel(moe_view out, moe_view streams, moe_view gates) {
    fill(out, [&](unsigned, unsigned i) {
        float sum = 0;
#pragma unroll 4
        for (unsigned stream = 0; stream < streams.heads; stream++)
            sum = fmaf(sigmoid(at(gates, blockIdx.x, stream)[i]),
                       at(streams, blockIdx.x, stream)[i], sum);
        return sum;
    });
}

__global__ void __launch_bounds__(THREADS)
    inject_streams_kernel(moe_view streams, moe_view update, moe_view gates) {
    fill(streams, [&](unsigned stream, unsigned i) {
        return fmaf(2 * sigmoid(at(gates, blockIdx.x)[stream]), at(update, blockIdx.x)[i],
                    at(streams, blockIdx.x, stream)[i]);
    });
}

} // namespace

void load_elementwise(gpu &g) {
    load_kernels(g, elementwise_kernel, clamp_kernel, nonfinite_kernel, norm_kernel,
                 gather_streams_kernel, inject_streams_kernel);
}

void copy(moe_backend *backend, moe_view out, moe_view in) {
    elementwise(backend, operation::COPY, out, in, {}, 0);
}

void scale(moe_backend *backend, moe_view x, float factor) {
    elementwise(backend, operation::SCALE, x, x, {}, factor);
}

void clamp(moe_backend *backend, moe_view x, float low, float high) {
    launch(enter(backend), clamp_kernel, over_numbers(x.rows, x.heads * x.width), x, low, high);
}

void add(moe_backend *backend, moe_view x, moe_view y, float factor) {
    elementwise(backend, operation::ADD, x, x, y, factor);
}

void add_bias(moe_backend *backend, moe_view x, const float *bias) {
    add(backend, x, {const_cast<float *>(bias), x.rows, x.heads, x.width, 0, 0}, 1);
}

void gate(moe_backend *backend, moe_view out, moe_view value, moe_view gate, moe_gate kind) {
    elementwise(backend, kind == MOE_GATE_SILU ? operation::SILU_GATE : operation::SIGMOID_GATE,
                out, value, gate, 0);
}

void note_nonfinite(moe_backend *backend, uint32_t *note, moe_view x, uint32_t mark) {
    launch(enter(backend), nonfinite_kernel, over_numbers(x.rows, x.heads * x.width), note, x,
           mark);
}

void norm(moe_backend *backend, moe_view out, moe_view in, const float *weight, float epsilon) {
    norm_heads(backend, out, in, weight, 0, epsilon, 1);
}

void norm_streams(moe_backend *backend, moe_view out, moe_view in, const float *weight,
                  float epsilon, float factor) {
    norm_heads(backend, out, in, weight, in.width, epsilon, factor);
}

void gather_streams(moe_backend *backend, moe_view out, moe_view streams, moe_view gates) {
    launch(enter(backend), gather_streams_kernel, over_numbers(out.rows, out.width), out, streams,
           gates);
}

void inject_streams(moe_backend *backend, moe_view streams, moe_view update, moe_view gates) {
    launch(enter(backend), inject_streams_kernel,
           over_numbers(streams.rows, streams.heads * streams.width), streams, update, gates);
}

} // namespace moe
