// Attention over a window and a list of rows, in float32 in both precisions. A warp takes one
// head, and the warps of a block share each tile of keys once it is unpacked. Tiles count from a
// row's oldest key, so the order of every sum follows from the position and the list alone.
//
// With many rows, a block walks through all the tiles. With few, one kernel scores each tile in a
// block of its own, and another sums 32 columns in each block. The bits are the same.
#include "cuda/ops.cuh"
#include "cuda/packed.cuh"

namespace moe {
namespace {

constexpr unsigned WARPS = THREADS / WARP, TILE = WARP;
constexpr unsigned TOGETHER = 8, FEW_ROWS = 16; // loads in flight; rows that do not fill a GPU
constexpr unsigned MOST_WIDTH = 512, EACH = MOST_WIDTH / WARP;

// Calls work(n, column) for the columns that this lane holds.
template <typename Work> __device__ void each_column(unsigned width, Work work) {
#pragma unroll
    for (unsigned n = 0; n < EACH; n++)
        if (unsigned column = n * WARP + threadIdx.x % WARP; column < width)
            work(n, column);
}

struct problem {
    span_table table;
    moe_view out, q;
    moe_window window;
    float *scores; // [rows, heads, tiles * TILE], between the two kernels
    size_t tiles;
};

struct running_softmax {
    float largest, total;

    // Each lane brings a key's score, and receives its weight and the factor for earlier sums.
    __device__ float2 take(float score) {
        float top = fmaxf(largest, lane_max(score)), fading = expf(largest - top),
              weight = expf(score - top);
        largest = top;
        total = fmaf(total, fading, lane_sum(weight));
        return {weight, fading};
    }
};

// A warp's head of row blockIdx.x.
struct attender {
    const problem &p;
    const moe_span &span = span_of(p.table, blockIdx.x);
    unsigned width = p.q.width, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    // Warps past the last head repeat it, since they have their share of the unpacking.
    unsigned head = min(blockIdx.y * WARPS + warp, unsigned(p.q.heads - 1));
    moe_attended keys = moe_attended_by(&span, &p.window, width, blockIdx.x);

    __device__ bool repeats() const {
        return head != blockIdx.y * WARPS + warp;
    }
    __device__ moe_packed_row key(unsigned number) const {
        return moe_attended_row(&span, &p.window, keys, min(number, unsigned(keys.count) - 1));
    }
    __device__ float *scores() const {
        return p.scores + (blockIdx.x * p.q.heads + head) * p.tiles * TILE;
    }
    __device__ void load_query(float (&query)[EACH]) const {
        each_column(width,
                    [&](unsigned n, unsigned i) { query[n] = at(p.q, blockIdx.x, head)[i]; });
    }

    __device__ void unpack(float *tile, unsigned first, unsigned count) const {
#pragma unroll 1
        for (unsigned k = warp; k < count; k += WARPS) {
            moe_packed_row row = key(first + k);
#pragma unroll 1
            for (unsigned column = lane; column < width; column += TOGETHER * WARP) {
                packed_number numbers[TOGETHER];
#pragma unroll
                for (unsigned n = 0, i = column; n < TOGETHER; n++, i += WARP)
                    numbers[n] = packed_number::load(row, width, min(i, width - 1));
#pragma unroll
                for (unsigned n = 0, i = column; n < TOGETHER; n++, i += WARP)
                    if (i < width)
                        tile[k * width + i] = numbers[n].value(row.packing, width, i);
            }
        }
        __syncthreads();
    }

