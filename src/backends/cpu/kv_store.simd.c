// Writing the KV cache.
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

typedef struct {
    const moe_span *span;
    moe_kv cache;
    size_t value_bytes;
} ring_update;

static void write_slot(const void *context, size_t index, size_t head) {
    const ring_update *op = context;
    moe_window_slot slot = moe_window_stale_slot(op->span, op->cache.window, index);
    char *to = (char *)op->span->next_recurrent +
               moe_window_offset(&op->cache, op->value_bytes, (uint32_t)head, slot.position);
    size_t bytes = op->cache.width * op->value_bytes;
    if (slot.reached)
        memcpy(to, moe_kv_at(op->span, op->cache, op->value_bytes, head, slot.position), bytes);
    else
        memset(to, 0, bytes);
}

void MOE_CPU_OP(kv_store)(moe_backend *backend, moe_kv cache, moe_view in) {
    const moe_cpu *cpu = moe_cpu_of(backend);
    moe_cpu_each_head(cpu, in, store_head, &(store){cpu, cache, in});
    for (size_t i = 0; cache.window && i < cpu->span_count; i++) {
        ring_update op = {&cpu->spans[i], cache, moe_kv_value_bytes(backend->precision)};
        in.rows = moe_window_stale_slots(op.span, cache.window);
        moe_cpu_each_head(cpu, in, write_slot, &op);
    }
}
