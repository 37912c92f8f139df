// The ops that depend on position alone: the angles of RoPE, and log scaling.
#include "backends/cuda/device.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

// (cos, sin). The angle is reduced in double precision, because sincosf needs a stack for that.
__device__ float2 turn_of(float angle) {
    double turns = angle * (0.5 / M_PI);
    float2 turn;
    sincospif(float(2 * (turns - rint(turns))), &turn.y, &turn.x);
    return turn;
}

__global__ void __launch_bounds__(THREADS)
    angles_kernel(span_table step, moe_view angles, const float *frequencies, float magnitude,
                  size_t lag) {
    await_earlier();
    unsigned row = blockIdx.x, pairs = angles.width / 2;
    auto position = float(position_of(span_of(step, row), row)) - float(lag);
    each_number(
        1, pairs, [&](unsigned, unsigned i) { return turn_of(position * frequencies[i]); },
        [&](unsigned, unsigned i, float2 turn) {
            at(angles, row)[i] = magnitude * turn.x;
            at(angles, row)[pairs + i] = magnitude * turn.y;
        });
}

__global__ void __launch_bounds__(THREADS)
    log_scaling_kernel(span_table step, moe_view x, float alpha, float threshold) {
    await_earlier();
    unsigned row = blockIdx.x;
    auto length = float(position_of(span_of(step, row), row) + 1);
    float factor = fmaf(alpha, logf(fmaxf(1, length / threshold)), 1);
    each_number(
        x.heads, x.width, [&](unsigned head, unsigned i) { return at(x, row, head)[i] * factor; },
        [&](unsigned head, unsigned i, float scaled) { at(x, row, head)[i] = scaled; });
}

} // namespace

void load_rope(gpu &g) {
    load_kernels(g, angles_kernel, log_scaling_kernel);
}

void rope_angles(moe_backend *backend, moe_view angles, const float *frequencies, float magnitude,
                 size_t lag) {
    gpu &g = enter(backend);
    launch(g, angles_kernel, over_numbers(angles.rows, angles.width / 2), g.step, angles,
           frequencies, magnitude, lag);
}

void scale_by_position(moe_backend *backend, moe_view x, float alpha, size_t threshold) {
    gpu &g = enter(backend);
    if (g.positions > threshold)
        launch(g, log_scaling_kernel, over_numbers(x.rows, x.heads * x.width), g.step, x, alpha,
               float(threshold));
}

} // namespace moe
