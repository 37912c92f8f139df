#include "nn/rollback_log.h"

#include <stdlib.h>

#include "base/buffer.h"

enum { MOST_INPUTS = 5, ALIGNMENT = 256 / sizeof(float) };

typedef struct moe_rollback_log_entry entry;

struct moe_rollback_log_entry {
    void (*replay)(moe_step *step, const entry *op, const moe_view *in);
    struct {
        size_t offset, heads, width; // no width: the view has no data
    } inputs[MOST_INPUTS];
    const float *weights;
    size_t kernel_size, dilation, state_offset;
    moe_delta delta;
    moe_window window;
};

void moe_rollback_log_free(moe_rollback_log *rollback_log) {
    free(rollback_log->entries);
}

static moe_view kept_input(const entry *op, size_t input, float *memory, size_t rows) {
    size_t heads = op->inputs[input].heads, width = op->inputs[input].width;
    if (!width)
        return (moe_view){0};
    return moe_view_heads(moe_view_of(memory + op->inputs[input].offset, rows, heads * width),
                          heads);
}

static void list(moe_rollback_log *rollback_log, entry op, const moe_view *in, size_t count) {
    for (size_t i = 0; i < count; i++) {
        op.inputs[i].offset = rollback_log->floats;
        op.inputs[i].heads = in[i].heads;
        op.inputs[i].width = in[i].width;
        rollback_log->floats +=
            moe_round_up(rollback_log->rows * in[i].heads * in[i].width, ALIGNMENT);
    }
    if (moe_reserve(&rollback_log->entries, &rollback_log->capacity, rollback_log->count + 1,
                    sizeof op))
        rollback_log->entries[rollback_log->count++] = op;
    else
        rollback_log->out_of_memory = true;
}

static void note(moe_step *step, entry op, const moe_view *in, size_t count) {
    moe_rollback_log *rollback_log = step->rollback_log;
    if (!rollback_log)
        return;
    if (!step->backend) {
        list(rollback_log, op, in, count);
        return;
    }
    const entry *listed = &rollback_log->entries[rollback_log->next_entry++];
    for (size_t index = 0; index < rollback_log->part_count; index++) {
        const moe_rollback_log_part *part = &rollback_log->parts[index];
        for (size_t i = 0; i < count; i++)
            if (in[i].width)
                MOE_OP(step, copy, kept_input(listed, i, part->memory, part->rows),
                       moe_view_rows(in[i], part->first_row, part->rows));
    }
}

void moe_rollback_log_replay(const moe_rollback_log *rollback_log, moe_step *step, float *memory) {
    for (size_t index = 0; index < rollback_log->count; index++) {
        const entry *op = &rollback_log->entries[index];
        moe_view in[MOST_INPUTS];
        for (size_t i = 0; i < MOST_INPUTS; i++)
            in[i] = kept_input(op, i, memory, step->rows);
        size_t found = step->scratch_used;
        op->replay(step, op, in);
        step->scratch_used = found;
    }
}

static void replay_convolve(moe_step *step, const entry *op, const moe_view *in) {
    MOE_OP(step, convolve, moe_step_scratch(step, in->width), *in, op->weights, op->kernel_size,
           op->dilation, op->state_offset);
}

void moe_step_convolve(moe_step *step, moe_view out, moe_view in, const float *weights,
                       size_t kernel_size, size_t dilation, size_t state_offset) {
    entry op = {.replay = replay_convolve,
                .weights = weights,
                .kernel_size = kernel_size,
                .dilation = dilation,
                .state_offset = state_offset};
    note(step, op, &in, 1);
    MOE_OP(step, convolve, out, in, weights, kernel_size, dilation, state_offset);
}

static void replay_delta_rule(moe_step *step, const entry *op, const moe_view *in) {
    moe_delta delta = op->delta;
    delta.q = in[0];
    delta.k = in[1];
    delta.v = in[2];
    delta.a = in[3];
    delta.b = in[4];
    moe_view out = moe_step_scratch(step, delta.v.row_stride);
    out.heads = delta.v.heads;
    out.width = out.head_stride = delta.v.width;
    MOE_OP(step, delta_rule, out, &delta);
}

void moe_step_delta_rule(moe_step *step, moe_view out, const moe_delta *delta) {
    moe_view in[] = {delta->q, delta->k, delta->v, delta->a, delta->b};
    note(step, (entry){.replay = replay_delta_rule, .delta = *delta}, in, MOE_COUNT(in));
    MOE_OP(step, delta_rule, out, delta);
}

static void replay_pool_rows(moe_step *step, const entry *op, const moe_view *in) {
    MOE_OP(step, pool_rows, moe_step_scratch(step, in->width), in[0], in[1], op->kernel_size,
           op->state_offset);
}

void moe_step_pool_rows(moe_step *step, moe_view out, moe_view in, moe_view gates, size_t ratio,
                        size_t state_offset) {
    note(step,
         (entry){.replay = replay_pool_rows, .kernel_size = ratio, .state_offset = state_offset},
         (moe_view[]){in, gates}, 2);
    MOE_OP(step, pool_rows, out, in, gates, ratio, state_offset);
}

// Only the window's sliding matters, so the keys stand in for one head of queries.
static void replay_window(moe_step *step, const entry *op, const moe_view *in) {
    moe_window window = op->window;
    window.fresh = moe_step_quantize_kv(step, *in, window.kv_quant);
    window.listed = (moe_index_lists){0};
    MOE_OP(step, window_attention, moe_step_scratch(step, in->width), *in, &window);
}

void moe_step_window_attention(moe_step *step, moe_view queries, moe_view keys,
                               const moe_window *window) {
    note(step, (entry){.replay = replay_window, .window = *window}, &keys, 1);
    MOE_OP(step, window_attention, queries, queries, window);
}
