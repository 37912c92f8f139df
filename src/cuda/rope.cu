// Rotary position embedding.
#include "cuda/device.cuh"
#include "cuda/ops.cuh"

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
    unsigned row = blockIdx.x, pairs = angles.width / 2;
    auto position = float(position_of(span_of(step, row), row)) - float(lag);
    each_number(
        1, pairs, [&](unsigned, unsigned i) { return turn_of(position * frequencies[i]); },
        [&](unsigned, unsigned i, float2 turn) {
            at(angles, row)[i] = magnitude * turn.x;
            at(angles, row)[pairs + i] = magnitude * turn.y;
        });
}

__global__ void __launch_bounds__(THREADS) rope_kernel(moe_view x, moe_view angles, bool adjacent) {
    unsigned row = blockIdx.x, pairs = x.width / 2;
    unsigned step = adjacent ? 2 : 1, partner = adjacent ? 1 : pairs;
    auto turned = [&](unsigned head, unsigned i) {
        const float *pair = at(x, row, head) + i * step;
        float cos = at(angles, row)[i], sin = at(angles, row)[pairs + i];
        float a = pair[0], b = pair[partner];
        return make_float2(a * cos - b * sin, b * cos + a * sin);
    };
    each_number(x.heads, pairs, turned, [&](unsigned head, unsigned i, float2 result) {
        float *pair = at(x, row, head) + i * step;
        pair[0] = result.x;
        pair[partner] = result.y;
    });
}

} // namespace

void load_rope(gpu &g) {
    load_kernels(g, angles_kernel, rope_kernel);
}

void rope_angles(moe_backend *backend, moe_view angles, const float *frequencies, float magnitude,
                 size_t lag) {
    gpu &g = enter(backend);
    launch(g, angles_kernel, over_numbers(angles.rows, angles.width / 2), g.step, angles,
           frequencies, magnitude, lag);
}

void rope(moe_backend *backend, moe_view x, moe_view angles, moe_pairs pairs) {
    launch(enter(backend), rope_kernel, over_numbers(x.rows, x.heads * (x.width / 2)), x, angles,
           pairs == MOE_PAIRS_ADJACENT);
}

} // namespace moe
