// The indexer: scores the rows of a compressed KV cache, and lists the best.
#include "ops/selection.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/quantized_kv/rows.h"
#include "ops/view.h"

enum { CANDIDATES_PER_TASK = 8 * MOE_PANEL, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

// As many rows of the step are searched together as the workspace has keys for.
typedef struct {
    const moe_cpu *cpu;
    const moe_index_search *search;
    moe_index_lists best;
    size_t thread_bytes;
    size_t first_row, most; // the most candidates of any row
    uint32_t *keys;         // [rows, 2, most]: of candidates, then of blocks
} selection;

static moe_candidates candidates_of(const selection *op, size_t row) {
    return moe_candidates_of(op->search, row,
                             moe_span_position(moe_cpu_span_of(op->cpu, row), row));
}

static void sum_heads(uint32_t *keys, const moe_quantized_block *block, const float *weights,
                      size_t count) {
    float sums[MOE_PANEL];
    for (size_t i = 0; i < count; i += MOE_REG_LANES) {
        moe_reg sum = moe_reg_zero();
        for (size_t head = 0; head < block->heads; head++) {
            moe_reg score = moe_reg_load(block->scores + head * MOE_PANEL + i);
            sum = moe_reg_fma(moe_reg_splat(weights ? weights[head] : 1),
                              moe_reg_max(moe_reg_zero(), score), sum);
        }
        moe_reg_store(sums + i, sum);
    }
    for (size_t i = 0; i < count; i++)
        keys[i] = moe_rank_key(sums[i]);
}

static void score_task(void *context, size_t index, size_t thread) {
    const selection *op = context;
    const moe_index_search *search = op->search;
    moe_compressed_kv compressed = search->keys;
    size_t tasks_each = moe_ceil_div(op->most, CANDIDATES_PER_TASK), place = index / tasks_each;
    size_t row = op->first_row + place, first = index % tasks_each * CANDIDATES_PER_TASK;
    moe_candidates candidates = candidates_of(op, row);
    size_t end = moe_min(first + CANDIDATES_PER_TASK, candidates.count);
    if (first >= end)
        return;

    moe_quantized_block block = moe_quantized_block_at(
        (char *)op->cpu->workspace + thread * op->thread_bytes, search->heads, compressed.width);
    size_t row_bytes = moe_kv_quant_bytes(compressed.kv_quant, compressed.width);
    for (size_t head = 0; head < search->heads; head++) {
        const uint8_t *query =
            (const uint8_t *)search->queries + (row * search->heads + head) * row_bytes;
        MOE_ISA_NAME(moe_unpack_row)(block.rows, query, compressed.kv_quant, compressed.width);
        MOE_ISA_NAME(moe_block_set_query)(&block, head, block.rows);
    }
    const moe_span *span = moe_cpu_span_of(op->cpu, row);
    const float *weights = search->weights.data ? moe_view_at(search->weights, row, 0) : NULL;
    for (; first < end; first += MOE_PANEL) {
        size_t count = moe_min(MOE_PANEL, end - first);
        for (size_t i = 0; i < count; i++) {
            const uint8_t *key =
                moe_compressed_kv_row(span, compressed, moe_candidate_row(candidates, first + i));
            float *to = block.rows + i * compressed.width;
            MOE_ISA_NAME(moe_unpack_row)(to, key, compressed.kv_quant, compressed.width);
        }
        MOE_ISA_NAME(moe_block_score)(&block, count);
        sum_heads(op->keys + place * 2 * op->most + first, &block, weights, count);
    }
}

// Finds the lowest key that is kept, a digit at a time, and leaves in `wanted` how many of that
// very key are.
static uint32_t lowest_kept(const uint32_t *keys, size_t count, size_t *wanted) {
    uint32_t found = 0, known = 0;
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        uint32_t counts[DIGITS] = {0}, digit = DIGITS - 1;
        for (size_t i = 0; i < count; i++)
            if ((keys[i] & known) == found)
                counts[keys[i] >> shift & (DIGITS - 1)]++;
        while (counts[digit] < *wanted)
            *wanted -= counts[digit--];
        found |= digit << shift;
        known |= (uint32_t)(DIGITS - 1) << shift;
    }
    return found;
}

static void list_best(moe_index_lists lists, size_t row, const uint32_t *keys,
                      moe_candidates candidates) {
    uint32_t *list = lists.indexes + row * lists.most;
    size_t ties = moe_min(lists.most, candidates.count), listed = 0;
    uint32_t lowest = lowest_kept(keys, candidates.count, &ties);
    for (size_t i = 0; i < candidates.count; i++) {
        if (keys[i] < lowest || (keys[i] == lowest && !ties))
            continue;
        ties -= keys[i] == lowest;
        list[listed++] = moe_candidate_row(candidates, i);
    }
    while (listed < lists.most)
        list[listed++] = MOE_NO_INDEX;
}

static void list_task(void *context, size_t place, size_t thread) {
    (void)thread;
    const selection *op = context;
    size_t row = op->first_row + place, size = op->search->block;
    uint32_t *keys = op->keys + place * 2 * op->most, *block_keys = keys + op->most;
    moe_candidates candidates = candidates_of(op, row);
    list_best(op->best, row, keys, candidates);
    if (!op->search->best_blocks.indexes)
        return;
    moe_candidates blocks = {.count = moe_ceil_div(candidates.count, size)};
    for (size_t block = 0; block < blocks.count; block++)
        block_keys[block] = moe_block_key(keys, candidates.count, size, block);
    list_best(op->search->best_blocks, row, block_keys, blocks);
}

void MOE_CPU_OP(select_rows)(moe_backend *backend, moe_index_lists best,
                             const moe_index_search *search) {
    moe_cpu *cpu = moe_cpu_of(backend);
    selection op = {cpu, search, best,
                    moe_quantized_thread_bytes(search->heads, search->keys.width), .most = 1};
    for (const moe_span *span = cpu->spans; span < cpu->spans + cpu->span_count; span++)
        op.most = moe_max(op.most, (span->position + span->rows) / search->keys.ratio);
    size_t taken = moe_pool_threads(cpu->pool) * op.thread_bytes,
           row_bytes = 2 * op.most * sizeof *op.keys;
    if (!moe_cpu_workspace_holds(cpu, taken + row_bytes, "select_rows"))
        return;
    op.keys = (uint32_t *)((char *)cpu->workspace + taken);
    size_t together = (cpu->workspace_bytes - taken) / row_bytes;
    for (; op.first_row < search->rows; op.first_row += together) {
        size_t rows = moe_min(together, search->rows - op.first_row);
        moe_pool_run(cpu->pool, rows * moe_ceil_div(op.most, CANDIDATES_PER_TASK), score_task, &op);
        moe_pool_run(cpu->pool, rows, list_task, &op);
    }
}
