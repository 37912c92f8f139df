// Making a compressed KV cache: pooling a group of positions, rounding, and storing.
#include "backends/cpu/kernels.h"
#include "base/numbers.h"
#include "ops/kv_quant.h"
#include "ops/view.h"

static void quantize_row(uint8_t *row, const float *values, moe_kv_quant kv_quant, size_t width) {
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
} quantization;

static void quantize_head(const void *context, size_t row, size_t head) {
    const quantization *op = context;
    size_t bytes = moe_kv_quant_bytes(op->kv_quant, op->in.width);
    quantize_row(op->quantized + (row * op->in.heads + head) * bytes,
                 moe_view_at(op->in, row, head), op->kv_quant, op->in.width);
}

void MOE_CPU_OP(quantize_kv)(moe_backend *backend, void *quantized, moe_view in,
                             moe_kv_quant kv_quant) {
    moe_cpu_each_head(moe_cpu_of(backend), in, quantize_head,
                      &(quantization){quantized, in, kv_quant});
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
        quantize_row(moe_compressed_kv_row(span, op->compressed, position / ratio),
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
    const moe_pooling *how;
    size_t kept; // rows of state
} pooling;

static size_t kept_at(const pooling *op, size_t which, size_t entry) {
    return op->how->state_offset + (which * op->kept + entry) * op->how->in.width * sizeof(float);
}

// Entries count from the oldest that the span's state holds. NULL stands for zeros.
static const float *entry_at(const pooling *op, const moe_span *span, size_t which, size_t entry) {
    if (!op->in[which].data || (entry < op->kept && span->position == 0))
        return NULL;
    if (entry < op->kept)
        return (const float *)((const char *)span->recurrent + kept_at(op, which, entry));
    return moe_view_at(op->in[which], span->first_row + entry - op->kept, 0);
}

static void keep_latest(const pooling *op, const moe_span *span, size_t which) {
    size_t bytes = op->how->in.width * sizeof(float);
    for (size_t entry = 0; entry < op->kept; entry++) {
        char *to = (char *)span->next_recurrent + kept_at(op, which, entry);
        const float *from = entry_at(op, span, which, span->rows + entry);
        if (from)
            memcpy(to, from, bytes);
        else
            memset(to, 0, bytes);
    }
}

// For one column of the result, from member `member` of the rows that begin with entry `first`.
MOE_INLINE moe_reg load_member(const pooling *op, const moe_span *span, size_t which, size_t first,
                               size_t member, size_t column) {
    const moe_pooling *how = op->how;
    size_t count = op->out.width - column, at = column + member / how->ratio * op->out.width;
    const float *from = entry_at(op, span, which, first + member);
    moe_reg x = from ? moe_reg_load_part(from + at, count) : moe_reg_zero();
    if (which == GATES && how->gate_bias)
        x += moe_reg_load_part(how->gate_bias + member % how->ratio * how->in.width + at, count);
    return x;
}

static void mix_group(const pooling *op, const moe_span *span, size_t row, float *out) {
    size_t first = row - span->first_row, members = op->kept + 1;
    size_t oldest = members - moe_min(members, moe_span_position(span, row) + 1);
    for (size_t i = 0; i < op->out.width; i += MOE_REG_LANES) {
        moe_reg top = moe_reg_splat(-INFINITY), sum = moe_reg_zero(), total = moe_reg_zero();
        for (size_t member = oldest; member < members; member++)
            top = moe_reg_max(load_member(op, span, GATES, first, member, i), top);
        for (size_t member = oldest; member < members; member++) {
            moe_reg weight = moe_reg_exp(load_member(op, span, GATES, first, member, i) - top);
            sum = moe_reg_fma(weight, load_member(op, span, INPUTS, first, member, i), sum);
            total += weight;
        }
        moe_reg_store_part(out + i, sum / total, op->out.width - i);
    }
}

static void pool_row(const void *context, size_t row, size_t head) {
    const pooling *op = context;
    const moe_span *span = moe_cpu_span_of(op->cpu, row);
    float *out = moe_view_at(op->out, row, head);
    if ((moe_span_position(span, row) + 1) % op->how->ratio == 0)
        mix_group(op, span, row, out);
    else
        memset(out, 0, op->out.width * sizeof(float));
    for (size_t which = INPUTS; row == span->first_row && which <= GATES && op->in[which].data;
         which++)
        keep_latest(op, span, which);
}

void MOE_CPU_OP(pool_rows)(moe_backend *backend, moe_view out, const moe_pooling *how) {
    pooling op = {moe_cpu_of(backend), out, {how->in, how->gates}, how, moe_pooled_rows(how) - 1};
    moe_cpu_each_head(op.cpu, out, pool_row, &op);
}
