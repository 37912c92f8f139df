#include "backends/cpu/kernels.h"
#include "base/minifloat.h"
#include "ops/view.h"

typedef struct {
    const moe_cpu *cpu;
    moe_kv cache;
    moe_view in;
} store;

MOE_INLINE moe_reg saturate(moe_reg x) {
    return moe_reg_clamp(x, -65504, 65504);
}

static void store_halves(uint16_t *to, const float *from, size_t width) {
    size_t i = 0;
    for (; i + MOE_REG_LANES <= width; i += MOE_REG_LANES)
        moe_reg_store_f16(to + i, saturate(moe_reg_load(from + i)));
    for (; i < width; i++)
        to[i] = moe_to_f16(moe_reg_first(saturate(moe_reg_splat(from[i]))));
}

static void store_head(const void *context, size_t row, size_t head) {
    const store *op = context;
    const moe_span *span = moe_cpu_span_of(op->cpu, row);
    size_t value_bytes = moe_kv_value_bytes(op->cpu->base.precision);
    void *to = moe_kv_at(span, op->cache, value_bytes, head, moe_span_position(span, row));
    const float *from = moe_view_at(op->in, row, head);
    if (value_bytes == sizeof(float))
        memcpy(to, from, op->in.width * sizeof(float));
    else
        store_halves(to, from, op->in.width);
}

void MOE_CPU_OP(kv_store)(moe_backend *backend, moe_kv cache, moe_view in) {
    store op = {moe_cpu_of(backend), cache, in};
    moe_cpu_each_head(op.cpu, in, store_head, &op);
}
