// Making a compressed KV cache: pooling a group of positions, rounding, and storing.
#include "backends/cuda/device.cuh"
#include "backends/cuda/ops.cuh"
#include "ops/kv_quant.h"

namespace moe {
namespace {

constexpr unsigned QUANTIZERS = 128;

__device__ void quantize_row(uint8_t *row, const float *values, moe_kv_quant kv_quant,
                             unsigned width) {
    if (kv_quant == MOE_KV_F32) {
        for (unsigned i = threadIdx.x; i < width; i += QUANTIZERS)
            reinterpret_cast<float *>(row)[i] = values[i];
        return;
    }
    for (unsigned group = threadIdx.x; group < width / moe_kv_quant_group(kv_quant);
         group += QUANTIZERS)
        moe_kv_quantize_scale(row, values, kv_quant, width, group);
    __syncthreads();
    for (unsigned byte = threadIdx.x; byte < moe_kv_quant_code_bytes(kv_quant, width);
         byte += QUANTIZERS)
        moe_kv_quantize_byte(row, values, kv_quant, width, byte);
}

__global__ void __launch_bounds__(QUANTIZERS)
    quantize_rows_kernel(uint8_t *quantized, moe_view in, moe_kv_quant kv_quant) {
    await_earlier();
    quantize_row(quantized +
                     (blockIdx.x * in.heads + blockIdx.y) * moe_kv_quant_bytes(kv_quant, in.width),
                 at(in, blockIdx.x, blockIdx.y), kv_quant, in.width);
}

__global__ void __launch_bounds__(QUANTIZERS)
    store_kernel(span_table table, moe_compressed_kv compressed, moe_view in) {
    await_earlier();
    const moe_span &span = span_of(table, blockIdx.x);
    unsigned position = position_of(span, blockIdx.x), ratio = compressed.ratio;
    if ((position + 1) % ratio == 0)
        quantize_row(moe_compressed_kv_row(&span, compressed, position / ratio), at(in, blockIdx.x),
                     compressed.kv_quant, compressed.width);
}

// A thread takes one column of the input, and of the result if that has it.
__global__ void __launch_bounds__(THREADS)
    pool_kernel(span_table table, moe_view out, const __grid_constant__ moe_pooling how) {
    await_earlier();
    const moe_span &span = span_of(table, blockIdx.x);
    unsigned i = blockIdx.y * THREADS + threadIdx.x, first = blockIdx.x - span.first_row;
    unsigned ratio = how.ratio, members = moe_pooled_rows(&how), kept = members - 1;
    if (i >= how.in.width)
        return;
    auto place = [&](bool gate, unsigned entry, unsigned column) {
        return how.state_offset / sizeof(float) + (gate * kept + entry) * how.in.width + column;
    };
    // Entries count from the oldest that the span's state holds.
    auto load = [&](bool gate, unsigned entry, unsigned column) {
        if ((gate && !how.gates.data) || (entry < kept && span.position == 0))
            return 0.0F;
        if (entry < kept)
            return static_cast<const float *>(span.recurrent)[place(gate, entry, column)];
        size_t row = span.first_row + entry - kept;
        return gate ? at(how.gates, row)[column] : at(how.in, row)[column];
    };
    auto column_of = [&](unsigned member) { return member < ratio ? i : i + unsigned(out.width); };
    auto gate_of = [&](unsigned member) {
        float gate = load(true, first + member, column_of(member));
        return how.gate_bias
                   ? gate + how.gate_bias[member % ratio * how.in.width + column_of(member)]
                   : gate;
    };
    unsigned length = position_of(span, blockIdx.x) + 1, oldest = members - min(members, length);
    if (i < out.width && length % ratio == 0) {
        float top = -INFINITY, sum = 0, total = 0;
        for (unsigned member = oldest; member < members; member++)
            top = fmaxf(top, gate_of(member));
        for (unsigned member = oldest; member < members; member++) {
            float weight = expf(gate_of(member) - top);
            sum = fmaf(weight, load(false, first + member, column_of(member)), sum);
            total += weight;
        }
        at(out, blockIdx.x)[i] = sum / total;
    } else if (i < out.width) {
        at(out, blockIdx.x)[i] = 0;
    }

    auto *next = static_cast<float *>(span.next_recurrent);
    for (unsigned entry = 0; first == 0 && entry < kept; entry++) {
        next[place(false, entry, i)] = load(false, span.rows + entry, i);
        if (how.gates.data)
            next[place(true, entry, i)] = load(true, span.rows + entry, i);
    }
}

} // namespace

void load_compressed(gpu &g) {
    load_kernels(g, quantize_rows_kernel, store_kernel, pool_kernel);
}

void quantize_kv(moe_backend *backend, void *quantized, moe_view in, moe_kv_quant kv_quant) {
    launch(enter(backend), quantize_rows_kernel,
           {{unsigned(in.rows), unsigned(in.heads)}, QUANTIZERS}, static_cast<uint8_t *>(quantized),
           in, kv_quant);
}

void compressed_kv_store(moe_backend *backend, moe_compressed_kv compressed, moe_view in) {
    gpu &g = enter(backend);
    launch(g, store_kernel, {unsigned(in.rows), QUANTIZERS}, g.step, compressed, in);
}

void pool_rows(moe_backend *backend, moe_view out, const moe_pooling *pooling) {
    gpu &g = enter(backend);
    launch(g, pool_kernel, {{unsigned(out.rows), blocks_for(pooling->in.width, THREADS)}}, g.step,
           out, *pooling);
}

} // namespace moe
