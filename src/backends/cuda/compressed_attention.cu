// Attention over a window and a list of rows, in float32 in both precisions. A warp takes one
// head or a few, and the warps of a block share each tile of keys once it is unpacked. Tiles count
// from a row's oldest key, so the order of every sum follows from the position and the list alone.
//
// With many rows, a block walks through all the tiles. With few, one kernel scores each tile in a
// block of its own, and another sums 32 columns in each block. The bits are the same.
#include "backends/cuda/ops.cuh"
#include "backends/cuda/quantized_kv.cuh"

namespace moe {
namespace {

constexpr unsigned WARPS = THREADS / WARP, TILE = WARP;
constexpr unsigned TOGETHER = 8, FEW_ROWS = 16; // loads in flight; rows that do not fill a GPU
constexpr unsigned WALKED_HEADS = 4;            // by each warp, where that still fills the GPU
constexpr unsigned MOST_WIDTH = 512, EACH = MOST_WIDTH / WARP;

// Calls work(n, column) for the columns that this lane holds.
template <typename Work> __device__ void each_column(unsigned width, Work work) {
#pragma unroll
    for (unsigned n = 0; n < EACH; n++)
        if (unsigned column = n * WARP + threadIdx.x % WARP; width == MOST_WIDTH || column < width)
            work(n, column);
}

struct problem {
    span_table table;
    moe_view out, q;
    moe_compressed_attention window;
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
    __device__ moe_quantized_row key(unsigned number) const {
        return moe_attended_row(&span, &p.window, keys, min(number, unsigned(keys.count) - 1));
    }
    __device__ float *scores() const {
        return p.scores + (blockIdx.x * p.q.heads + head) * p.tiles * TILE;
    }
    __device__ void load_query(float (&query)[EACH]) const {
        each_column(width,
                    [&](unsigned n, unsigned i) { query[n] = at(p.q, blockIdx.x, head)[i]; });
    }

