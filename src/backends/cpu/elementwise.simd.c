// The ops that work on one head of one row at a time, and need nothing else.
#include <math.h>
#include <stdatomic.h>

#include "backends/cpu/kernels.h"
#include "ops/view.h"

typedef struct {
    moe_view out, a, b;
    float number, low, high;
} operands;

typedef moe_reg formula(moe_reg a, moe_reg b, float number);

MOE_INLINE void apply(float *out, const float *a, const float *b, float number, size_t width,
                      formula *result) {
    size_t i = 0;
    for (; i + MOE_REG_LANES <= width; i += MOE_REG_LANES)
        moe_reg_store(out + i, result(moe_reg_load(a + i), moe_reg_load(b + i), number));
    for (; i < width; i++)
        out[i] = moe_reg_first(result(moe_reg_splat(a[i]), moe_reg_splat(b[i]), number));
}

MOE_INLINE moe_reg scaled(moe_reg a, moe_reg b, float factor) {
    (void)b;
    return a * factor;
}

// Both keep a NaN.
MOE_INLINE moe_reg at_least(moe_reg a, moe_reg b, float low) {
    (void)b;
    return moe_reg_max(moe_reg_splat(low), a);
}

MOE_INLINE moe_reg at_most(moe_reg a, moe_reg b, float high) {
    (void)b;
    return moe_reg_min(moe_reg_splat(high), a);
}

MOE_INLINE moe_reg added(moe_reg a, moe_reg b, float factor) {
    return moe_reg_fma(b, moe_reg_splat(factor), a);
}

MOE_INLINE void apply_head(const operands *op, size_t row, size_t head, formula *result) {
    apply(moe_view_at(op->out, row, head), moe_view_at(op->a, row, head),
          moe_view_at(op->b, row, head), op->number, op->out.width, result);
}

static void run(moe_backend *backend, moe_head_task *task, operands op) {
    moe_cpu_each_head(moe_cpu_of(backend), op.out, task, &op);
}

static void copy_head(const void *context, size_t row, size_t head) {
    const operands *op = context;
    memmove(moe_view_at(op->out, row, head), moe_view_at(op->a, row, head),
            op->out.width * sizeof(float));
}

void MOE_CPU_OP(copy)(moe_backend *backend, moe_view out, moe_view in) {
    run(backend, copy_head, (operands){.out = out, .a = in});
}

static void scale_head(const void *context, size_t row, size_t head) {
    apply_head(context, row, head, scaled);
}

void MOE_CPU_OP(scale)(moe_backend *backend, moe_view x, float factor) {
    run(backend, scale_head, (operands){x, x, x, .number = factor});
}

static void clamp_head(const void *context, size_t row, size_t head) {
    const operands *op = context;
    float *x = moe_view_at(op->out, row, head);
    apply(x, x, x, op->low, op->out.width, at_least);
    apply(x, x, x, op->high, op->out.width, at_most);
}

void MOE_CPU_OP(clamp)(moe_backend *backend, moe_view x, float low, float high) {
    run(backend, clamp_head, (operands){.out = x, .low = low, .high = high});
}

static void add_head(const void *context, size_t row, size_t head) {
    apply_head(context, row, head, added);
}

void MOE_CPU_OP(add)(moe_backend *backend, moe_view x, moe_view y, float factor) {
    run(backend, add_head, (operands){x, x, y, .number = factor});
}

void MOE_CPU_OP(add_bias)(moe_backend *backend, moe_view x, const float *bias) {
    MOE_CPU_OP(add)(backend, x, (moe_view){.data = (float *)bias}, 1);
}

typedef struct {
    moe_view x;
    atomic_bool *found;
} inspection;

static void inspect_head(const void *context, size_t row, size_t head) {
    const inspection *op = context;
    const float *x = moe_view_at(op->x, row, head);
    unsigned nonfinite = 0;
    for (size_t i = 0; i < op->x.width; i++)
        nonfinite |= !(fabsf(x[i]) < INFINITY);
    if (nonfinite)
        atomic_store(op->found, true);
}

void MOE_CPU_OP(note_nonfinite)(moe_backend *backend, uint32_t *note, moe_view x, uint32_t mark) {
    atomic_bool found = false;
    moe_cpu_each_head(moe_cpu_of(backend), x, inspect_head, &(inspection){x, &found});
    if (atomic_load(&found) && !*note)
        *note = mark;
}

typedef struct {
    moe_view out, parts;
    const moe_selected_expert *selected;
} weighted_sum;

static void combine_row(const void *context, size_t row, size_t head) {
    const weighted_sum *op = context;
    const moe_selected_expert *selected = op->selected + row * op->parts.heads;
    float *out = moe_view_at(op->out, row, head);
    const float *first = moe_view_at(op->parts, row, 0);
    apply(out, first, first, selected[0].weight, op->out.width, scaled);
    for (size_t place = 1; place < op->parts.heads; place++)
        apply(out, out, moe_view_at(op->parts, row, place), selected[place].weight, op->out.width,
              added);
}

void MOE_CPU_OP(combine)(moe_backend *backend, moe_view out, moe_view parts,
                         const moe_selected_expert *selected) {
    moe_cpu_each_head(moe_cpu_of(backend), out, combine_row, &(weighted_sum){out, parts, selected});
}
