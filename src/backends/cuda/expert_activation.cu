#include "backends/cuda/expert_activation.cuh"

#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

constexpr unsigned MOST_THREADS = 1024;

// Those of token blockIdx.x.
__device__ expert_biases biases_of(const batch &b, const expert_form &form) {
    if (form.table) {
        unsigned low = 0, high = unsigned(form.table_size) - 1;
        while (low < high) {
            unsigned middle = (low + high) / 2;
            if (form.table[middle].end_token <= blockIdx.x)
                low = middle + 1;
            else
                high = middle;
        }
        return form.table[low];
    }
    int64_t shift = b.chosen ? b.shift(blockIdx.x) : 0;
    auto shifted = [&](moe_bias bias) {
        return moe_bias{bias.data ? static_cast<const char *>(bias.data) + shift : nullptr,
                        bias.encoding};
    };
    return {shifted(form.first.gate), shifted(form.first.up), shifted(form.first.down), 0};
}

__device__ float biased(float x, const moe_bias &bias, unsigned index) {
    if (!bias.data)
        return x;
    if (bias.encoding == MOE_F32)
        return x + static_cast<const float *>(bias.data)[index];
    uint16_t bits = static_cast<const uint16_t *>(bias.data)[index];
    return x + (bias.encoding == MOE_F16 ? __half2float(__ushort_as_half(bits))
                                         : __uint_as_float(uint32_t(bits) << 16));
}

// A block takes one token. It works in place: no stretch overwrites what a later one reads.
__global__ void __launch_bounds__(MOST_THREADS)
    activation_kernel(const __grid_constant__ batch b, const __grid_constant__ expert_form form) {
    await_earlier_as_fence();
    const expert_biases biases = biases_of(b, form);
    unsigned width = b.in.width, parts = ceil_div(width, BLOCK) * BLOCK_LANES;
    float *row = at(b.in, blockIdx.x);
    const moe_bias gate_bias = form.gated && !form.interleaved ? biases.gate : biases.up;
    for (unsigned index = threadIdx.x; index - threadIdx.x < parts; index += blockDim.x) {
        part gates = {}, values = {};
#pragma unroll
        for (unsigned i = 0, column = index * PART; i < PART && column < width; i++, column++) {
            unsigned first = form.interleaved ? 2 * column : column;
            gates.x[i] = biased(row[first], gate_bias, first);
            if (form.gated)
                values.x[i] = biased(row[form.interleaved ? first + 1 : width + column], biases.up,
                                     first + form.interleaved);
        }
        __syncthreads();
        part numbers = {};
#pragma unroll
        for (unsigned i = 0, column = index * PART; i < PART && column < width; i++, column++) {
            numbers.x[i] = activated(form.activation, gates.x[i]);
            if (form.gated)
                numbers.x[i] *= gated_value(form.activation, values.x[i]);
            row[column] = numbers.x[i];
        }
        quantized_part q = quantize_part(numbers);
        if (index < parts)
            store_quantized(b.codes, b.scales, size_t(blockIdx.x) * parts + index, q);
    }
}

__global__ void __launch_bounds__(THREADS)
    down_bias_kernel(moe_view out, const __grid_constant__ batch b,
                     const __grid_constant__ expert_form form) {
    await_earlier();
    const moe_bias bias = biases_of(b, form).down;
    unsigned place = b.selection(blockIdx.x);
    float *row = at(out, place / b.top_k, place % b.top_k);
    each_number(
        1, out.width, [&](unsigned, unsigned i) { return biased(row[i], bias, i); },
        [&](unsigned, unsigned i, float x) { row[i] = x; });
}

} // namespace

void load_expert_activation(gpu &g) {
    load_kernels(g, activation_kernel, down_bias_kernel);
}

void activate_experts(gpu &g, batch &down, const expert_form &form) {
    size_t parts = moe_ceil_div(down.in.width, BLOCK) * BLOCK_LANES;
    auto threads = unsigned(moe_min(moe_round_up(parts, WARP), MOST_THREADS));
    launch(g, activation_kernel, {unsigned(down.in.rows), threads}, down, form);
    g.queue.fenced = true;
    down.quantized = true;
}

void add_down_biases(gpu &g, moe_view out, const batch &down, const expert_form &form) {
    launch(g, down_bias_kernel, over_numbers(down.in.rows, out.width), out, down, form);
}

} // namespace moe
