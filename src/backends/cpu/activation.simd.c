// Activations and gates, as ops and within experts.
#include "backends/cpu/activation.h"

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/activation.h"
#include "base/numbers.h"
#include "ops/view.h"

void MOE_ISA_NAME(moe_add_stored_bias)(float *x, moe_bias bias, size_t first, size_t count) {
    size_t bytes = bias.encoding == MOE_F32 ? sizeof(float) : sizeof(uint16_t);
    for (size_t i = 0; i < count; i += MOE_REG_LANES) {
        const char *from = (const char *)bias.data + (first + i) * bytes;
        char lanes[sizeof(moe_reg)] = {0};
        if (count - i < MOE_REG_LANES)
            from = memcpy(lanes, from, (count - i) * bytes);
        moe_reg addend = bias.encoding == MOE_F32   ? moe_reg_load(from)
                         : bias.encoding == MOE_F16 ? moe_reg_load_f16(from)
                                                    : moe_reg_load_bf16(from);
        moe_reg_store_part(x + i, moe_reg_load_part(x + i, count - i) + addend, count - i);
    }
}

MOE_INLINE void gate_values(float *out, const float *values, const float *gates, size_t count,
                            moe_activation activation) {
    for (size_t i = 0; i < count; i += MOE_REG_LANES) {
        moe_reg result = moe_reg_activate(activation, moe_reg_load_part(gates + i, count - i));
        if (values)
            result *= moe_reg_gated_value(activation, moe_reg_load_part(values + i, count - i));
        moe_reg_store_part(out + i, result, count - i);
    }
}

// The usual gates have loops of their own, with no choice left in them.
void MOE_ISA_NAME(moe_gate_values)(float *out, const float *values, const float *gates,
                                   size_t count, moe_activation activation) {
    bool plain = values && activation.limit == 0;
    if (plain && activation.kind == MOE_ACT_SILU)
        gate_values(out, values, gates, count, moe_activation_of(MOE_ACT_SILU));
    else if (plain && activation.kind == MOE_ACT_SIGMOID)
        gate_values(out, values, gates, count, moe_activation_of(MOE_ACT_SIGMOID));
    else
        gate_values(out, values, gates, count, activation);
}

void MOE_ISA_NAME(moe_gate_pairs)(float *out, const float *pairs, size_t count,
                                  moe_activation activation) {
    enum { STRETCH = 64 };
    float gates[STRETCH], values[STRETCH];
    for (size_t done = 0; done < count; done += STRETCH) {
        size_t length = moe_min(STRETCH, count - done);
        for (size_t i = 0; i < length; i++) {
            gates[i] = pairs[2 * (done + i)];
            values[i] = pairs[2 * (done + i) + 1];
        }
        MOE_ISA_NAME(moe_gate_values)(out + done, values, gates, length, activation);
    }
}

typedef struct {
    moe_view out, value, gate;
    moe_activation activation;
} gating;

static void gate_head(const void *context, size_t row, size_t head) {
    const gating *op = context;
    const float *value = op->value.data ? moe_view_at(op->value, row, head) : NULL;
    const float *gate = moe_view_at(op->gate, row, head);
    float *out = moe_view_at(op->out, row, head);
    size_t width = op->out.width;
    if (!value || op->gate.width > 1) {
        MOE_ISA_NAME(moe_gate_values)(out, value, gate, width, op->activation);
        return;
    }
    moe_activation activation = op->activation;
    moe_reg factor = moe_reg_activate(activation, moe_reg_splat(*gate));
    for (size_t i = 0; i < width; i += MOE_REG_LANES)
        moe_reg_store_part(
            out + i,
            factor * moe_reg_gated_value(activation, moe_reg_load_part(value + i, width - i)),
            width - i);
}

void MOE_CPU_OP(gate)(moe_backend *backend, moe_view out, moe_view value, moe_view gate,
                      moe_activation activation) {
    moe_cpu_each_head(moe_cpu_of(backend), out, gate_head, &(gating){out, value, gate, activation});
}

void MOE_CPU_OP(activate)(moe_backend *backend, moe_view x, moe_activation activation) {
    MOE_CPU_OP(gate)(backend, x, (moe_view){0}, x, activation);
}
