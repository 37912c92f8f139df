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
    union { // the op's other arguments
        moe_kv cache;
        moe_convolution convolution;
        moe_delta delta;
        moe_ssm ssm;
        moe_pooling pooling;
        moe_compressed_attention attention;
    };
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

static moe_view scratch_like(moe_step *step, moe_view view) {
    return moe_view_heads(moe_step_scratch(step, view.heads * view.width), view.heads);
}

// Room for the widest type, since the dry run that measures the scratch has none.
static void *fresh_rows(moe_step *step, moe_view in) {
    size_t bytes = 0;
    for (moe_kv_type type = 0; (size_t)type < MOE_KV_TYPES; type++)
        bytes = moe_max(bytes, moe_kv_fresh_bytes(type, in.width));
    return moe_step_scratch(step, moe_ceil_div(in.heads * bytes, sizeof(float))).data;
}

static void replay_kv_store(moe_step *step, const entry *op, const moe_view *in) {
    moe_kv cache = op->cache;
    cache.fresh = fresh_rows(step, *in);
    MOE_OP(step, kv_store, cache, *in);
}

moe_kv moe_step_kv_store(moe_step *step, moe_layer_kv cache, moe_view in) {
    moe_kv kv = moe_step_kv(step, cache);
    if (cache.window) {
        kv.offset = step->state.recurrent + moe_kv_ring(&cache, step->kv_type).offset;
        kv.window = cache.window;
        kv.fresh = fresh_rows(step, in);
        note(step, (entry){.replay = replay_kv_store, .cache = kv}, &in, 1);
    }
    MOE_OP(step, kv_store, kv, in);
    return kv;
}

// The state is the last inputs, whatever the weights.
static void replay_convolve(moe_step *step, const entry *op, const moe_view *in) {
    moe_convolution convolution = op->convolution;
    convolution.row_weights = (moe_view){0};
    MOE_OP(step, convolve, scratch_like(step, *in), *in, &convolution);
}

void moe_step_convolve(moe_step *step, moe_view out, moe_view in,
                       const moe_convolution *convolution) {
    note(step, (entry){.replay = replay_convolve, .convolution = *convolution}, &in, 1);
    MOE_OP(step, convolve, out, in, convolution);
}

static void replay_delta_rule(moe_step *step, const entry *op, const moe_view *in) {
    moe_delta delta = op->delta;
    delta.q = in[0];
    delta.k = in[1];
    delta.v = in[2];
    delta.a = in[3];
    delta.b = in[4];
    MOE_OP(step, delta_rule, scratch_like(step, delta.v), &delta);
}

void moe_step_delta_rule(moe_step *step, moe_view out, const moe_delta *delta) {
    moe_view in[] = {delta->q, delta->k, delta->v, delta->a, delta->b};
    note(step, (entry){.replay = replay_delta_rule, .delta = *delta}, in, MOE_COUNT(in));
    MOE_OP(step, delta_rule, out, delta);
}

static void replay_ssm_scan(moe_step *step, const entry *op, const moe_view *in) {
    moe_ssm ssm = op->ssm;
    ssm.x = in[0];
    ssm.b = in[1];
    ssm.c = in[2];
    ssm.dt = in[3];
    MOE_OP(step, ssm_scan, scratch_like(step, ssm.x), &ssm);
}

void moe_step_ssm_scan(moe_step *step, moe_view out, const moe_ssm *ssm) {
    moe_view in[] = {ssm->x, ssm->b, ssm->c, ssm->dt};
    note(step, (entry){.replay = replay_ssm_scan, .ssm = *ssm}, in, MOE_COUNT(in));
    MOE_OP(step, ssm_scan, out, ssm);
}

static void replay_pool_rows(moe_step *step, const entry *op, const moe_view *in) {
    moe_pooling pooling = op->pooling;
    pooling.in = in[0];
    pooling.gates = in[1];
    MOE_OP(step, pool_rows, moe_step_scratch(step, in->width / (pooling.overlaps ? 2 : 1)),
           &pooling);
}

void moe_step_pool_rows(moe_step *step, moe_view out, const moe_pooling *pooling) {
    moe_view in[] = {pooling->in, pooling->gates};
    note(step, (entry){.replay = replay_pool_rows, .pooling = *pooling}, in, MOE_COUNT(in));
    MOE_OP(step, pool_rows, out, pooling);
}

// Only the window's sliding matters, so the keys serve as one head of queries.
static void replay_compressed_attention(moe_step *step, const entry *op, const moe_view *in) {
    moe_compressed_attention attention = op->attention;
    attention.fresh = moe_step_quantize_kv(step, *in, attention.kv_quant);
    attention.listed = (moe_index_lists){0};
    attention.sees_all = false;
    MOE_OP(step, compressed_attention, scratch_like(step, *in), *in, &attention);
}

void moe_step_compressed_attention(moe_step *step, moe_view queries, moe_view keys,
                                   const moe_compressed_attention *attention) {
    note(step, (entry){.replay = replay_compressed_attention, .attention = *attention}, &keys, 1);
    MOE_OP(step, compressed_attention, queries, queries, attention);
}
