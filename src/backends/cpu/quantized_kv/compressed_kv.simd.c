// Making packed rows: pooling a group of positions, rounding, and storing.
#include "backends/cpu/kernels.h"
#include "base/numbers.h"
#include "ops/kv_quant.h"
#include "ops/view.h"

static void pack_row(uint8_t *row, const float *values, moe_row_packing packing, size_t width) {
    if (packing == MOE_PACK_F32) {
        memcpy(row, values, width * sizeof(float));
        return;
    }
    for (size_t group = 0; group < width / moe_packing_group(packing); group++)
        moe_pack_scale(row, values, packing, width, group);
    for (size_t byte = 0; byte < moe_packed_code_bytes(packing, width); byte++)
        moe_pack_byte(row, values, packing, width, byte);
}

typedef struct {
    uint8_t *packed;
    moe_view in;
    moe_row_packing packing;
} packer;

static void pack_head(const void *context, size_t row, size_t head) {
    const packer *op = context;
    size_t bytes = moe_packed_bytes(op->packing, op->in.width);
    pack_row(op->packed + (row * op->in.heads + head) * bytes, moe_view_at(op->in, row, head),
             op->packing, op->in.width);
}

void MOE_OP(pack)(moe_backend *backend, void *packed, moe_view in, moe_row_packing packing) {
    moe_cpu_each_head(moe_cpu_of(backend), in, pack_head, &(packer){packed, in, packing});
}

typedef struct {
    const moe_cpu *cpu;
    moe_series series;
    moe_view in;
} store;

static void store_row(const void *context, size_t row, size_t head) {
    const store *op = context;
    const moe_span *span = moe_cpu_span_of(op->cpu, row);
    size_t position = moe_span_position(span, row), ratio = op->series.ratio;
    if ((position + 1) % ratio == 0)
        pack_row(moe_series_row(span, op->series, position / ratio), moe_view_at(op->in, row, head),
                 op->series.packing, op->series.width);
}

void MOE_OP(series_store)(moe_backend *backend, moe_series series, moe_view in) {
    store op = {moe_cpu_of(backend), series, in};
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

void MOE_OP(pool_rows)(moe_backend *backend, moe_view out, moe_view in, moe_view gates,
                       size_t ratio, size_t state_offset) {
    pooling op = {moe_cpu_of(backend), out, {in, gates}, ratio, state_offset};
    moe_cpu_each_head(op.cpu, out, pool_row, &op);
}
