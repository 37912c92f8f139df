// The ops of hyper-connections, which mix a residual of several streams.
#include <math.h>

#include "backends/cpu/kernels.h"
#include "ops/view.h"

static float sigmoid(float x) {
    return moe_reg_first(moe_reg_sigmoid(moe_reg_splat(x)));
}

// Divides each of `n` lines of a square, which lie `apart`, by its sum + epsilon.
static void balance(float *square, size_t n, size_t apart, size_t step, float epsilon) {
    for (float *line = square; line < square + n * apart; line += apart) {
        float sum = 0;
        for (size_t i = 0; i < n; i++)
            sum += line[i * step];
        for (size_t i = 0; i < n; i++)
            line[i * step] /= sum + epsilon;
    }
}

static void make_doubly_stochastic(float *square, size_t n, const moe_sinkhorn *how) {
    for (float *line = square; line < square + n * n; line += n) {
        float top = -INFINITY;
        for (size_t i = 0; i < n; i++)
            top = fmaxf(top, line[i]);
        for (size_t i = 0; i < n; i++)
            line[i] = moe_exp(line[i] - top);
    }
    balance(square, n, n, 1, 0);
    for (size_t i = 0; i < n * n; i++)
        square[i] += how->epsilon;
    for (size_t round = 0; round < how->rounds; round++) {
        if (round)
            balance(square, n, n, 1, how->epsilon);
        balance(square, n, 1, n, how->epsilon);
    }
}

typedef struct {
    moe_view logits, streams;
    const moe_sinkhorn *how;
} sharing;

static void share_row(const void *context, size_t row, size_t head) {
    const sharing *op = context;
    const moe_sinkhorn *how = op->how;
    size_t n = op->streams.heads, width = op->streams.width;
    float squares = 0, *x = moe_view_at(op->logits, row, head);
    for (size_t i = 0; i < n; i++)
        squares +=
            moe_vec_dot(moe_view_at(op->streams, row, i), moe_view_at(op->streams, row, i), width);
    float factor = 1 / sqrtf(squares / (float)(n * width) + how->norm_epsilon);
    for (size_t i = 0; i < op->logits.width; i++)
        x[i] = fmaf(x[i] * factor, how->scales[i < 2 * n ? i / n : 2], how->bases[i]);
    for (size_t i = 0; i < n; i++)
        x[i] = sigmoid(x[i]) + how->epsilon;
    if (op->logits.width == n)
        return;
    for (size_t i = n; i < 2 * n; i++)
        x[i] = 2 * sigmoid(x[i]);
    make_doubly_stochastic(x + 2 * n, n, how);
}

void MOE_CPU_OP(stream_shares)(moe_backend *backend, moe_view logits, moe_view streams,
                               const moe_sinkhorn *sinkhorn) {
    moe_view work = moe_view_of(NULL, streams.rows, streams.heads * streams.width);
    moe_cpu_each_head(moe_cpu_of(backend), work, share_row, &(sharing){logits, streams, sinkhorn});
}

typedef struct {
    moe_view out, update, streams, shares;
} mixing;

static void mix_row(const void *context, size_t row, size_t head) {
    const mixing *op = context;
    const float *sources[MOE_MAX_STREAMS + 1], *shares = moe_view_at(op->shares, row, head);
    size_t count = 0, outputs = op->out.heads, width = op->out.width;
    if (op->update.data)
        sources[count++] = moe_view_at(op->update, row, 0);
    for (size_t i = 0; i < op->streams.heads; i++)
        sources[count++] = moe_view_at(op->streams, row, i);

    for (size_t at = 0; at < width; at += MOE_LANES) {
        moe_vec values[MOE_MAX_STREAMS + 1];
        for (size_t i = 0; i < count; i++)
            values[i] = moe_vec_load_part(sources[i] + at, width - at);
        for (size_t j = 0; j < outputs; j++) {
            moe_vec sum = moe_vec_zero();
            for (size_t i = 0; i < count; i++)
                sum = moe_vec_fma(moe_vec_splat(shares[i * outputs + j]), values[i], sum);
            moe_vec_store_part(moe_view_at(op->out, row, j) + at, sum, width - at);
        }
    }
}

void MOE_CPU_OP(mix_streams)(moe_backend *backend, moe_view out, moe_view update, moe_view streams,
                             moe_view shares) {
    moe_view work = moe_view_of(NULL, out.rows, streams.heads * streams.width);
    moe_cpu_each_head(moe_cpu_of(backend), work, mix_row, &(mixing){out, update, streams, shares});
}

typedef struct {
    moe_view out, value;
    const moe_agreement *agreement;
} gating;

static void gate_stream(const void *context, size_t row, size_t head) {
    const gating *op = context;
    const moe_agreement *a = op->agreement;
    size_t width = op->out.width;
    const float *x = moe_view_at(a->streams, row, head), *key = moe_view_at(a->keys, row, head);
    moe_vec sum = moe_vec_zero();
    for (size_t i = 0, at = head * width; i < width; i += MOE_LANES, at += MOE_LANES)
        sum = moe_vec_fma(moe_vec_mul(moe_vec_load_part(x + i, width - i),
                                      moe_vec_load_part(a->stream_weights + at, width - i)),
                          moe_vec_mul(moe_vec_load_part(key + i, width - i),
                                      moe_vec_load_part(a->key_weights + at, width - i)),
                          sum);
    float d = moe_vec_sum(sum) / sqrtf(moe_vec_dot(x, x, width) / (float)width + a->epsilon) /
              sqrtf(moe_vec_dot(key, key, width) / (float)width + a->epsilon) / sqrtf((float)width);
    float root = sqrtf(fabsf(d) < 1e-6F ? 1e-6F : fabsf(d)), gate = sigmoid(d < 0 ? -root : root);
    const float *value = moe_view_at(op->value, row, 0);
    float *out = moe_view_at(op->out, row, head);
    for (size_t i = 0; i < width; i++)
        out[i] = gate * value[i];
}

void MOE_CPU_OP(gate_streams)(moe_backend *backend, moe_view out, moe_view value,
                              const moe_agreement *agreement) {
    moe_cpu_each_head(moe_cpu_of(backend), out, gate_stream, &(gating){out, value, agreement});
}
