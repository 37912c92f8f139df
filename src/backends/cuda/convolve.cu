// The short causal depthwise convolution.
#include "backends/cuda/device.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

// For row blockIdx.x. Taps are counted from the oldest input.
__device__ float weight_of(const moe_convolution &how, unsigned width, unsigned channel,
                           unsigned tap) {
    unsigned size = how.kernel_size, index = how.newest_first ? size - 1 - tap : tap;
    float weight = how.weights[how.newest_first ? index * width + channel : channel * size + index];
    if (!how.row_weights.data)
        return weight;
    unsigned head = channel / (width / unsigned(how.row_weights.heads));
    return weight + at(how.row_weights, blockIdx.x, head)[index];
}

__global__ void __launch_bounds__(THREADS)
    convolve_kernel(span_table step, moe_view out, moe_view in,
                    const __grid_constant__ moe_convolution how) {
    int kernel_size = int(how.kernel_size), dilation = int(how.dilation);
    const moe_span span = span_of(step, blockIdx.x);
    int history = (kernel_size - 1) * dilation;
    int oldest = int(blockIdx.x - span.first_row) - history; // counted from the span's start
    const float *state = old_state(span, how.state_offset);
    auto input = [&](int later, unsigned channel) {
        int row = oldest + later;
        const float *from =
            row >= 0 ? at(in, span.first_row + row) : state + (row + history) * in.width;
        return row >= 0 || state ? from[channel] : 0;
    };
    float sums[NUMBERS_EACH] = {};
    unsigned first = blockIdx.y * THREADS * NUMBERS_EACH + threadIdx.x, width = in.width;
    await_earlier();
#pragma unroll 4
    for (int tap = 0; tap < kernel_size; tap++)
#pragma unroll
        for (unsigned i = 0; i < NUMBERS_EACH; i++) {
            unsigned channel = min(first + i * THREADS, width - 1);
            sums[i] =
                fmaf(weight_of(how, width, channel, tap), input(tap * dilation, channel), sums[i]);
        }
#pragma unroll
    for (unsigned i = 0, channel = first; i < NUMBERS_EACH; i++, channel += THREADS)
        if (channel < width) {
            float sum = how.bias ? sums[i] + how.bias[channel] : sums[i];
            at(out, blockIdx.x)[channel] = how.silu ? silu(sum) : sum;
        }

    if (blockIdx.x + 1 != span.first_row + span.rows)
        return;
    for (int later = 1; later <= history; later++)
        each_number(
            1, width, [&](unsigned, unsigned channel) { return input(later, channel); },
            [&](unsigned, unsigned channel, float x) {
                new_state(span, how.state_offset)[(later - 1) * width + channel] = x;
            });
}

// The usual convolution, with the same bits. A thread takes one channel through WALK rows of span
// blockIdx.z, and has its weights and the old state before the kernel ahead ends.
constexpr int USUAL_KERNEL_SIZE = 4, WALK = 8;

__global__ void __launch_bounds__(THREADS)
    usual_convolve_kernel(span_table step, moe_view out, moe_view in,
                          const __grid_constant__ moe_convolution how) {
    constexpr int HISTORY = USUAL_KERNEL_SIZE - 1;
    let_next_start();
    const moe_span span = step.spans[blockIdx.z];
    unsigned width = in.width, channel = blockIdx.y * THREADS + threadIdx.x;
    int first = int(blockIdx.x) * WALK, left = int(span.rows) - first;
    if (channel >= width || left <= 0)
        return await_earlier();
    const float *state = old_state(span, how.state_offset);
    float taps[USUAL_KERNEL_SIZE], x[HISTORY + WALK];
    float bias = how.bias ? how.bias[channel] : -0.0F; // which changes no sum
#pragma unroll
    for (int i = 0; i < USUAL_KERNEL_SIZE; i++)
        taps[i] = how.weights[channel * USUAL_KERNEL_SIZE + i];
#pragma unroll
    for (int i = 0; i < HISTORY; i++)
        x[i] = !first && state ? state[i * width + channel] : 0;
    const float *from = at(in, span.first_row + first) + channel;
    float *to = at(out, span.first_row + first) + channel;
    await_earlier();
#pragma unroll
    for (int i = -HISTORY; i < WALK; i++)
        if (first + i >= 0)
            x[HISTORY + i] = i < left ? from[i * ptrdiff_t(in.row_stride)] : 0;
#pragma unroll
    for (int row = 0; row < WALK && row < left; row++) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < USUAL_KERNEL_SIZE; i++)
            sum = fmaf(taps[i], x[row + i], sum);
        to[row * out.row_stride] = how.silu ? silu(sum + bias) : sum + bias;
#pragma unroll
        for (int i = 0; i < HISTORY && row + 1 == left; i++)
            new_state(span, how.state_offset)[i * width + channel] = x[row + 1 + i];
    }
}

} // namespace

void load_convolve(gpu &g) {
    load_kernels(g, convolve_kernel, usual_convolve_kernel);
}

void convolve(moe_backend *backend, moe_view out, moe_view in, const moe_convolution *how) {
    gpu &g = enter(backend);
    dim3 grid = {blocks_for(g.longest_span, WALK), blocks_for(in.width, THREADS),
                 unsigned(g.step.count)};
    if (how->kernel_size == USUAL_KERNEL_SIZE && how->dilation == 1 && !how->row_weights.data &&
        !how->newest_first)
        return launch(g, usual_convolve_kernel, {grid}, g.step, out, in, *how);
    launch(g, convolve_kernel, over_numbers(in.rows, in.width), g.step, out, in, *how);
}

} // namespace moe
