// The ops that depend on position alone: rotary position embedding (RoPE), and log scaling.
#include <math.h>

#include "backends/cpu/kernels.h"
#include "base/trigonometry.h"
#include "ops/view.h"

typedef struct {
    const moe_cpu *cpu;
    moe_view angles;
    const float *frequencies;
    float magnitude;
    size_t lag;
} angle_table;

static void angles_of_row(const void *context, size_t row, size_t head) {
    const angle_table *op = context;
    float position = (float)moe_span_position(moe_cpu_span_of(op->cpu, row), row) - (float)op->lag;
    float *angles = moe_view_at(op->angles, row, head);
    size_t half = op->angles.width / 2;
    for (size_t i = 0; i < half; i++) {
        double sine, cosine;
        moe_sine_and_cosine(position * op->frequencies[i], &sine, &cosine);
        angles[i] = (float)(cosine * op->magnitude);
        angles[half + i] = (float)(sine * op->magnitude);
    }
}

void MOE_CPU_OP(rope_angles)(moe_backend *backend, moe_view angles, const float *frequencies,
                             float magnitude, size_t lag) {
    angle_table op = {moe_cpu_of(backend), angles, frequencies, magnitude, lag};
    moe_cpu_each_head(op.cpu, angles, angles_of_row, &op);
}

typedef struct {
    moe_view x, angles;
    moe_pairs pairs;
} rotation;

// The fused form is spelled out: GCC 12 fuses complex products even when told not to contract.
MOE_INLINE void turn(float *x, size_t step, size_t partner, const float *restrict angles,
                     size_t half) {
    for (size_t i = 0; i < half; i++) {
        float a = x[i * step], b = x[i * step + partner], cosine = angles[i],
              sine = angles[half + i];
        x[i * step] = fmaf(a, cosine, -(b * sine));
        x[i * step + partner] = fmaf(b, cosine, a * sine);
    }
}

static void rotate_head(const void *context, size_t row, size_t head) {
    const rotation *op = context;
    float *x = moe_view_at(op->x, row, head);
    const float *angles = moe_view_at(op->angles, row, 0);
    size_t half = op->angles.width / 2;
    if (op->pairs == MOE_PAIRS_HALVES)
        turn(x, 1, half, angles, half);
    else
        turn(x, 2, 1, angles, half);
}

void MOE_CPU_OP(rope)(moe_backend *backend, moe_view x, moe_view angles, moe_pairs pairs) {
    moe_cpu_each_head(moe_cpu_of(backend), x, rotate_head, &(rotation){x, angles, pairs});
}

// C libraries differ in its last bit, so this is a series: ln m is 2 atanh((m - 1) / (m + 1)), with
// m from 1/2 to 1.
static double logarithm(double x) {
    int twos;
    double m = frexp(x, &twos), z = (m - 1) / (m + 1), series = 0;
    for (int n = 25; n > 0; n -= 2)
        series = series * (z * z) + 2.0 / n;
    return series * z + twos * M_LN2;
}

typedef struct {
    const moe_cpu *cpu;
    moe_view x;
    float alpha;
    size_t threshold;
} log_scaling;

static void scale_head(const void *context, size_t row, size_t head) {
    const log_scaling *op = context;
    size_t length = moe_span_position(moe_cpu_span_of(op->cpu, row), row) + 1;
    if (length <= op->threshold)
        return;
    float factor = (float)(1 + op->alpha * logarithm((double)length / (double)op->threshold));
    float *x = moe_view_at(op->x, row, head);
    for (size_t i = 0; i < op->x.width; i++)
        x[i] *= factor;
}

void MOE_CPU_OP(scale_by_position)(moe_backend *backend, moe_view x, float alpha,
                                   size_t threshold) {
    log_scaling op = {moe_cpu_of(backend), x, alpha, threshold};
    moe_cpu_each_head(op.cpu, x, scale_head, &op);
}
