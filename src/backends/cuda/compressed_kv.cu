// Making packed rows: pooling a group of positions, rounding, and storing.
#include "backends/cuda/device.cuh"
#include "backends/cuda/ops.cuh"
#include "ops/kv_quant.h"

namespace moe {
namespace {

constexpr unsigned PACKERS = 128;

__device__ void pack_row(uint8_t *row, const float *values, moe_kv_quant kv_quant, unsigned width) {
    if (kv_quant == MOE_KV_F32) {
        for (unsigned i = threadIdx.x; i < width; i += PACKERS)
            reinterpret_cast<float *>(row)[i] = values[i];
        return;
    }
    for (unsigned group = threadIdx.x; group < width / moe_kv_quant_group(kv_quant);
         group += PACKERS)
        moe_kv_quantize_scale(row, values, kv_quant, width, group);
    __syncthreads();
    for (unsigned byte = threadIdx.x; byte < moe_kv_quant_code_bytes(kv_quant, width);
         byte += PACKERS)
        moe_kv_quantize_byte(row, values, kv_quant, width, byte);
}

__global__ void __launch_bounds__(PACKERS)
    pack_kernel(uint8_t *quantized, moe_view in, moe_kv_quant kv_quant) {
    await_earlier();
    pack_row(quantized +
                 (blockIdx.x * in.heads + blockIdx.y) * moe_kv_quant_bytes(kv_quant, in.width),
             at(in, blockIdx.x, blockIdx.y), kv_quant, in.width);
}

__global__ void __launch_bounds__(PACKERS)
    store_kernel(span_table table, moe_compressed_kv compressed, moe_view in) {
    await_earlier();
    const moe_span &span = span_of(table, blockIdx.x);
    unsigned position = position_of(span, blockIdx.x), ratio = compressed.ratio;
    if ((position + 1) % ratio == 0)
        pack_row(moe_compressed_kv_row(&span, compressed, position / ratio), at(in, blockIdx.x),
                 compressed.kv_quant, compressed.width);
}

__global__ void __launch_bounds__(THREADS)
    pool_kernel(span_table table, moe_view out, moe_view in, moe_view gates, unsigned ratio,
                size_t state_offset) {
    await_earlier();
    const moe_span &span = span_of(table, blockIdx.x);
    unsigned i = blockIdx.y * THREADS + threadIdx.x, first = blockIdx.x - span.first_row,
             kept = ratio - 1;
    if (i >= out.width)
        return;
    auto place = [&](bool gate, unsigned entry) {
        return state_offset / sizeof(float) + (gate * kept + entry) * out.width + i;
    };
    // Entries count from the oldest that the span's state holds.
    auto load = [&](bool gate, unsigned entry) {
        if ((gate && !gates.data) || (entry < kept && span.position == 0))
            return 0.0F;
        if (entry < kept)
            return static_cast<const float *>(span.recurrent)[place(gate, entry)];
        size_t row = span.first_row + entry - kept;
        return gate ? at(gates, row)[i] : at(in, row)[i];
    };
    float top = -INFINITY, sum = 0, total = 0;
    for (unsigned entry = first; entry < first + ratio; entry++)
        top = fmaxf(top, load(true, entry));
    for (unsigned entry = first; entry < first + ratio; entry++) {
        float weight = expf(load(true, entry) - top);
        sum = fmaf(weight, load(false, entry), sum);
        total += weight;
    }
    at(out, blockIdx.x)[i] = sum / total;

    auto *next = static_cast<float *>(span.next_recurrent);
    for (unsigned entry = 0; first == 0 && entry < kept; entry++) {
        next[place(false, entry)] = load(false, span.rows + entry);
        if (gates.data)
            next[place(true, entry)] = load(true, span.rows + entry);
    }
}

} // namespace

void load_compressed(gpu &g) {
    load_kernels(g, pack_kernel, store_kernel, pool_kernel);
}

void quantize_kv(moe_backend *backend, void *quantized, moe_view in, moe_kv_quant kv_quant) {
    launch(enter(backend), pack_kernel, {{unsigned(in.rows), unsigned(in.heads)}, PACKERS},
           static_cast<uint8_t *>(quantized), in, kv_quant);
}

void compressed_kv_store(moe_backend *backend, moe_compressed_kv compressed, moe_view in) {
    gpu &g = enter(backend);
    launch(g, store_kernel, {unsigned(in.rows), PACKERS}, g.step, compressed, in);
}

void pool_rows(moe_backend *backend, moe_view out, moe_view in, moe_view gates, size_t ratio,
               size_t state_offset) {
    gpu &g = enter(backend);
    launch(g, pool_kernel, {{unsigned(out.rows), blocks_for(out.width, THREADS)}}, g.step, out, in,
           gates, unsigned(ratio), state_offset);
}

} // namespace moe