    // Begins and ends with a barrier.
    __device__ void unpack(float *tile, unsigned first, unsigned count) const {
        __shared__ moe_quantized_row rows[TILE];
        if (warp == 0)
            rows[lane] = key(first + lane);
        __syncthreads();
#pragma unroll 1
        for (unsigned k = warp; k < count; k += WARPS) {
            moe_quantized_row row = rows[k];
#pragma unroll 1
            for (unsigned column = lane; column < width; column += TOGETHER * WARP) {
                packed_number numbers[TOGETHER];
#pragma unroll
                for (unsigned n = 0, i = column; n < TOGETHER; n++, i += WARP)
                    numbers[n] = packed_number::load(row, width, min(i, width - 1));
#pragma unroll
                for (unsigned n = 0, i = column; n < TOGETHER; n++, i += WARP)
                    if (i < width)
                        tile[k * width + i] = numbers[n].value(row.kv_quant, width, i);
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

// Lane i receives lane_sum of value i, with its bits, for a fifth of the shuffles.
__device__ float sum_each(float (&values)[WARP]) {
#pragma unroll
    for (unsigned step = 0; step < 5; step++) {
        unsigned distance = WARP / 2 >> step;
        bool upper = threadIdx.x & distance;
#pragma unroll
        for (unsigned i = 0; i < WARP / 2; i++)
            if (i < distance) {
                float low = values[i], high = values[i + distance];
                values[i] =
                    (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, distance);
            }
    }
    return values[0];
}

// A warp's heads, which share each number that it reads from the tile.
template <unsigned HEADS> struct walker {
    struct alignas(HEADS * sizeof(float)) by_head {
        float of[HEADS];
    };
    float queries[HEADS][EACH] = {}, sums[HEADS][EACH] = {};
    running_softmax softmax[HEADS];

    // What lies beyond the last key is multiplied too, and never used.
    __device__ void multiply(by_head *dots, const float *tile, unsigned width,
                             unsigned count) const {
#pragma unroll 1
        for (unsigned first = 0; first < count; first += WARP / HEADS) {
            float parts[WARP] = {};
#pragma unroll
            for (unsigned k = 0; k < WARP / HEADS; k++)
                each_column(width, [&](unsigned n, unsigned i) {
                    float key = tile[(first + k) * width + i];
#pragma unroll
                    for (unsigned h = 0; h < HEADS; h++)
                        parts[k * HEADS + h] = fmaf(queries[h][n], key, parts[k * HEADS + h]);
                });
            reinterpret_cast<float *>(dots + first)[threadIdx.x % WARP] = sum_each(parts);
        }
        __syncwarp();
    }

    // Turns the dots into weights.
    __device__ void weigh(by_head *dots, float scale, unsigned count) {
        unsigned lane = threadIdx.x % WARP;
        by_head own = dots[lane];
#pragma unroll
        for (unsigned h = 0; h < HEADS; h++) {
            float2 weights = softmax[h].take(lane < count ? own.of[h] * scale : -INFINITY);
            own.of[h] = weights.x;
#pragma unroll
            for (float &sum : sums[h])
                sum *= weights.y;
        }
        dots[lane] = own;
        __syncwarp();
    }

    __device__ void add(const by_head *weights, const float *tile, unsigned width, unsigned count) {
#pragma unroll 2
        for (unsigned k = 0; k < count; k++) {
            by_head shares = weights[k];
            each_column(width, [&](unsigned n, unsigned i) {
                float value = tile[k * width + i];
#pragma unroll
                for (unsigned h = 0; h < HEADS; h++)
                    sums[h][n] = fmaf(shares.of[h], value, sums[h][n]);
            });
        }
    }
};

// With FULL, the width is MOST_WIDTH, and no column needs a test.
template <unsigned HEADS, bool FULL>
__global__ void __launch_bounds__(THREADS, 1) walk_kernel(const __grid_constant__ problem p) {
    extern __shared__ float tile[]; // [TILE, width]
    __shared__ typename walker<HEADS>::by_head shares[WARPS][TILE];
    await_earlier();
    attender own = {p};
    unsigned width = FULL ? MOST_WIDTH : own.width, keys = unsigned(own.keys.count);
    unsigned first_head = (blockIdx.y * WARPS + own.warp) * HEADS;
    walker<HEADS> heads;
#pragma unroll
    for (unsigned h = 0; h < HEADS; h++) {
        own.head = min(first_head + h, unsigned(p.q.heads - 1));
        own.load_query(heads.queries[h]);
        heads.softmax[h] = {p.window.sinks[own.head], 1};
    }
    for (unsigned first = 0; first < keys; first += TILE) {
        unsigned count = min(TILE, keys - first);
        own.unpack(tile, first, count);
        heads.multiply(shares[own.warp], tile, width, count);
        heads.weigh(shares[own.warp], p.window.scale, count);
        heads.add(shares[own.warp], tile, width, count);
    }
#pragma unroll
    for (unsigned h = 0; h < HEADS; h++)
        if (first_head + h < p.q.heads)
            each_column(width, [&](unsigned n, unsigned i) {
                at(p.out, blockIdx.x, first_head + h)[i] =
                    heads.sums[h][n] / heads.softmax[h].total;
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
    __shared__ moe_quantized_row rows[WARPS][TILE];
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
                    numbers[n].value(rows[warp][k + n].kv_quant, width, column);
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
    slide_kernel(span_table table, const __grid_constant__ moe_compressed_attention window,
                 size_t row_bytes) {
    await_earlier();
    const moe_span &span = table.spans[blockIdx.y];
    size_t entry = span.rows + blockIdx.x;
    uint8_t *to =
        static_cast<uint8_t *>(span.next_recurrent) + window.state_offset + blockIdx.x * row_bytes;
    bool held = moe_recent_exists(&span, &window, entry);
    for (unsigned i = threadIdx.x; i < row_bytes; i += THREADS)
        to[i] = held ? moe_recent_row(&span, &window, row_bytes, entry)[i] : 0;
}

} // namespace

void load_compressed_attention(gpu &g) {
    load_kernels(g, walk_kernel<1, false>, walk_kernel<WALKED_HEADS, true>, score_kernel,
                 sum_kernel, slide_kernel);
}

// Only a short cut needs it: a row that finds too little walks.
size_t compressed_attention_scratch(const moe_limits &limits) {
    constexpr size_t USUAL_KEYS = 1024;
    return moe_min(limits.rows * limits.quantized_heads * USUAL_KEYS * sizeof(float), MOE_MIB);
}

bool supports_compressed_attention(gpu &g, size_t width) {
    return supports(g, width, MOST_WIDTH, "numbers in an attention head");
}

void compressed_attention(moe_backend *backend, moe_view out, moe_view q,
                          const moe_compressed_attention *window) {
    gpu &g = enter(backend);
    if (!supports_compressed_attention(g, q.width))
        return;
    size_t most_keys = window->window + (window->whole_span ? g.longest_span : 0) +
                       (window->listed.indexes ? window->listed.most : 0) +
                       (window->sees_all ? g.positions / window->compressed.ratio : 0);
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
    } else if (q.width == MOST_WIDTH &&
               rows * q.heads >= g.multiprocessors * WARPS * WALKED_HEADS) {
        launch(g, walk_kernel<WALKED_HEADS, true>,
               {{rows, ceil_div(groups, WALKED_HEADS)}, THREADS, tile_bytes}, p);
    } else {
        launch(g, walk_kernel<1, false>, {{rows, groups}, THREADS, tile_bytes}, p);
    }
    launch(g, slide_kernel, {{unsigned(window->window - 1), unsigned(g.step.count)}}, g.step,
           *window, moe_kv_quant_bytes(window->kv_quant, q.width));
}

} // namespace moe
