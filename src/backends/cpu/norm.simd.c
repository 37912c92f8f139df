// RMSNorm, LayerNorm and clipping by length.
#include <math.h>

#include "backends/cpu/kernels.h"
#include "ops/view.h"

typedef struct {
    moe_view out, in;
    const moe_norm *norm;
} normalization;

static void subtract_mean(float *out, const float *in, size_t width) {
    moe_vec sum = moe_vec_zero();
    for (size_t i = 0; i < width; i += MOE_LANES)
        sum = moe_vec_add(sum, moe_vec_load_part(in + i, width - i));
    float mean = moe_vec_sum(sum) / (float)width;
    for (size_t i = 0; i < width; i += MOE_REG_LANES)
        moe_reg_store_part(out + i, moe_reg_load_part(in + i, width - i) - mean, width - i);
}

static float factor_of(const moe_norm *norm, float squares, size_t width) {
    if (norm->kind != MOE_NORM_CLIP)
        return moe_norm_factor(norm) / sqrtf(squares / (float)width + norm->epsilon);
    float factor = moe_norm_factor(norm) / (sqrtf(squares) + norm->epsilon);
    return factor > 1 ? 1 : factor;
}

static void norm_head(const void *context, size_t row, size_t head) {
    const normalization *op = context;
    const moe_norm *norm = op->norm;
    size_t width = op->in.width, first = norm->grouped ? head * width : 0;
    const float *in = moe_view_at(op->in, row, head), *weight = norm->weight, *bias = norm->bias;
    float *out = moe_view_at(op->out, row, head);
    if (norm->kind == MOE_NORM_LAYER) {
        subtract_mean(out, in, width);
        in = out;
    }
    float factor = factor_of(norm, moe_vec_dot(in, in, width), width);
    for (size_t i = 0; i < width; i += MOE_REG_LANES) {
        moe_reg x = moe_reg_load_part(in + i, width - i) * factor;
        if (weight)
            x *= moe_reg_load_part(weight + first + i, width - i);
        if (bias)
            x += moe_reg_load_part(bias + first + i, width - i);
        moe_reg_store_part(out + i, x, width - i);
    }
}

void MOE_CPU_OP(norm)(moe_backend *backend, moe_view out, moe_view in, const moe_norm *norm) {
    moe_cpu_each_head(moe_cpu_of(backend), out, norm_head, &(normalization){out, in, norm});
}
