// The indexer: scores the rows of a compressed KV cache, and lists the best.
#include "backends/cuda/mma.cuh"
#include "backends/cuda/ops.cuh"
#include "backends/cuda/quantized_kv.cuh"

namespace moe {
namespace {

// A block multiplies TILE candidates by TILE queries, which are the heads of one row or of several,
// CHUNK columns at a time. A thread has EACH by EACH of the dots.
constexpr unsigned TILE = 64, CHUNK = 64, EACH = 4, LINES = TILE / EACH;
static_assert(LINES * LINES == THREADS);
constexpr unsigned DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, TOGETHER = 8; // loads in flight
static_assert(DIGITS == THREADS, "a thread clears and sums the count of one digit");

// As many rows of the step are searched together as the workspace has keys for.
struct selection {
    span_table table;
    moe_index_search search;
    moe_index_lists best;
    size_t first_row, end_row, most; // the most candidates of any row
    unsigned tile_rows;
    uint32_t *keys; // [rows, 2, most]: of candidates, then of blocks
};

using chunk = float[TILE][CHUNK + 4];

// Columns from `first` on of `count` rows, with zeros past their end. Floats are only started on.
__device__ void unpack(chunk &to, const uint8_t *const *rows, unsigned count,
                       const moe_compressed_kv &form, unsigned first) {
    constexpr unsigned APART = THREADS / CHUNK, LOADS = TILE / APART;
    unsigned width = form.width, place = threadIdx.x % CHUNK, row = threadIdx.x / CHUNK;
    unsigned column = min(first + place, width - 1);
    if (form.kv_quant == MOE_KV_F32) {
#pragma unroll 2
        for (; row < TILE; row += APART)
            copy_few_async<4>(&to[row][place], rows[min(row, count - 1)] + column * sizeof(float),
                              row < count && first + place < width);
        return;
    }
    packed_number numbers[LOADS] = {};
#pragma unroll
    for (unsigned n = 0; n < LOADS; n++)
        if (row + n * APART < count)
            numbers[n] = packed_number::load({rows[row + n * APART], form.kv_quant}, width, column);
#pragma unroll
    for (unsigned n = 0; n < LOADS; n++)
        to[row + n * APART][place] =
            first + place < width ? numbers[n].value(form.kv_quant, width, column) : 0;
}

// Each dot takes its columns in order, as on the CPU.
__device__ void multiply(float (&dots)[EACH][EACH], const chunk &queries, const chunk &keys) {
#pragma unroll 2
    for (unsigned i = 0; i < CHUNK; i += 4) {
        float4 k[EACH];
#pragma unroll
        for (unsigned n = 0; n < EACH; n++)
            k[n] = *reinterpret_cast<const float4 *>(&keys[n * LINES + threadIdx.x % LINES][i]);
#pragma unroll
        for (unsigned m = 0; m < EACH; m++) {
            auto q = *reinterpret_cast<const float4 *>(&queries[threadIdx.x / LINES * EACH + m][i]);
#pragma unroll
            for (unsigned n = 0; n < EACH; n++)
                dots[m][n] =
                    fmaf(q.w, k[n].w,
                         fmaf(q.z, k[n].z, fmaf(q.y, k[n].y, fmaf(q.x, k[n].x, dots[m][n]))));
        }
    }
}

// Adds the heads among queries [first, first + count) of the tile to their rows' scores. Between
// such calls a score waits in the place of its key.
__device__ void add_heads(const selection &op, const chunk &dots, unsigned first_row,
                          unsigned first, unsigned count, unsigned candidates) {
    unsigned heads = op.search.heads, own = threadIdx.x % TILE, number = blockIdx.y * TILE + own;
    unsigned row_heads = min(heads, count);
    for (unsigned index = threadIdx.x / TILE; index * row_heads < count && number < candidates;
         index += THREADS / TILE) {
        uint32_t &key = op.keys[(first_row + index - op.first_row) * 2 * op.most + number];
        const float *weights = at(op.search.weights, first_row + index) + first;
        float score = first ? __uint_as_float(key) : 0;
        for (unsigned head = 0; head < row_heads; head++) {
            float dot = dots[index * row_heads + head][own];
            score = fmaf(op.search.weights.data ? weights[head] : 1, dot < 0 ? 0 : dot, score);
        }
        key = first + row_heads == heads ? moe_rank_key(score) : __float_as_uint(score);
    }
}

// blockIdx.x is a tile of rows of span blockIdx.z, and blockIdx.y one of the last row's candidates.
// Those of the other rows are the first of them.
__global__ void __launch_bounds__(THREADS, 2) score_kernel(const __grid_constant__ selection op) {
    __shared__ alignas(16) chunk queries, keys;
    __shared__ const uint8_t *query_rows[TILE], *key_rows[TILE];
    await_earlier();
    const moe_index_search &search = op.search;
    const moe_span &span = op.table.spans[blockIdx.z];
    unsigned first_row = max(span.first_row, op.first_row) + blockIdx.x * op.tile_rows;
    unsigned end_row =
        min(unsigned(min(span.first_row + span.rows, op.end_row)), first_row + op.tile_rows);
    if (first_row >= end_row)
        return;
    moe_candidates candidates =
        moe_candidates_of(&search, end_row - 1, position_of(span, end_row - 1));
    bool all_listed = candidates.count <= op.best.most && !search.best_blocks.indexes;
    if (blockIdx.y * TILE >= candidates.count || all_listed)
        return;
    unsigned key_count = min(unsigned(candidates.count) - blockIdx.y * TILE, TILE);
    if (threadIdx.x < key_count)
        key_rows[threadIdx.x] = moe_compressed_kv_row(
            &span, search.keys, moe_candidate_row(candidates, blockIdx.y * TILE + threadIdx.x));
    size_t row_bytes = moe_kv_quant_bytes(search.keys.kv_quant, search.keys.width);
    for (unsigned first = 0, all = (end_row - first_row) * search.heads; first < all;
         first += TILE) {
        unsigned count = min(all - first, TILE);
        if (threadIdx.x < count)
            query_rows[threadIdx.x] = static_cast<const uint8_t *>(search.queries) +
                                      (first_row * search.heads + first + threadIdx.x) * row_bytes;
        float dots[EACH][EACH] = {};
#pragma unroll 1
        for (unsigned column = 0; column < search.keys.width; column += CHUNK) {
            __syncthreads();
            unpack(keys, key_rows, key_count, search.keys, column);
            unpack(queries, query_rows, count, search.keys, column);
            await_copies();
            if (threadIdx.x / LINES * EACH < count)
                multiply(dots, queries, keys);
        }
        __syncthreads();
#pragma unroll
        for (unsigned i = 0; i < EACH * EACH; i++)
            queries[threadIdx.x / LINES * EACH + i / EACH][i % EACH * LINES + threadIdx.x % LINES] =
                dots[i / EACH][i % EACH];
        __syncthreads();
        add_heads(op, queries, first_row, first, count, unsigned(candidates.count));
    }
}

// The sum of `value` over the threads before this one; `total` receives that over all.
__device__ unsigned sum_before(unsigned value, unsigned &total) {
    __shared__ unsigned warp_sums[THREADS / WARP];
    unsigned sum = value;
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        unsigned earlier = __shfl_up_sync(ALL_LANES, sum, distance);
        sum += threadIdx.x % WARP >= distance ? earlier : 0;
    }
    __syncthreads();
    if (threadIdx.x % WARP == WARP - 1)
        warp_sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    total = 0;
    for (unsigned warp = 0; warp < THREADS / WARP; warp++) {
        sum += warp < threadIdx.x / WARP ? warp_sums[warp] : 0;
        total += warp_sums[warp];
    }
    return sum - value;
}

// Finds the lowest key that is kept, a digit at a time, and leaves in `wanted` how many of that
// very key are.
__device__ uint32_t lowest_kept(const uint32_t *keys, unsigned count, unsigned &wanted) {
    __shared__ unsigned counts[DIGITS], chosen, still_wanted;
    uint32_t found = 0, known = 0;
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        unsigned digit = DIGITS - 1 - threadIdx.x, total;
        counts[digit] = 0;
        __syncthreads();
        for (unsigned first = threadIdx.x; first < count; first += TOGETHER * THREADS) {
            uint32_t own[TOGETHER];
#pragma unroll
            for (unsigned n = 0; n < TOGETHER; n++)
                own[n] = keys[min(first + n * THREADS, count - 1)];
#pragma unroll
            for (unsigned n = 0; n < TOGETHER; n++)
                if (first + n * THREADS < count && (own[n] & known) == found)
                    atomicAdd(&counts[own[n] >> shift & (DIGITS - 1)], 1);
        }
        __syncthreads();
        unsigned higher = sum_before(counts[digit], total);
        if (higher < wanted && wanted <= higher + counts[digit]) {
            chosen = digit;
            still_wanted = wanted - higher;
        }
        __syncthreads();
        wanted = still_wanted;
        found |= chosen << shift;
        known |= (DIGITS - 1) << shift;
    }
    return found;
}

