// Reading from and writing to several residual streams.
#include <math.h>

#include "backends/cpu/kernels.h"
#include "ops/view.h"

typedef struct {
    moe_view out, in, gates;
    const float *weight;
    float epsilon, factor;
} operands;

static void norm_stream(const void *context, size_t row, size_t stream) {
    const operands *op = context;
    size_t width = op->in.width;
    const float *in = moe_view_at(op->in, row, stream), *weight = op->weight + stream * width;
    float *out = moe_view_at(op->out, row, stream);
    float factor = op->factor / sqrtf(moe_vec_dot(in, in, width) / (float)width + op->epsilon);
    for (size_t i = 0; i < width; i += MOE_REG_LANES)
        moe_reg_store_part(out + i,
                           moe_reg_load_part(in + i, width - i) * factor *
                               moe_reg_load_part(weight + i, width - i),
                           width - i);
}

void MOE_CPU_OP(norm_streams)(moe_backend *backend, moe_view out, moe_view in, const float *weight,
                              float epsilon, float factor) {
    operands op = {out, in, .weight = weight, .epsilon = epsilon, .factor = factor};
    moe_cpu_each_head(moe_cpu_of(backend), in, norm_stream, &op);
}

static void gather_row(const void *context, size_t row, size_t head) {
    const operands *op = context;
    for (size_t i = 0, width = op->out.width; i < width; i += MOE_REG_LANES) {
        moe_reg sum = moe_reg_zero();
        for (size_t stream = 0; stream < op->in.heads; stream++) {
            moe_reg gate = moe_reg_load_part(moe_view_at(op->gates, row, stream) + i, width - i);
            moe_reg in = moe_reg_load_part(moe_view_at(op->in, row, stream) + i, width - i);
            sum = moe_reg_fma(moe_reg_sigmoid(gate), in, sum);
        }
        moe_reg_store_part(moe_view_at(op->out, row, head) + i, sum, width - i);
    }
}

void MOE_CPU_OP(gather_streams)(moe_backend *backend, moe_view out, moe_view streams,
                                moe_view gates) {
    operands op = {out, streams, .gates = gates};
    moe_cpu_each_head(moe_cpu_of(backend), out, gather_row, &op);
}

static void inject_stream(const void *context, size_t row, size_t stream) {
    const operands *op = context;
    const float *update = moe_view_at(op->in, row, 0);
    float *x = moe_view_at(op->out, row, stream);
    moe_reg share = moe_reg_sigmoid(moe_reg_splat(moe_view_at(op->gates, row, 0)[stream])) * 2.0F;
    for (size_t i = 0, width = op->out.width; i < width; i += MOE_REG_LANES)
        moe_reg_store_part(x + i,
                           moe_reg_fma(share, moe_reg_load_part(update + i, width - i),
                                       moe_reg_load_part(x + i, width - i)),
                           width - i);
}

void MOE_CPU_OP(inject_streams)(moe_backend *backend, moe_view streams, moe_view update,
                                moe_view gates) {
    operands op = {streams, update, .gates = gates};
    moe_cpu_each_head(moe_cpu_of(backend), streams, inject_stream, &op);
}
