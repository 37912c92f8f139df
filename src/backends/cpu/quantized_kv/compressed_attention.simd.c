// Attention over a window and a list of rows. A row's keys are numbered from the oldest of its
// window to the end of its list, and taken in blocks from the first: so the order of every sum
// follows from the position and the list alone.
#include "ops/compressed_attention.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/quantized_kv/rows.h"
#include "backends/cpu/simd/softmax.h"
#include "ops/view.h"

// With fewer heads than this, a task would spend most of its time on unpacking.
enum { FEWEST_HEADS = 6 };

typedef struct {
    const moe_cpu *cpu;
    moe_view out, q;
    const moe_compressed_attention *window;
    size_t thread_bytes, task_heads;
} attention;

// Turns the scores into weights, and brings what was summed before to the same footing.
static void weigh(const moe_quantized_block *block, size_t count, float scale) {
    for (size_t head = 0; head < block->heads; head++) {
        float *scores = block->scores + head * MOE_PANEL;
        for (size_t i = 0; i < count; i++)
            scores[i] *= scale;
        for (size_t i = count; i < MOE_PANEL; i++)
            scores[i] = -INFINITY;
        float largest = moe_vec_largest(scores, MOE_PANEL, block->largest[head]);
        float fading = moe_exp(block->largest[head] - largest);
        block->largest[head] = largest;
        block->weight[head] =
            fmaf(block->weight[head], fading, moe_vec_exp_sum(scores, MOE_PANEL, largest));
        for (size_t first = 0; fading != 1 && first < block->width; first += MOE_PANEL)
            for (size_t i = 0; i < MOE_PANEL; i++)
                block->sums[first * block->heads + head * MOE_PANEL + i] *= fading;
    }
}

static void add_values(const moe_quantized_block *block, size_t count) {
    for (size_t first = 0; first < block->width; first += MOE_PANEL) {
        moe_cached_part values = moe_block_part(block, count, first);
        moe_panel_product product = {block->sums + first * block->heads,
                                     MOE_PANEL,
                                     false,
                                     block->scores,
                                     block->panel,
                                     block->heads,
                                     count};
        MOE_ISA_NAME(moe_panel_of_values)(block->panel, &values);
        MOE_ISA_NAME(moe_panel_multiply)(&product, (moe_lookahead){0});
    }
}

static void attend(const attention *op, const moe_quantized_block *block, size_t row) {
    const moe_span *span = moe_cpu_span_of(op->cpu, row);
    moe_attended keys = moe_attended_by(span, op->window, block->width, row);
    for (size_t first = 0; first < keys.count; first += MOE_PANEL) {
        size_t count = moe_min(MOE_PANEL, keys.count - first);
        for (size_t i = 0; i < count; i++) {
            moe_quantized_row key = moe_attended_row(span, op->window, keys, first + i);
            float *to = block->rows + i * block->width;
            MOE_ISA_NAME(moe_unpack_row)(to, key.bytes, key.kv_quant, block->width);
        }
        MOE_ISA_NAME(moe_block_score)(block, count);
        weigh(block, count, op->window->scale);
        add_values(block, count);
    }
}

static void attention_task(void *context, size_t index, size_t thread) {
    const attention *op = context;
    size_t tasks_each = moe_ceil_div(op->q.heads, op->task_heads), width = op->q.width;
    size_t row = index / tasks_each, first_head = index % tasks_each * op->task_heads;
    moe_quantized_block block =
        moe_quantized_block_at((char *)op->cpu->workspace + thread * op->thread_bytes,
                               moe_min(op->task_heads, op->q.heads - first_head), width);
    memset(block.sums, 0, block.heads * moe_round_up(width, MOE_PANEL) * sizeof(float));
    for (size_t head = 0; head < block.heads; head++) {
        MOE_ISA_NAME(moe_block_set_query)(&block, head, moe_view_at(op->q, row, first_head + head));
        block.largest[head] = op->window->sinks[first_head + head];
        block.weight[head] = 1;
    }
    attend(op, &block, row);
    for (size_t head = 0; head < block.heads; head++) {
        float *out = moe_view_at(op->out, row, first_head + head);
        for (size_t first = 0; first < width; first += MOE_PANEL) {
            const float *sums = block.sums + first * block.heads + head * MOE_PANEL;
            for (size_t i = 0; i < moe_min(MOE_PANEL, width - first); i++)
                out[first + i] = sums[i] / block.weight[head];
        }
    }
}

static void slide(const moe_span *span, const moe_compressed_attention *window, size_t row_bytes) {
    for (size_t at = 0; at < window->window - 1; at++) {
        uint8_t *to = (uint8_t *)span->next_recurrent + window->state_offset + at * row_bytes;
        if (moe_recent_exists(span, window, span->rows + at))
            memcpy(to, moe_recent_row(span, window, row_bytes, span->rows + at), row_bytes);
        else
            memset(to, 0, row_bytes);
    }
}

void MOE_CPU_OP(compressed_attention)(moe_backend *backend, moe_view out, moe_view q,
                                      const moe_compressed_attention *window) {
    moe_cpu *cpu = moe_cpu_of(backend);
    size_t threads = moe_pool_threads(cpu->pool);
    size_t task_heads = moe_max(FEWEST_HEADS, moe_ceil_div(q.heads, moe_ceil_div(threads, q.rows)));
    attention op = {cpu, out, q, window, moe_quantized_thread_bytes(q.heads, q.width), task_heads};
    if (!moe_cpu_workspace_holds(cpu, threads * op.thread_bytes, "compressed_attention"))
        return;
    moe_pool_run(cpu->pool, q.rows * moe_ceil_div(q.heads, task_heads), attention_task, &op);
    for (const moe_span *span = cpu->spans; span < cpu->spans + cpu->span_count; span++)
        slide(span, window, moe_kv_quant_bytes(window->kv_quant, q.width));
}