__device__ void list_best(moe_index_lists lists, size_t row, const uint32_t *keys,
                          moe_candidates candidates) {
    uint32_t *list = lists.indexes + row * lists.most;
    unsigned count = candidates.count, ties = lists.most;
    if (count <= lists.most || !lists.most) {
        for (unsigned i = threadIdx.x; i < lists.most; i += THREADS)
            list[i] = i < count ? moe_candidate_row(candidates, i) : MOE_NO_INDEX;
        return;
    }
    uint32_t lowest = lowest_kept(keys, count, ties);
    // Each thread lists from a stretch of its own. An odd length spreads them over the cache's
    // banks.
    unsigned each = ceil_div(count, THREADS) | 1, first = threadIdx.x * each;
    unsigned end = min(first + each, count), tied = 0, higher = 0, total;
#pragma unroll 4
    for (unsigned i = first; i < end; i++) {
        tied += keys[i] == lowest;
        higher += keys[i] > lowest;
    }
    unsigned tied_before = min(sum_before(tied, total), ties);
    unsigned place = sum_before(higher, total) + tied_before;
    for (unsigned i = first; i < end; i++)
        if (keys[i] > lowest || (keys[i] == lowest && tied_before++ < ties))
            list[place++] = moe_candidate_row(candidates, i);
}

