// The cases of the ops that multiply by weights.
#include <math.h>

#include "base/numbers.h"
#include "support/op_cases.h"
#include "support/random_matrix.h"
#include "support/testing.h"

enum { PRODUCTS = 4, ANY_FORM_WIDTH = 256 };

static size_t form_of(moe_quant_type encoding) {
    size_t form = 0;
    while (matrix_form(form, 1, 1).encoding != encoding)
        form++;
    return form;
}

static size_t width_for(size_t form, size_t least) {
    return matrix_form(form, 1, least).cols;
}

static void multiply(op_rig *rig, size_t rows, const moe_matrix *shapes, size_t count) {
    rig_plain_rows(rig, rows);
    rig_limit(rig, (moe_limits){.input_width = shapes->cols});
    moe_view in = rig_input(rig, 1, shapes->cols, 2);
    static const float zeros[ANY_FORM_WIDTH]; // a block with no scale to find
    rig->ops->write(rig->backend, moe_view_at(in, 1, 0), zeros,
                    moe_min(in.width, ANY_FORM_WIDTH) * sizeof(float));
    moe_product whole[PRODUCTS], now[PRODUCTS];
    for (size_t i = 0; i < count; i++) {
        whole[i].out = rig_output(rig, 1, shapes[i].rows);
        whole[i].weights = rig_matrix(rig, shapes[i]);
    }
    while (rig_step(rig)) {
        for (size_t i = 0; i < count; i++)
            now[i] = (moe_product){rig_now(rig, whole[i].out), whole[i].weights};
        rig->ops->matmul(rig->backend, rig_now(rig, in), now, count);
    }
    for (size_t i = 0; i < count; i++)
        rig_keep(rig, whole[i].out);
}

void run_matmul(op_rig *rig, size_t variant) {
    static const struct {
        size_t rows, cols;
        moe_quant_type encodings[PRODUCTS];
    } mixes[] = {
        {107, 256, {MOE_Q4_K, MOE_BF16, MOE_Q8_0, MOE_AFFINE}},
        {9, 2816, {MOE_Q4_0, MOE_Q6_K, MOE_FP8, MOE_F32}},
        {35, 512, {MOE_FP4, MOE_Q4_1, MOE_F16, MOE_Q2_K}},
    };
    static const size_t heights[PRODUCTS] = {150, 1, 33, 64};
    moe_matrix *shapes = rig_host(rig, PRODUCTS, sizeof *shapes);
    if (variant < matrix_forms()) {
        shapes[0] = matrix_form(variant, 21, 275);
        multiply(rig, 107, shapes, 1);
        shapes[0] = matrix_form(variant, 70, 1100);
        multiply(rig, 4, shapes, 1);
        return;
    }
    size_t mix = variant - matrix_forms();
    for (size_t i = 0; i < PRODUCTS; i++)
        shapes[i] = matrix_form(form_of(mixes[mix].encodings[i]), heights[i], mixes[mix].cols);
    multiply(rig, mixes[mix].rows, shapes, PRODUCTS);
}

// As in MLA, each head's rows hold one matrix that is used transposed, and then one that is not.
void run_matmul_heads(op_rig *rig, size_t variant) {
    size_t heads = 3, keys = 13, values = 18, cols = width_for(variant, 83);
    rig_plain_rows(rig, 35);
    rig_limit(rig, (moe_limits){.input_width = heads * cols});
    const moe_matrix *weights =
        rig_matrix(rig, matrix_form(variant, heads * (keys + values), cols));
    moe_view query = rig_input(rig, heads, keys, 1), absorbed = rig_output(rig, heads, cols);
    moe_view latent = rig_input(rig, heads, cols, 1), value = rig_output(rig, heads, values);
    while (rig_step(rig)) {
        rig->ops->matmul_heads(rig->backend, rig_now(rig, absorbed), rig_now(rig, query),
                               &(moe_head_weights){weights, 0, keys + values, true});
        rig->ops->matmul_heads(rig->backend, rig_now(rig, value), rig_now(rig, latent),
                               &(moe_head_weights){weights, keys, keys + values, false});
    }
    rig_keep(rig, absorbed);
    rig_keep(rig, value);
}

