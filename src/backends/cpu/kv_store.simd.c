// Writing the KV cache.
#include "backends/cpu/attention/integer_panel.h"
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

static void store_int8(moe_kv_row to, const float *from, size_t width) {
    uint32_t largest = 0;
    for (size_t i = 0; i < width; i++) {
        uint32_t bits = moe_bits_of_float(fabsf(from[i]));
        largest = bits > largest ? bits : largest;
    }
    moe_kv_int8_scaling scaling = moe_kv_int8_scaling_of(largest);
    int8_t *codes = (int8_t *)to.values;
    *to.scale = scaling.scale;
    memset(codes, 0, width);
    for (size_t i = 0; scaling.factor != 0 && i < width; i++)
        codes[i] = (int8_t)rintf(from[i] * scaling.factor);
}

static void store_int16(moe_kv_row to, const float *from, size_t width) {
    moe_words top = {0};
    for (size_t i = 0; i < width; i += MOE_REG_LANES)
        top = moe_words_max(top, moe_magnitude_bits(moe_reg_load_part(from + i, width - i)));
    moe_scaling scaling = moe_scaling_for(top, MOE_LARGEST_CACHED);
    *to.scale = scaling.scale;
    for (size_t i = 0; i < width; i += MOE_REG_LANES) {
        moe_words codes = moe_codes_of(moe_reg_load_part(from + i, width - i), scaling);
        moe_shorts shorts = __builtin_convertvector(codes, moe_shorts);
        if (width - i >= MOE_REG_LANES)
            memcpy(to.values + 2 * i, &shorts, sizeof shorts);
        else
            memcpy(to.values + 2 * i, &shorts, 2 * (width - i));
    }
}

static void store_head(const void *context, size_t row, size_t head) {
    const store *op = context;
    const moe_span *span = moe_cpu_span_of(op->cpu, row);
    moe_kv_type type = moe_kv_type_of(&op->cpu->base);
    moe_kv_row to = moe_kv_at(span, op->cache, type, head, moe_span_position(span, row));
    const float *from = moe_view_at(op->in, row, head);
    if (type == MOE_KV_TYPE_INT8)
        store_int8(to, from, op->in.width);
    else if (type == MOE_KV_TYPE_INT16)
        store_int16(to, from, op->in.width);
    else if (type == MOE_KV_TYPE_F16)
        store_halves((uint16_t *)to.values, from, op->in.width);
    else
        memcpy(to.values, from, op->in.width * sizeof(float));
}

typedef struct {
    const moe_span *span;
    moe_kv cache;
    moe_kv_type type;
} ring_update;

static void write_slot(const void *context, size_t index, size_t head) {
    const ring_update *op = context;
    moe_window_slot slot = moe_window_stale_slot(op->span, op->cache.window, index);
    moe_kv_row to = moe_window_slot_row(op->span->next_recurrent, &op->cache, op->type,
                                        (uint32_t)head, slot.position);
    size_t bytes = op->cache.width * moe_kv_value_bytes(op->type);
    float scale = 0;
    if (slot.reached) {
        moe_kv_row from = moe_kv_at(op->span, op->cache, op->type, head, slot.position);
        memcpy(to.values, from.values, bytes);
        scale = from.scale ? *from.scale : 0;
    } else {
        memset(to.values, 0, bytes);
    }
    if (to.scale)
        *to.scale = scale;
}

void MOE_CPU_OP(kv_store)(moe_backend *backend, moe_kv cache, moe_view in) {
    const moe_cpu *cpu = moe_cpu_of(backend);
    moe_cpu_each_head(cpu, in, store_head, &(store){cpu, cache, in});
    for (size_t i = 0; cache.window && i < cpu->span_count; i++) {
        ring_update op = {&cpu->spans[i], cache, moe_kv_type_of(backend)};
        in.rows = moe_window_stale_slots(op.span, cache.window);
        moe_cpu_each_head(cpu, in, write_slot, &op);
    }
}