__global__ void __launch_bounds__(THREADS) list_kernel(const __grid_constant__ selection op) {
    await_earlier();
    unsigned row = op.first_row + blockIdx.x, size = op.search.block;
    uint32_t *keys = op.keys + blockIdx.x * 2 * op.most, *block_keys = keys + op.most;
    moe_candidates candidates =
        moe_candidates_of(&op.search, row, position_of(span_of(op.table, row), row));
    list_best(op.best, row, keys, candidates);
    if (!op.search.best_blocks.indexes)
        return;
    moe_candidates blocks = {nullptr, 1, ceil_div(candidates.count, size)};
    for (unsigned block = threadIdx.x; block < blocks.count; block += THREADS)
        block_keys[block] = moe_block_key(keys, candidates.count, size, block);
    __syncthreads();
    list_best(op.search.best_blocks, row, block_keys, blocks);
}

} // namespace

void load_selection(gpu &g) {
    load_kernels(g, score_kernel, list_kernel);
}

void select_rows(moe_backend *backend, moe_index_lists best, const moe_index_search *search) {
    gpu &g = enter(backend);
    // Rows that look within lists of their own share no candidates.
    size_t tile_rows = search->within.indexes ? 1 : moe_max(TILE / search->heads, 1);
    selection op = {g.step,
                    *search,
                    best,
                    0,
                    0,
                    moe_max(1, g.positions / search->keys.ratio),
                    unsigned(tile_rows),
                    reinterpret_cast<uint32_t *>(g.scratch)};
    size_t row_bytes = 2 * op.most * sizeof *op.keys;
    if (!fits(g, row_bytes, g.scratch_bytes, "bytes of workspace for the indexer") ||
        !fits(g, op.most, UINT16_MAX * TILE, "rows for the indexer to search"))
        return;
    for (; op.first_row < search->rows; op.first_row = op.end_row) {
        size_t rows = moe_min(g.scratch_bytes / row_bytes, search->rows - op.first_row);
        op.end_row = op.first_row + rows;
        dim3 grid = {blocks_for(moe_min(rows, g.longest_span), tile_rows),
                     blocks_for(op.most, TILE), unsigned(g.step.count)};
        launch(g, score_kernel, {grid}, op);
        launch(g, list_kernel, {unsigned(rows)}, op);
    }
}

} // namespace moe