typedef struct {
    size_t rows, experts, top_k, width, intermediate_size;
    size_t form, form_step; // each matrix has the form `form_step` after that of the one before
} mixture;

static moe_expert *make_experts(op_rig *rig, const mixture *shape) {
    moe_expert *experts = rig_host(rig, shape->experts, sizeof *experts);
    size_t form = shape->form;
    for (size_t i = 0; i < shape->experts; i++) {
        moe_matrix *parts[] = {&experts[i].gate, &experts[i].up, &experts[i].down};
        for (size_t part = 0; part < MOE_COUNT(parts); part++) {
            *parts[part] = *rig_matrix(
                rig, part < 2 ? matrix_form(form, shape->intermediate_size, shape->width)
                              : matrix_form(form, shape->width, shape->intermediate_size));
            form = (form + shape->form_step) % matrix_forms();
        }
    }
    return experts;
}

// One expert is in every row, so that jobs differ widely in size.
static size_t *choose_experts(op_rig *rig, const mixture *shape) {
    size_t *chosen = rig_host(rig, shape->rows * shape->top_k, sizeof *chosen);
    size_t choices = (shape->experts - 1) / (shape->top_k - 1);
    for (size_t i = 0; i < shape->rows * shape->top_k; i++)
        if (i % shape->top_k)
            chosen[i] = 1 + (i % shape->top_k - 1) * choices + random_bits(&rig->seed) % choices;
    return chosen;
}

static size_t make_jobs(moe_expert_job *jobs, uint32_t *selected, const moe_expert *experts,
                        size_t expert_count, const size_t *chosen, size_t pick_count) {
    size_t count = 0;
    for (size_t expert = 0; expert < expert_count; expert++) {
        moe_expert_job job = {experts[expert], selected, 0};
        for (uint32_t pick = 0; pick < pick_count; pick++)
            if (chosen[pick] == expert)
                selected[job.count++] = pick;
        selected += job.count;
        if (job.count)
            jobs[count++] = job;
    }
    return count;
}

static void apply_experts(op_rig *rig, mixture shape) {
    rig_plain_rows(rig, shape.rows);
    rig_limit(rig, (moe_limits){.experts = shape.experts,
                                .top_k = shape.top_k,
                                .expert_input = shape.width,
                                .expert_intermediate_size = shape.intermediate_size});
    moe_view in = rig_input(rig, 1, shape.width, 1),
             out = rig_output(rig, shape.top_k, shape.width);
    const moe_expert *experts = make_experts(rig, &shape);
    const size_t *chosen = choose_experts(rig, &shape);
    moe_expert_job *jobs = rig_host(rig, shape.experts, sizeof *jobs);
    uint32_t *selected = rig_host(rig, shape.rows * shape.top_k, sizeof *selected);
    while (rig_step(rig)) {
        moe_view now = rig_now(rig, in);
        size_t left = make_jobs(jobs, selected, experts, shape.experts,
                                chosen + rig->first_row * shape.top_k, now.rows * shape.top_k);
        // Short steps also give their jobs in waves, the last first.
        size_t wave = rig->step_rows < RIG_ROWS ? rig->step_rows : left;
        for (size_t count; left > 0; left -= count) {
            count = moe_min(wave, left);
            rig->ops->experts(rig->backend, rig_now(rig, out), now, jobs + left - count, count,
                              shape.experts % 2 ? 0.75F : INFINITY);
        }
    }
    rig_keep(rig, out);
}

void run_experts(op_rig *rig, size_t variant) {
    if (variant < matrix_forms()) {
        size_t width = width_for(variant, 45), intermediate_size = width_for(variant, 83);
        apply_experts(rig, (mixture){width < ANY_FORM_WIDTH ? 35 : 9, 3, 2, width,
                                     intermediate_size, variant, 0});
    } else if (variant == matrix_forms()) {
        apply_experts(rig, (mixture){130, 300, 8, 32, 64, form_of(MOE_Q4_0), 0});
    } else {
        apply_experts(rig, (mixture){12, 7, 3, ANY_FORM_WIDTH, ANY_FORM_WIDTH, 0, 5});
    }
}

void run_wide_experts(op_rig *rig, size_t form) {
    apply_experts(
        rig, (mixture){14, 2 + form % 2, 2, width_for(form, 590), width_for(form, 140), form, 0});
}
