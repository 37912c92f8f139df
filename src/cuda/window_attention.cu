// Attention over a window and a list of rows, in float32 in both precisions. A warp takes one
// head, and the warps of a block share each tile of keys once it is unpacked. Tiles count from a
// row's oldest key, so the order of every sum follows from the position and the list alone.
#include "cuda/ops.cuh"
#include "cuda/packed.cuh"

namespace moe {
namespace {

constexpr unsigned WARPS = THREADS / WARP, TILE = WARP;
constexpr unsigned MOST_WIDTH = 512, EACH = MOST_WIDTH / WARP;

// Calls work(n, column) for the columns that this lane holds.
template <typename Work> __device__ void each_column(unsigned width, Work work) {
#pragma unroll
    for (unsigned n = 0; n < EACH; n++)
        if (unsigned column = n * WARP + threadIdx.x % WARP; column < width)
            work(n, column);
}

__global__ void __launch_bounds__(THREADS, 2)
    attention_kernel(span_table table, moe_view out, moe_view q,
                     const __grid_constant__ moe_window window) {
    extern __shared__ float tile[]; // [TILE, width]
    await_earlier();
    unsigned row = blockIdx.x, width = q.width, warp = threadIdx.x / WARP,
             lane = threadIdx.x % WARP;
    // Warps past the last head repeat it, since they have their share of the unpacking.
    unsigned head = min(blockIdx.y * WARPS + warp, unsigned(q.heads - 1));
    const moe_span &span = span_of(table, row);
    moe_attended keys = moe_attended_by(&span, &window, width, row);

    float query[EACH] = {}, sums[EACH] = {}, largest = window.sinks[head], total = 1;
    each_column(width, [&](unsigned n, unsigned i) { query[n] = at(q, row, head)[i]; });
    for (unsigned first = 0; first < keys.count; first += TILE) {
        unsigned count = min(TILE, unsigned(keys.count) - first);
        __syncthreads();
        for (unsigned k = warp; k < count; k += WARPS) {
            moe_packed_row key = moe_attended_row(&span, &window, keys, first + k);
            each_column(width, [&](unsigned, unsigned i) {
                tile[k * width + i] = unpacked(key.bytes, key.packing, width, i);
            });
        }
        __syncthreads();

        float score = -INFINITY; // of key `lane`
#pragma unroll 4
        for (unsigned k = 0; k < count; k++) {
            float dot = 0;
            each_column(width, [&](unsigned n, unsigned i) {
                dot = fmaf(query[n], tile[k * width + i], dot);
            });
            dot = lane_sum(dot);
            score = k == lane ? dot * window.scale : score;
        }
        float top = fmaxf(largest, lane_max(score)), fading = expf(largest - top),
              weight = expf(score - top);
        largest = top;
        total = fmaf(total, fading, lane_sum(weight));
        each_column(width, [&](unsigned n, unsigned) { sums[n] *= fading; });
        for (unsigned k = 0; k < count; k++) {
            float share = __shfl_sync(ALL_LANES, weight, k);
            each_column(width, [&](unsigned n, unsigned i) {
                sums[n] = fmaf(share, tile[k * width + i], sums[n]);
            });
        }
    }
    if (head == blockIdx.y * WARPS + warp)
        each_column(width,
                    [&](unsigned n, unsigned i) { at(out, row, head)[i] = sums[n] / total; });
}

// A block writes one entry of one span's next window.
__global__ void __launch_bounds__(THREADS)
    slide_kernel(span_table table, const __grid_constant__ moe_window window, size_t row_bytes) {
    await_earlier();
    const moe_span &span = table.spans[blockIdx.y];
    size_t entry = span.rows + blockIdx.x;
    uint8_t *to =
        static_cast<uint8_t *>(span.next_recurrent) + window.state_offset + blockIdx.x * row_bytes;
    bool held = moe_window_has(&span, &window, entry);
    for (unsigned i = threadIdx.x; i < row_bytes; i += THREADS)
        to[i] = held ? moe_window_row(&span, &window, row_bytes, entry)[i] : 0;
}

} // namespace

void load_window_attention(gpu &g) {
    load_kernels(g, attention_kernel, slide_kernel);
}

void window_attention(moe_backend *backend, moe_view out, moe_view q, const moe_window *window) {
    gpu &g = enter(backend);
    if (!fits(g, q.width, MOST_WIDTH, "the width of an attention head"))
        return;
    launch(g, attention_kernel,
           {{unsigned(q.rows), blocks_for(q.heads, WARPS)},
            THREADS,
            unsigned(TILE * q.width * sizeof(float))},
           g.step, out, q, *window);
    launch(g, slide_kernel, {{unsigned(window->window - 1), unsigned(g.step.count)}}, g.step,
           *window, moe_packed_bytes(window->packing, q.width));
}

} // namespace moe
