// The cases of the ops that multiply by weights.
#include "base/minifloat.h"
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
    moe_activation activation;
    bool ungated, interleaved, biased;
} expert_layer;

moe_bias random_bias(op_rig *rig, size_t count, size_t variant) {
    static const moe_quant_type types[] = {MOE_BF16, MOE_F32, MOE_F16};
    moe_quant_type type = types[variant % MOE_COUNT(types)];
    float *floats = rig_host(rig, count, sizeof(float));
    uint16_t *halves = rig_host(rig, count, sizeof(uint16_t));
    for (size_t i = 0; i < count; i++) {
        floats[i] = random_float(&rig->seed);
        halves[i] = type == MOE_F16 ? moe_to_f16(floats[i])
                                    : (uint16_t)(moe_bits_of_float(floats[i]) >> 16);
    }
    return (moe_bias){type == MOE_F32 ? rig_upload(rig, floats, count * sizeof(float))
                                      : rig_upload(rig, halves, count * sizeof(uint16_t)),
                      type};
}

static moe_expert *make_experts(op_rig *rig, const expert_layer *shape) {
    moe_expert *experts = rig_host(rig, shape->experts, sizeof *experts);
    size_t form = shape->form;
    for (size_t i = 0; i < shape->experts; i++) {
        moe_matrix *parts[] = {&experts[i].gate, &experts[i].up, &experts[i].down};
        moe_bias *biases[] = {&experts[i].gate_bias, &experts[i].up_bias, &experts[i].down_bias};
        size_t up_rows = shape->intermediate_size * (shape->interleaved ? 2 : 1);
        experts[i].interleaved = shape->interleaved;
        for (size_t part = shape->ungated || shape->interleaved; part < MOE_COUNT(parts); part++) {
            *parts[part] = *rig_matrix(
                rig, part < 2 ? matrix_form(form, up_rows, shape->width)
                              : matrix_form(form, shape->width, shape->intermediate_size));
            if (shape->biased)
                *biases[part] = random_bias(rig, parts[part]->rows, i + part);
            form = (form + shape->form_step) % matrix_forms();
        }
    }
    return experts;
}

// One expert is in every row, so that jobs differ widely in size.
static size_t *choose_experts(op_rig *rig, const expert_layer *shape) {
    size_t *chosen = rig_host(rig, shape->rows * shape->top_k, sizeof *chosen);
    size_t choices = (shape->experts - 1) / (shape->top_k - 1);
    for (size_t i = 0; i < shape->rows * shape->top_k; i++)
        if (i % shape->top_k)
            chosen[i] = 1 + (i % shape->top_k - 1) * choices + random_bits(&rig->seed) % choices;
    return chosen;
}

static size_t make_jobs(moe_expert_job *jobs, uint32_t *selected, const moe_expert *experts,
                        size_t expert_count, const size_t *chosen, size_t places) {
    size_t count = 0;
    for (size_t expert = 0; expert < expert_count; expert++) {
        moe_expert_job job = {experts[expert], selected, 0};
        for (uint32_t place = 0; place < places; place++)
            if (chosen[place] == expert)
                selected[job.count++] = place;
        selected += job.count;
        if (job.count)
            jobs[count++] = job;
    }
    return count;
}

static void apply_experts(op_rig *rig, expert_layer shape) {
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
                              shape.activation);
        }
    }
    rig_keep(rig, out);
}

void run_experts(op_rig *rig, size_t variant) {
    if (variant < matrix_forms()) {
        size_t width = width_for(variant, 45), intermediate_size = width_for(variant, 83);
        apply_experts(rig, (expert_layer){width < ANY_FORM_WIDTH ? 35 : 9, 3, 2, width,
                                          intermediate_size, variant, .activation.limit = 0.75F});
    } else if (variant == matrix_forms()) {
        apply_experts(rig, (expert_layer){130, 300, 8, 32, 64, .form = form_of(MOE_Q4_0)});
    } else {
        apply_experts(rig, (expert_layer){12, 7, 3, ANY_FORM_WIDTH, ANY_FORM_WIDTH, 0, 5,
                                          .activation.limit = 0.75F});
    }
}

// Nothing here hangs on the form's number, so that recorded hashes outlive new forms.
void run_wide_experts(op_rig *rig, size_t form) {
    bool clamped = matrix_form(form, 1, 1).bits % 2;
    apply_experts(rig,
                  (expert_layer){14, 2 + clamped, 2, width_for(form, 590), width_for(form, 140),
                                 form, .activation.limit = clamped ? 0.75F : 0});
}

void run_expert_forms(op_rig *rig, size_t variant) {
    static const moe_quant_type types[] = {MOE_MXFP4, MOE_Q8_0, MOE_AFFINE, MOE_Q4_0, MOE_FP4};
    size_t form =
        form_of(variant < QUANTIZED_EXPERT_FORMS ? types[variant % MOE_COUNT(types)] : MOE_BF16);
    expert_layer shape = {20,
                          3,
                          2,
                          width_for(form, 45),
                          width_for(form, 83),
                          form,
                          .activation = activations[variant % EXPERT_ACTIVATIONS],
                          .ungated = variant % 3 == 2,
                          .interleaved = variant % 3 == 1,
                          .biased = variant % 4 != 2};
    if (variant == 7) { // more numbers than a block of the GPU has threads for
        shape.rows = 3;
        shape.intermediate_size = width_for(form, 4200);
    }
    apply_experts(rig, shape);
}
