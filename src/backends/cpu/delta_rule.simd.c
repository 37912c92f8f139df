// Gated DeltaNet, token by token. The columns of a head's state never meet, so a narrow strip of
// them goes through a whole batch of tokens while it stays in the first-level cache. Each sum
// over the key's width is one chain of fused multiply-adds, in order.
#include <math.h>

#include "backends/cpu/kernels.h"
#include "base/numbers.h"
#include "ops/view.h"

enum {
    STRIP_REGS = 4,
    STRIP = STRIP_REGS * MOE_REG_LANES,
    BATCH = 64,
    HOT_ROWS = 128, // a state with longer keys is updated where it lies
};

// One token's inputs to one head. q and k are not normalized: their scales go on the sums.
typedef struct {
    const float *q, *k, *v;
    float *out;
    float q_scale, k_scale, decay, beta;
} token;

typedef struct {
    float *data;
    size_t stride;
} strip;

static token token_at(const moe_delta *delta, moe_view out, size_t row, size_t head) {
    size_t key_heads = delta->k.heads, width = delta->k.width;
    size_t key_head = delta->tiled_heads ? head % key_heads : head / (delta->v.heads / key_heads);
    const float *q = moe_view_at(delta->q, row, key_head),
                *k = moe_view_at(delta->k, row, key_head);
    float a = moe_view_at(delta->a, row, 0)[head], b = moe_view_at(delta->b, row, 0)[head];
    return (token){
        .q = q,
        .k = k,
        .v = moe_view_at(delta->v, row, head),
        .out = moe_view_at(out, row, head),
        .q_scale = 1 / sqrtf((moe_vec_dot(q, q, width) + 1e-6F) * (float)width),
        .k_scale = 1 / sqrtf(moe_vec_dot(k, k, width) + 1e-6F),
        .decay =
            moe_exp(delta->decay_rate[head] *
                    moe_reg_first(moe_reg_softplus(moe_reg_splat(a + delta->decay_bias[head])))),
        .beta = 1 / (1 + moe_exp(-b)),
    };
}

// A strip is `regs` registers wide, each holding `lanes` columns.
typedef struct {
    size_t column, rows, regs, lanes;
} strip_shape;

// `recalled` holds S'k for this token, and receives it for the next one, whose key is `next_k`:
// that way a token takes one pass over the state and not two.
MOE_INLINE void step(strip_shape shape, strip to, strip from, const token *now, const float *next_k,
                     moe_reg recalled[STRIP_REGS]) {
    moe_reg change[STRIP_REGS], out[STRIP_REGS];
    const float *q = now->q, *k = now->k, decay = now->decay;
    for (size_t j = 0; j < shape.regs; j++) {
        moe_reg v = moe_reg_load_part(now->v + shape.column + j * MOE_REG_LANES, shape.lanes);
        change[j] = moe_reg_fma(recalled[j], moe_reg_splat(-decay * now->k_scale), v) *
                    (now->beta * now->k_scale);
        recalled[j] = out[j] = moe_reg_zero();
    }
    for (size_t i = 0; i < shape.rows; i++, from.data += from.stride, to.data += to.stride) {
        moe_reg key = moe_reg_splat(k[i]), query = moe_reg_splat(q[i]),
                next = moe_reg_splat(next_k[i]);
        for (size_t j = 0; j < shape.regs; j++) {
            moe_reg state = moe_reg_load_part(from.data + j * MOE_REG_LANES, shape.lanes) * decay;
            state = moe_reg_fma(key, change[j], state);
            moe_reg_store_part(to.data + j * MOE_REG_LANES, state, shape.lanes);
            out[j] = moe_reg_fma(state, query, out[j]);
            recalled[j] = moe_reg_fma(state, next, recalled[j]);
        }
    }
    for (size_t j = 0; j < shape.regs; j++)
        moe_reg_store_part(now->out + shape.column + j * MOE_REG_LANES, out[j] * now->q_scale,
                           shape.lanes);
}

MOE_INLINE void advance(strip_shape shape, strip to, strip from, const token *tokens,
                        size_t count) {
    _Alignas(64) float hot[HOT_ROWS * STRIP];
    moe_reg recalled[STRIP_REGS] = {0};
    from.data += shape.column;
    to.data += shape.column;
    for (size_t i = 0; i < shape.rows; i++)
        for (size_t j = 0; j < shape.regs; j++)
            recalled[j] = moe_reg_fma(
                moe_reg_load_part(from.data + i * from.stride + j * MOE_REG_LANES, shape.lanes),
                moe_reg_splat(tokens[0].k[i]), recalled[j]);
    for (size_t t = 0; t < count; t++) {
        bool last = t + 1 == count;
        strip next = last || shape.rows > HOT_ROWS ? to : (strip){hot, STRIP};
        step(shape, next, from, &tokens[t], tokens[last ? t : t + 1].k, recalled);
        from = next;
    }
}

typedef struct {
    const moe_cpu *cpu;
    moe_view out;
    const moe_delta *delta;
} recurrence;

static void advance_head(void *context, size_t index, size_t thread) {
    (void)thread;
    const recurrence *op = context;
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
    for (size_t first = 0; first < span->rows; first += BATCH, from = to) {
        size_t count = moe_min(BATCH, span->rows - first), column = 0;
        for (size_t t = 0; t < count; t++)
            tokens[t] = token_at(delta, op->out, span->first_row + first + t, head);
        for (; column + STRIP <= width; column += STRIP)
            advance((strip_shape){column, rows, STRIP_REGS, MOE_REG_LANES}, to, from, tokens,
                    count);
        for (; column < width; column += MOE_REG_LANES)
            advance((strip_shape){column, rows, 1, width - column}, to, from, tokens, count);
    }
}

void MOE_CPU_OP(delta_rule)(moe_backend *backend, moe_view out, const moe_delta *delta) {
    recurrence op = {moe_cpu_of(backend), out, delta};
    moe_pool_run(op.cpu->pool, op.cpu->span_count * delta->v.heads, advance_head, &op);
}
