// The delta rule and the state space scan, token by token. The columns of a head's state never
// meet, so a narrow strip of them goes through a whole batch of tokens while it stays in the
// first-level cache. Each sum over the key's width is one chain of fused multiply-adds, in order.
#include <math.h>

#include "backends/cpu/kernels.h"
#include "base/numbers.h"
#include "ops/view.h"

enum {
    STRIP_REGS = 4,
    STRIP = STRIP_REGS * MOE_REG_LANES,
    BATCH = 64,
    HOT_ROWS = 128,        // a state with longer keys is updated where it lies
    CHANNEL_DECAYS = 4096, // of a batch; also the widest key that may have them
};

typedef enum { DECAY_BY_HEAD, DECAY_BY_CHANNEL, SCAN } recurrence_rule;

typedef struct {
    const moe_cpu *cpu;
    moe_view out;
    const moe_delta *delta;
    const float *skip; // only in the scan
} recurrence;

// One token's inputs to one head. q and k are not normalized: their scales go on the sums.
typedef struct {
    const float *q, *k, *v;
    float *out;
    float q_scale, k_scale, decay, beta, skip;
    // With a decay for each channel, `decay` is 1, and the key that reads the state takes them in.
    const float *decays, *reading_k;
} token;

typedef struct {
    float *data;
    size_t stride;
} strip;

static float softplus(float x) {
    return moe_reg_first(moe_reg_softplus(moe_reg_splat(x)));
}

// `room` holds two keys.
static void decay_channels(token *t, float *room, const moe_delta *delta, size_t row, size_t head) {
    size_t width = delta->k.width;
    const float *a = moe_view_at(delta->a, row, head), *bias = delta->decay_bias + head * width;
    float rate = delta->decay_rate[head], least = delta->decay_floor;
    for (size_t i = 0; i < width; i += MOE_REG_LANES) {
        moe_reg z = moe_reg_load_part(a + i, width - i) + moe_reg_load_part(bias + i, width - i);
        moe_reg decay = moe_reg_exp(least != 0 ? moe_reg_sigmoid(z * -rate) * least
                                               : moe_reg_softplus(z) * rate);
        moe_reg_store_part(room + i, decay, width - i);
        moe_reg_store_part(room + width + i, decay * moe_reg_load_part(t->k + i, width - i),
                           width - i);
    }
    t->decays = room;
    t->reading_k = room + width;
}

MOE_INLINE token token_at(recurrence_rule rule, const recurrence *op, size_t row, size_t head,
                          float *room) {
    const moe_delta *delta = op->delta;
    size_t key_heads = delta->k.heads, width = delta->k.width;
    size_t key_head = delta->tiled_heads ? head % key_heads : head / (delta->v.heads / key_heads);
    token t = {.q = moe_view_at(delta->q, row, key_head),
               .k = moe_view_at(delta->k, row, key_head),
               .v = moe_view_at(delta->v, row, head),
               .out = moe_view_at(op->out, row, head),
               .decay = 1};
    t.reading_k = t.k;
    if (rule == DECAY_BY_CHANNEL) {
        decay_channels(&t, room, delta, row, head);
    } else {
        t.beta = softplus(moe_view_at(delta->a, row, 0)[head] + delta->decay_bias[head]);
        t.decay = moe_exp(delta->decay_rate[head] * t.beta);
    }
    if (rule == SCAN) {
        t.skip = op->skip[head];
        return t;
    }
    t.q_scale = 1 / sqrtf((moe_vec_dot(t.q, t.q, width) + 1e-6F) * (float)width);
    t.k_scale = 1 / sqrtf(moe_vec_dot(t.k, t.k, width) + 1e-6F);
    t.beta = 1 / (1 + moe_exp(-moe_view_at(delta->b, row, 0)[head]));
    return t;
}

// A strip is `regs` registers wide, each holding `lanes` columns.
typedef struct {
    recurrence_rule rule;
    size_t column, rows, regs, lanes;
} strip_shape;

// `recalled` holds S'k for this token, and receives it for the next one, whose key is `next_k`:
// that way a token takes one pass over the state and not two.
MOE_INLINE void step(strip_shape shape, strip to, strip from, const token *now, const float *next_k,
                     moe_reg recalled[STRIP_REGS]) {
    moe_reg change[STRIP_REGS], out[STRIP_REGS];
    const float *q = now->q, *k = now->k, *decays = now->decays, head_decay = now->decay;
    for (size_t j = 0; j < shape.regs; j++) {
        moe_reg v = moe_reg_load_part(now->v + shape.column + j * MOE_REG_LANES, shape.lanes);
        if (shape.rule == SCAN)
            change[j] = v * now->beta;
        else
            change[j] = moe_reg_fma(recalled[j], moe_reg_splat(-head_decay * now->k_scale), v) *
                        (now->beta * now->k_scale);
        recalled[j] = out[j] = moe_reg_zero();
    }
    for (size_t i = 0; i < shape.rows; i++, from.data += from.stride, to.data += to.stride) {
        moe_reg key = moe_reg_splat(k[i]), query = moe_reg_splat(q[i]),
                next = moe_reg_splat(next_k[i]);
        float decay = shape.rule == DECAY_BY_CHANNEL ? decays[i] : head_decay;
        for (size_t j = 0; j < shape.regs; j++) {
            moe_reg state = moe_reg_load_part(from.data + j * MOE_REG_LANES, shape.lanes) * decay;
            state = moe_reg_fma(key, change[j], state);
            moe_reg_store_part(to.data + j * MOE_REG_LANES, state, shape.lanes);
            out[j] = moe_reg_fma(state, query, out[j]);
            if (shape.rule != SCAN)
                recalled[j] = moe_reg_fma(state, next, recalled[j]);
        }
    }
    for (size_t j = 0, at = shape.column; j < shape.regs; j++, at += MOE_REG_LANES) {
        if (shape.rule == SCAN)
            out[j] = moe_reg_fma(moe_reg_load_part(now->v + at, shape.lanes),
                                 moe_reg_splat(now->skip), out[j]);
        else
            out[j] *= now->q_scale;
        moe_reg_store_part(now->out + at, out[j], shape.lanes);
    }
}

