// Making packed rows: pooling a group of positions, rounding, and storing.
#include "backends/cpu/kernels.h"
#include "base/numbers.h"
#include "ops/kv_quant.h"
#include "ops/view.h"

static void pack_row(uint8_t *row, const float *values, moe_kv_quant kv_quant, size_t width) {
    if (kv_quant == MOE_KV_F32) {
        memcpy(row, values, width * sizeof(float));
        return;
    }
    for (size_t group = 0; group < width / moe_kv_quant_group(kv_quant); group++)
        moe_kv_quantize_scale(row, values, kv_quant, width, group);
    for (size_t byte = 0; byte < moe_kv_quant_code_bytes(kv_quant, width); byte++)
        moe_kv_quantize_byte(row, values, kv_quant, width, byte);
}

typedef struct {
    uint8_t *quantized;
    moe_view in;
    moe_kv_quant kv_quant;
} packer;

static void pack_head(const void *context, size_t row, size_t head) {
    const packer *op = context;
    size_t bytes = moe_kv_quant_bytes(op->kv_quant, op->in.width);
    pack_row(op->quantized + (row * op->in.heads + head) * bytes, moe_view_at(op->in, row, head),
             op->kv_quant, op->in.width);
}

void MOE_CPU_OP(quantize_kv)(moe_backend *backend, void *quantized, moe_view in,
                             moe_kv_quant kv_quant) {
    moe_cpu_each_head(moe_cpu_of(backend), in, pack_head, &(packer){quantized, in, kv_quant});
}

typedef struct {
    const moe_cpu *cpu;
    moe_compressed_kv compressed;
    moe_view in;
} store;

static void store_row(const void *context, size_t row, size_t head) {
    const store *op = context;
    const moe_span *span = moe_cpu_span_of(op->cpu, row);
    size_t position = moe_span_position(span, row), ratio = op->compressed.ratio;
    if ((position + 1) % ratio == 0)
        pack_row(moe_compressed_kv_row(span, op->compressed, position / ratio),
                 moe_view_at(op->in, row, head), op->compressed.kv_quant, op->compressed.width);
}

void MOE_CPU_OP(compressed_kv_store)(moe_backend *backend, moe_compressed_kv compressed,
                                     moe_view in) {
    store op = {moe_cpu_of(backend), compressed, in};
    moe_cpu_each_head(op.cpu, in, store_row, &op);
}

enum { INPUTS, GATES };

typedef struct {
    const moe_cpu *cpu;
    moe_view out, in[2];
    size_t ratio, state_offset;
} pooling;

static size_t kept_at(const pooling *op, size_t which, size_t entry, size_t column) {
    return op->state_offset +
           ((which * (op->ratio - 1) + entry) * op->out.width + column) * sizeof(float);
}

// Entries count from the oldest that the span's state holds.
MOE_INLINE moe_reg load_entry(const pooling *op, const moe_span *span, size_t which, size_t entry,
                              size_t column) {
    size_t kept = op->ratio - 1, count = op->out.width - column;
    if (!op->in[which].data || (entry < kept && span->position == 0))
        return moe_reg_zero();
    if (entry < kept)
        return moe_reg_load_part((const char *)span->recurrent + kept_at(op, which, entry, column),
                                 count);
    return moe_reg_load_part(moe_view_at(op->in[which], span->first_row + entry - kept, 0) + column,
                             count);
}

static void keep_latest(const pooling *op, const moe_span *span, size_t which) {
    size_t width = op->out.width;
    for (size_t entry = 0; entry < op->ratio - 1; entry++)
        for (size_t i = 0; i < width; i += MOE_REG_LANES)
            moe_reg_store_part((char *)span->next_recurrent + kept_at(op, which, entry, i),
                               load_entry(op, span, which, span->rows + entry, i), width - i);
}

static void pool_row(const void *context, size_t row, size_t head) {
    const pooling *op = context;
    const moe_span *span = moe_cpu_span_of(op->cpu, row);
    size_t first = row - span->first_row, end = first + op->ratio;
    for (size_t i = 0; i < op->out.width; i += MOE_REG_LANES) {
        moe_reg top = moe_reg_splat(-INFINITY), sum = moe_reg_zero(), total = moe_reg_zero();
        for (size_t entry = first; entry < end; entry++)
            top = moe_reg_max(load_entry(op, span, GATES, entry, i), top);
        for (size_t entry = first; entry < end; entry++) {
            moe_reg weight = moe_reg_exp(load_entry(op, span, GATES, entry, i) - top);
            sum = moe_reg_fma(weight, load_entry(op, span, INPUTS, entry, i), sum);
            total += weight;
        }
        moe_reg_store_part(moe_view_at(op->out, row, head) + i, sum / total, op->out.width - i);
    }
    for (size_t which = INPUTS; first == 0 && which <= GATES && op->in[which].data; which++)
        keep_latest(op, span, which);
}

void MOE_CPU_OP(pool_rows)(moe_backend *backend, moe_view out, moe_view in, moe_view gates,
                           size_t ratio, size_t state_offset) {
    pooling op = {moe_cpu_of(backend), out, {in, gates}, ratio, state_offset};
    moe_cpu_each_head(op.cpu, out, pool_row, &op);
}