    // That of key `lane`.
    __device__ float score(const float (&query)[EACH], const float *tile, unsigned count) const {
        float own = -INFINITY;
#pragma unroll 4
        for (unsigned k = 0; k < count; k++) {
            float dot = 0;
            each_column(width, [&](unsigned n, unsigned i) {
                dot = fmaf(query[n], tile[k * width + i], dot);
            });
            dot = lane_sum(dot);
            own = k == lane ? dot * p.window.scale : own;
        }
        return own;
    }
};

__global__ void __launch_bounds__(THREADS, 2) walk_kernel(const __grid_constant__ problem p) {
    extern __shared__ float tile[]; // [TILE, width]
    await_earlier();
    attender own = {p};
    unsigned width = own.width, keys = unsigned(own.keys.count);
    float query[EACH] = {}, sums[EACH] = {};
    running_softmax softmax = {p.window.sinks[own.head], 1};
    own.load_query(query);
    for (unsigned first = 0; first < keys; first += TILE) {
        unsigned count = min(TILE, keys - first);
        __syncthreads();
        own.unpack(tile, first, count);
        float2 weights = softmax.take(own.score(query, tile, count));
        each_column(width, [&](unsigned n, unsigned) { sums[n] *= weights.y; });
        for (unsigned k = 0; k < count; k++) {
            float share = __shfl_sync(ALL_LANES, weights.x, k);
            each_column(width, [&](unsigned n, unsigned i) {
                sums[n] = fmaf(share, tile[k * width + i], sums[n]);
            });
        }
    }
    if (!own.repeats())
        each_column(width, [&](unsigned n, unsigned i) {
            at(p.out, blockIdx.x, own.head)[i] = sums[n] / softmax.total;
        });
}

// blockIdx.z is the tile.
__global__ void __launch_bounds__(THREADS, 2) score_kernel(const __grid_constant__ problem p) {
    extern __shared__ float tile[];
    await_earlier();
    attender own = {p};
    unsigned first = blockIdx.z * TILE;
    if (first >= own.keys.count)
        return;
    unsigned count = min(TILE, unsigned(own.keys.count) - first);
    float query[EACH] = {};
    own.load_query(query);
    own.unpack(tile, first, count);
    float score = own.score(query, tile, count);
    if (!own.repeats())
        own.scores()[first + own.lane] = score;
}

// blockIdx.z is a stretch of WARP columns. Each warp unpacks those of one tile at a time.
__global__ void __launch_bounds__(THREADS, 2) sum_kernel(const __grid_constant__ problem p) {
    __shared__ moe_packed_row rows[WARPS][TILE];
    __shared__ float values[WARPS][TILE][WARP], scores[WARPS][WARPS][TILE];
    await_earlier();
    attender own = {p};
    unsigned width = own.width, keys = unsigned(own.keys.count), warp = own.warp, lane = own.lane;
    unsigned column = min(blockIdx.z * WARP + lane, width - 1);
    running_softmax softmax = {p.window.sinks[own.head], 1};
    float sum = 0;
    for (unsigned first = 0; first < keys; first += WARPS * TILE) {
        unsigned tiles = min(ceil_div(keys - first, TILE), WARPS);
        __syncthreads();
        rows[warp][lane] = own.key(first + threadIdx.x);
#pragma unroll
        for (unsigned t = 0; t < WARPS; t++)
            scores[warp][t][lane] = own.scores()[first + min(t, tiles - 1) * TILE + lane];
        __syncwarp();
#pragma unroll 1
        for (unsigned k = 0; k < TILE && warp < tiles; k += TOGETHER) {
            packed_number numbers[TOGETHER];
#pragma unroll
            for (unsigned n = 0; n < TOGETHER; n++)
                numbers[n] = packed_number::load(rows[warp][k + n], width, column);
#pragma unroll
            for (unsigned n = 0; n < TOGETHER; n++)
                values[warp][k + n][lane] =
                    numbers[n].value(rows[warp][k + n].packing, width, column);
        }
        __syncthreads();
        for (unsigned t = 0; t < tiles; t++) {
            unsigned count = min(TILE, keys - first - t * TILE);
            float2 weights = softmax.take(scores[warp][t][lane]);
            sum *= weights.y;
#pragma unroll 8
            for (unsigned k = 0; k < count; k++)
                sum = fmaf(__shfl_sync(ALL_LANES, weights.x, k), values[t][k][lane], sum);
        }
    }
    if (!own.repeats() && column == blockIdx.z * WARP + lane)
        at(p.out, blockIdx.x, own.head)[column] = sum / softmax.total;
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
    load_kernels(g, walk_kernel, score_kernel, sum_kernel, slide_kernel);
}

// Only a short cut needs it: a row that finds too little walks.
size_t window_attention_scratch(const moe_limits &limits) {
    constexpr size_t USUAL_KEYS = 1024;
    return moe_min(limits.rows * limits.packed_heads * USUAL_KEYS * sizeof(float), MOE_MIB);
}

void window_attention(moe_backend *backend, moe_view out, moe_view q, const moe_window *window) {
    gpu &g = enter(backend);
    if (!fits(g, q.width, MOST_WIDTH, "the width of an attention head"))
        return;
    size_t most_keys = window->window + (window->whole_span ? g.longest_span : 0) +
                       (window->listed.indexes ? window->listed.most : 0);
    problem p = {g.step,
                 out,
                 q,
                 *window,
                 reinterpret_cast<float *>(g.scratch),
                 moe_ceil_div(most_keys, TILE)};
    unsigned rows = unsigned(q.rows), groups = blocks_for(q.heads, WARPS);
    auto tile_bytes = unsigned(TILE * q.width * sizeof(float));
    if (rows <= FEW_ROWS && p.tiles <= UINT16_MAX &&
        rows * q.heads * p.tiles * TILE * sizeof(float) <= g.scratch_bytes) {
        launch(g, score_kernel, {{rows, groups, unsigned(p.tiles)}, THREADS, tile_bytes}, p);
        launch(g, sum_kernel, {{rows, groups, blocks_for(q.width, WARP)}}, p);
    } else {
        launch(g, walk_kernel, {{rows, groups}, THREADS, tile_bytes}, p);
    }
    launch(g, slide_kernel, {{unsigned(window->window - 1), unsigned(g.step.count)}}, g.step,
           *window, moe_packed_bytes(window->packing, q.width));
}

} // namespace moe