MOE_INLINE void advance(strip_shape shape, strip to, strip from, const token *tokens,
                        size_t count) {
    _Alignas(64) float hot[HOT_ROWS * STRIP];
    moe_reg recalled[STRIP_REGS] = {0};
    from.data += shape.column;
    to.data += shape.column;
    for (size_t i = 0; shape.rule != SCAN && i < shape.rows; i++)
        for (size_t j = 0; j < shape.regs; j++)
            recalled[j] = moe_reg_fma(
                moe_reg_load_part(from.data + i * from.stride + j * MOE_REG_LANES, shape.lanes),
                moe_reg_splat(tokens[0].reading_k[i]), recalled[j]);
    for (size_t t = 0; t < count; t++) {
        bool last = t + 1 == count;
        strip next = last || shape.rows > HOT_ROWS ? to : (strip){hot, STRIP};
        step(shape, next, from, &tokens[t], tokens[last ? t : t + 1].reading_k, recalled);
        from = next;
    }
}

MOE_INLINE void advance_head(recurrence_rule rule, const recurrence *op, size_t index,
                             float *room) {
    const moe_delta *delta = op->delta;
    const moe_span *span = &op->cpu->spans[index / delta->v.heads];
    size_t head = index % delta->v.heads, rows = delta->k.width, width = delta->v.width;
    size_t bytes = rows * width * sizeof(float), offset = delta->state_offset + head * bytes;
    strip to = {(float *)((char *)span->next_recurrent + offset), width}, from = to;
    if (span->position == 0)
        memset(to.data, 0, bytes);
    else
        from.data = (float *)((const char *)span->recurrent + offset);

    token tokens[BATCH];
    size_t batch = rule == DECAY_BY_CHANNEL ? moe_min(BATCH, CHANNEL_DECAYS / rows) : BATCH;
    for (size_t first = 0; first < span->rows; first += batch, from = to) {
        size_t count = moe_min(batch, span->rows - first), column = 0;
        for (size_t t = 0; t < count; t++)
            tokens[t] = token_at(rule, op, span->first_row + first + t, head,
                                 room ? room + 2 * t * rows : NULL);
        for (; column + STRIP <= width; column += STRIP)
            advance((strip_shape){rule, column, rows, STRIP_REGS, MOE_REG_LANES}, to, from, tokens,
                    count);
        for (; column < width; column += MOE_REG_LANES)
            advance((strip_shape){rule, column, rows, 1, width - column}, to, from, tokens, count);
    }
}

static void decay_by_head(void *context, size_t index, size_t thread) {
    (void)thread;
    advance_head(DECAY_BY_HEAD, context, index, NULL);
}

static void decay_by_channel(void *context, size_t index, size_t thread) {
    (void)thread;
    float room[2 * CHANNEL_DECAYS];
    advance_head(DECAY_BY_CHANNEL, context, index, room);
}

static void scan(void *context, size_t index, size_t thread) {
    (void)thread;
    advance_head(SCAN, context, index, NULL);
}

void MOE_CPU_OP(delta_rule)(moe_backend *backend, moe_view out, const moe_delta *delta) {
    moe_cpu *cpu = moe_cpu_of(backend);
    if (delta->decay_by_channel && delta->k.width > CHANNEL_DECAYS) {
        moe_fail(&cpu->error, MOE_ERROR_UNSUPPORTED,
                 "linear attention has keys of %zu numbers, but moestream runs at most %d",
                 delta->k.width, CHANNEL_DECAYS);
        return;
    }
    moe_pool_run(cpu->pool, cpu->span_count * delta->v.heads,
                 delta->decay_by_channel ? decay_by_channel : decay_by_head,
                 &(recurrence){cpu, out, delta, NULL});
}

void MOE_CPU_OP(ssm_scan)(moe_backend *backend, moe_view out, const moe_ssm *ssm) {
    moe_cpu *cpu = moe_cpu_of(backend);
    moe_delta delta = moe_ssm_as_delta(ssm);
    moe_pool_run(cpu->pool, cpu->span_count * ssm->x.heads, scan,
                 &(recurrence){cpu, out, &delta, ssm->skip});
}
