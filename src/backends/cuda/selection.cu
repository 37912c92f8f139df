// The indexer: scores the rows of a compressed KV cache, and lists the best.
#include "backends/cuda/ops.cuh"
#include "backends/cuda/quantized_kv.cuh"

namespace moe {
namespace {

constexpr unsigned HEADS = 16; // that meet a key together
constexpr unsigned DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS;
static_assert(DIGITS == THREADS, "a thread clears and sums the count of one digit");

// As many rows of the step are searched together as the workspace has keys for.
struct selection {
    span_table table;
    moe_index_search search;
    moe_index_lists best;
    size_t first_row, most; // the most candidates of any row
    uint32_t *keys;         // [rows, 2, most]: of candidates, then of blocks
};

// A thread scores one candidate of row blockIdx.x.
__global__ void __launch_bounds__(THREADS) score_kernel(const __grid_constant__ selection op) {
    extern __shared__ float4 query_memory[];
    await_earlier();
    auto *queries = reinterpret_cast<float *>(query_memory); // [width, HEADS]
    const moe_index_search &search = op.search;
    unsigned row = op.first_row + blockIdx.x, width = search.keys.width, heads = search.heads;
    const moe_span &span = span_of(op.table, row);
    moe_candidates candidates = moe_candidates_of(&search, row, position_of(span, row));
    if (blockIdx.y * THREADS >= candidates.count)
        return;
    // Threads past the end repeat the last candidate.
    unsigned number = min(blockIdx.y * THREADS + threadIdx.x, unsigned(candidates.count - 1));
    const uint8_t *key =
        moe_compressed_kv_row(&span, search.keys, moe_candidate_row(candidates, number));
    moe_kv_quant kv_quant = search.keys.kv_quant;
    size_t row_bytes = moe_kv_quant_bytes(kv_quant, width);
    const uint8_t *quantized =
        static_cast<const uint8_t *>(search.queries) + row * row_bytes * heads;

    float score = 0;
    for (unsigned first = 0; first < heads; first += HEADS) {
        __syncthreads();
        for (unsigned i = threadIdx.x; i < width * HEADS; i += THREADS) {
            unsigned head = first + i % HEADS;
            queries[i] = head < heads
                             ? unpacked(quantized + head * row_bytes, kv_quant, width, i / HEADS)
                             : 0;
        }
        __syncthreads();
        float sums[HEADS] = {};
        for (unsigned i = 0; i < width; i++) {
            float value = unpacked(key, kv_quant, width, i);
#pragma unroll
            for (unsigned h = 0; h < HEADS; h++)
                sums[h] = fmaf(queries[i * HEADS + h], value, sums[h]);
        }
#pragma unroll
        for (unsigned h = 0; h < HEADS; h++)
            if (first + h < heads)
                score = fmaf(search.weights.data ? at(search.weights, row)[first + h] : 1,
                             sums[h] < 0 ? 0 : sums[h], score);
    }
    if (number == blockIdx.y * THREADS + threadIdx.x)
        op.keys[blockIdx.x * 2 * op.most + number] = moe_rank_key(score);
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
        for (unsigned i = threadIdx.x; i < count; i += THREADS)
            if ((keys[i] & known) == found)
                atomicAdd(&counts[keys[i] >> shift & (DIGITS - 1)], 1);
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
    unsigned count = candidates.count, ties = min(unsigned(lists.most), count), listed = 0;
    uint32_t lowest = ties ? lowest_kept(keys, count, ties) : 0;
    for (unsigned i = threadIdx.x; i - threadIdx.x < count; i += THREADS) {
        bool tied = i < count && keys[i] == lowest;
        unsigned all_tied, all_kept, tied_before = sum_before(tied, all_tied);
        bool kept = tied ? tied_before < ties : i < count && keys[i] > lowest;
        unsigned place = listed + sum_before(kept, all_kept);
        if (kept)
            list[place] = moe_candidate_row(candidates, i);
        listed += all_kept;
        ties -= min(ties, all_tied);
    }
    for (unsigned i = listed + threadIdx.x; i < lists.most; i += THREADS)
        list[i] = MOE_NO_INDEX;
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

bool supports_selection(gpu &g, size_t width) {
    return supports(g, width, g.shared_limit / (HEADS * sizeof(float)),
                    "numbers in an indexer's key");
}

void select_rows(moe_backend *backend, moe_index_lists best, const moe_index_search *search) {
    gpu &g = enter(backend);
    selection op = {g.step,
                    *search,
                    best,
                    0,
                    moe_max(1, g.positions / search->keys.ratio),
                    reinterpret_cast<uint32_t *>(g.scratch)};
    size_t row_bytes = 2 * op.most * sizeof *op.keys,
           shared_bytes = search->keys.width * HEADS * sizeof(float);
    if (!fits(g, row_bytes, g.scratch_bytes, "bytes of workspace for the indexer") ||
        !supports_selection(g, search->keys.width))
        return;
    for (size_t together = g.scratch_bytes / row_bytes; op.first_row < search->rows;
         op.first_row += together) {
        unsigned rows = moe_min(together, search->rows - op.first_row);
        launch(g, score_kernel,
               {{rows, blocks_for(op.most, THREADS)}, THREADS, unsigned(shared_bytes)}, op);
        launch(g, list_kernel, {rows}, op);
    }
}

} // namespace moe
