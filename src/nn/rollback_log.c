#include "nn/rollback_log.h"

#include <stdlib.h>

#include "base/buffer.h"

enum { MOST_INPUTS = 5, ALIGNMENT = 256 / sizeof(float) };

typedef struct moe_journal_entry entry;

struct moe_journal_entry {
    void (*replay)(moe_step *step, const entry *op, const moe_view *in);
    struct {
        size_t offset, heads, width; // no width: the view has no data
    } inputs[MOST_INPUTS];
    const float *weights;
    size_t taps, dilation, state_offset;
    moe_delta delta;
    moe_window window;
};

void moe_journal_free(moe_journal *journal) {
    free(journal->entries);
}

static moe_view kept_input(const entry *op, size_t input, float *memory, size_t rows) {
    size_t heads = op->inputs[input].heads, width = op->inputs[input].width;
    if (!width)
        return (moe_view){0};
    return moe_view_heads(moe_view_of(memory + op->inputs[input].offset, rows, heads * width),
                          heads);
}

static void list(moe_journal *journal, entry op, const moe_view *in, size_t count) {
    for (size_t i = 0; i < count; i++) {
        op.inputs[i].offset = journal->floats;
        op.inputs[i].heads = in[i].heads;
        op.inputs[i].width = in[i].width;
        journal->floats += moe_round_up(journal->rows * in[i].heads * in[i].width, ALIGNMENT);
    }
    if (moe_reserve(&journal->entries, &journal->capacity, journal->count + 1, sizeof op))
        journal->entries[journal->count++] = op;
    else
        journal->out_of_memory = true;
}

static void note(moe_step *step, entry op, const moe_view *in, size_t count) {
    moe_journal *journal = step->journal;
    if (!journal)
        return;
    if (!step->backend) {
        list(journal, op, in, count);
        return;
    }
    const entry *listed = &journal->entries[journal->next_entry++];
    for (size_t index = 0; index < journal->part_count; index++) {
        const moe_journal_part *part = &journal->parts[index];
        for (size_t i = 0; i < count; i++)
            if (in[i].width)
                MOE_OP(step, copy, kept_input(listed, i, part->memory, part->rows),
                       moe_view_rows(in[i], part->first_row, part->rows));
    }
}

void moe_journal_replay(const moe_journal *journal, moe_step *step, float *memory) {
    for (size_t index = 0; index < journal->count; index++) {
        const entry *op = &journal->entries[index];
        moe_view in[MOST_INPUTS];
        for (size_t i = 0; i < MOST_INPUTS; i++)
            in[i] = kept_input(op, i, memory, step->rows);
        size_t found = step->scratch_used;
        op->replay(step, op, in);
        step->scratch_used = found;
    }
}

static void replay_convolve(moe_step *step, const entry *op, const moe_view *in) {
    MOE_OP(step, convolve, moe_step_scratch(step, in->width), *in, op->weights, op->taps,
           op->dilation, op->state_offset);
}

void moe_step_convolve(moe_step *step, moe_view out, moe_view in, const float *weights, size_t taps,
                       size_t dilation, size_t state_offset) {
    entry op = {.replay = replay_convolve,
                .weights = weights,
                .taps = taps,
                .dilation = dilation,
                .state_offset = state_offset};
    note(step, op, &in, 1);
    MOE_OP(step, convolve, out, in, weights, taps, dilation, state_offset);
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
    MOE_OP(step, pool_rows, moe_step_scratch(step, in->width), in[0], in[1], op->taps,
           op->state_offset);
}

void moe_step_pool_rows(moe_step *step, moe_view out, moe_view in, moe_view gates, size_t ratio,
                        size_t state_offset) {
    note(step, (entry){.replay = replay_pool_rows, .taps = ratio, .state_offset = state_offset},
         (moe_view[]){in, gates}, 2);
    MOE_OP(step, pool_rows, out, in, gates, ratio, state_offset);
}

// Only the window's sliding matters, so the keys stand in for one head of queries.
static void replay_window(moe_step *step, const entry *op, const moe_view *in) {
    moe_window window = op->window;
    window.fresh = moe_step_pack(step, *in, window.packing);
    window.listed = (moe_index_lists){0};
    MOE_OP(step, window_attention, moe_step_scratch(step, in->width), *in, &window);
}

void moe_step_window_attention(moe_step *step, moe_view queries, moe_view keys,
                               const moe_window *window) {
    note(step, (entry){.replay = replay_window, .window = *window}, &keys, 1);
    MOE_OP(step, window_attention, queries, queries, window);
}
