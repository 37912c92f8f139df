// Reading from and writing to several residual streams: by gates, and by attention over depth.
#include <math.h>

#include "backends/cpu/kernels.h"
#include "ops/view.h"

typedef struct {
    moe_view out, in, gates;
} operands;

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
    operands op = {out, streams, gates};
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
    operands op = {streams, update, gates};
    moe_cpu_each_head(moe_cpu_of(backend), streams, inject_stream, &op);
}

typedef struct {
    moe_view out, streams;
    const moe_stream_attention *attention;
} depth_attention;

static float weighted_dot(const float *query, const float *weight, const float *x, size_t width) {
    if (!weight)
        return moe_vec_dot(query, x, width);
    moe_vec sum = moe_vec_zero();
    for (size_t i = 0; i < width; i += MOE_LANES)
        sum = moe_vec_fma(moe_vec_mul(moe_vec_load_part(query + i, width - i),
                                      moe_vec_load_part(weight + i, width - i)),
                          moe_vec_load_part(x + i, width - i), sum);
    return moe_vec_sum(sum);
}

// A running softmax: after each stream, `out` is the mix of those so far.
static void attend_row(const void *context, size_t row, size_t query) {
    const depth_attention *op = context;
    const moe_stream_attention *how = op->attention;
    size_t width = op->out.width;
    float *out = moe_view_at(op->out, row, query), top = -INFINITY, total = 0;
    for (size_t stream = 0; stream < op->streams.heads; stream++) {
        const float *x = moe_view_at(op->streams, row, stream);
        float norm = 1 / sqrtf(moe_vec_dot(x, x, width) / (float)width + how->epsilon);
        float score = weighted_dot(how->queries + query * width, how->key_weight, x, width) * norm *
                      how->scale;
        float new_top = fmaxf(top, score);
        float earlier = total * moe_exp(top - new_top), own = moe_exp(score - new_top);
        top = new_top;
        total = earlier + own;
        moe_reg share = moe_reg_splat(own / total * (how->mixes_normed ? norm : 1));
        for (size_t i = 0; i < width; i += MOE_REG_LANES) {
            moe_reg mix = stream ? moe_reg_load_part(out + i, width - i) : moe_reg_zero();
            mix = moe_reg_fma(share, moe_reg_load_part(x + i, width - i), mix * (earlier / total));
            moe_reg_store_part(out + i, mix, width - i);
        }
    }
}

void MOE_CPU_OP(attend_streams)(moe_backend *backend, moe_view out, moe_view streams,
                                const moe_stream_attention *attention) {
    moe_cpu_each_head(moe_cpu_of(backend), out, attend_row,
                      &(depth_attention){out, streams, attention});
}
