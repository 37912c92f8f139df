#include "nn/gated_delta.h"

#include "nn/rollback_log.h"

// In the paper's letters: z gates the output, b is the strength of a write, and a sets the decay.
typedef struct {
    moe_mixer base;
    moe_gated_delta_config config;
    moe_matrix qkv, z, a, b, output;
    bool qkvz_by_head, ba_by_head; // then `qkv` holds z as well, or `b` holds a as well
    const float *convolution, *decay_rate, *decay_bias, *norm;
    size_t history_offset, memory_offset;
} gated_delta;

typedef struct {
    moe_view qkv, z, a, b;
} projections;

// Copies each key head's consecutive pieces of `fused` to their places in `parts`.
static void sort_by_kind(moe_step *step, moe_view fused, size_t heads, const moe_view *parts,
                         size_t count) {
    for (size_t i = 0, first = 0; i < count; i++) {
        moe_view part = moe_view_heads(parts[i], heads);
        MOE_OP(step, copy, part, moe_view_part(moe_view_heads(fused, heads), first, part.width));
        first += part.width;
    }
}

static projections project(moe_step *step, const gated_delta *self, moe_view in) {
    const moe_gated_delta_config *config = &self->config;
    size_t keys = config->key_heads * config->key_width;
    size_t values = config->value_heads * config->value_width;
    projections to;
    to.qkv = moe_step_scratch(step, 2 * keys + values);
    to.z = moe_step_scratch(step, values);
    to.a = moe_step_scratch(step, config->value_heads);
    to.b = moe_step_scratch(step, config->value_heads);

    size_t found = step->scratch_used, count = 0;
    moe_view qkvz = moe_step_scratch(step, self->qkvz_by_head ? to.qkv.width + values : 0);
    moe_view ba = moe_step_scratch(step, self->ba_by_head ? 2 * config->value_heads : 0);
    moe_product products[4];
    products[count++] = (moe_product){qkvz.width ? qkvz : to.qkv, &self->qkv};
    if (!qkvz.width)
        products[count++] = (moe_product){to.z, &self->z};
    if (!ba.width)
        products[count++] = (moe_product){to.a, &self->a};
    products[count++] = (moe_product){ba.width ? ba : to.b, &self->b};
    MOE_OP(step, matmul, in, products, count);

    moe_view wide[] = {moe_view_part(to.qkv, 0, keys), moe_view_part(to.qkv, keys, keys),
                       moe_view_part(to.qkv, 2 * keys, values), to.z};
    if (qkvz.width)
        sort_by_kind(step, qkvz, config->key_heads, wide, MOE_COUNT(wide));
    if (ba.width)
        sort_by_kind(step, ba, config->key_heads, (moe_view[]){to.b, to.a}, 2);
    step->scratch_used = found;
    return to;
}

static void run(moe_step *step, const moe_mixer *mixer, moe_view out, moe_view in) {
    const gated_delta *self = (const gated_delta *)mixer;
    const moe_gated_delta_config *config = &self->config;
    size_t heads = config->value_heads;
    size_t keys = config->key_heads * config->key_width, values = heads * config->value_width;

    projections projected = project(step, self, in);
    moe_view qkv = moe_step_scratch(step, projected.qkv.width);
    moe_step_convolve(
        step, qkv, projected.qkv,
        &(moe_convolution){.weights = self->convolution,
                           .kernel_size = config->kernel_size,
                           .dilation = 1,
                           .silu = true,
                           .state_offset = step->state.recurrent + self->history_offset});

    moe_delta delta = {
        .q = moe_view_heads(moe_view_part(qkv, 0, keys), config->key_heads),
        .k = moe_view_heads(moe_view_part(qkv, keys, keys), config->key_heads),
        .v = moe_view_heads(moe_view_part(qkv, 2 * keys, values), heads),
        .a = projected.a,
        .b = projected.b,
        .decay_rate = self->decay_rate,
        .decay_bias = self->decay_bias,
        .tiled_heads = config->tiled_heads,
        .state_offset = step->state.recurrent + self->memory_offset,
    };
    moe_view mixed = moe_step_scratch(step, values);
    moe_view by_head = moe_view_heads(mixed, heads);
    moe_step_delta_rule(step, by_head, &delta);
    moe_step_norm(step, by_head, by_head, self->norm, step->architecture->epsilon);
    moe_step_gate(step, mixed, projected.z, config->gate);
    moe_step_project(step, out, mixed, &self->output);
}

static void bind_qkvz(moe_binder *binder, gated_delta *self, size_t channels, size_t values) {
    size_t hidden = binder->architecture->hidden, total = channels + values;
    moe_names fused = {"linear_attn.in_proj_qkvz", "attn_qkv_gate"},
              qkv = {"linear_attn.in_proj_qkv", "attn_qkv"};
    if (moe_binder_has(binder, qkv) ||
        !(self->config.fused_by_head || moe_binder_has(binder, fused))) {
        moe_bind_matrix(binder, &self->qkv, qkv, channels, hidden);
        moe_bind_matrix(binder, &self->z, MOE_NAMES("linear_attn.in_proj_z", "attn_gate"), values,
                        hidden);
    } else if (self->config.fused_by_head) {
        self->qkvz_by_head = true;
        moe_bind_matrix(binder, &self->qkv, fused, total, hidden);
    } else {
        moe_bind_part(binder, &self->qkv, fused, total, 0, channels, hidden);
        moe_bind_part(binder, &self->z, fused, total, channels, values, hidden);
    }
}

static void bind_ba(moe_binder *binder, gated_delta *self) {
    size_t hidden = binder->architecture->hidden, heads = self->config.value_heads;
    moe_names fused = {"linear_attn.in_proj_ba", "ssm_beta_alpha"};
    if (self->config.fused_by_head) {
        self->ba_by_head = true;
        moe_bind_sensitive(binder, &self->b, fused, 2 * heads, hidden);
    } else if (moe_binder_has(binder, fused)) {
        moe_bind_part(binder, &self->b, fused, 2 * heads, 0, heads, hidden);
        moe_bind_part(binder, &self->a, fused, 2 * heads, heads, heads, hidden);
    } else {
        moe_bind_sensitive(binder, &self->a, MOE_NAMES("linear_attn.in_proj_a", "ssm_alpha"), heads,
                           hidden);
        moe_bind_sensitive(binder, &self->b, MOE_NAMES("linear_attn.in_proj_b", "ssm_beta"), heads,
                           hidden);
    }
}

static const moe_mixer *bind(moe_binder *binder, const void *given) {
    const moe_gated_delta_config *config = given;
    gated_delta *self = moe_binder_alloc(binder, 1, sizeof *self);
    if (!self)
        return NULL;
    *self = (gated_delta){.base.run = run, .config = *config};
    size_t hidden = binder->architecture->hidden, heads = config->value_heads;
    size_t values = heads * config->value_width;
    size_t channels = 2 * config->key_heads * config->key_width + values;

    bind_qkvz(binder, self, channels, values);
    bind_ba(binder, self);
    moe_bind_matrix(binder, &self->output, MOE_NAMES("linear_attn.out_proj", "ssm_out"), hidden,
                    values);
    moe_bind_vector(binder, &self->convolution, MOE_NAMES("linear_attn.conv1d", "ssm_conv1d"),
                    channels, config->kernel_size, MOE_AS_STORED);
    moe_bind_vector(binder, &self->decay_rate, MOE_NAMES("linear_attn.A_log", "ssm_a"), 1, heads,
                    binder->checkpoint->gguf_tensors ? MOE_AS_STORED : MOE_MINUS_EXP);
    // Ollama's converter leaves the ending out.
    moe_bind_vector(binder, &self->decay_bias,
                    MOE_NAMES("linear_attn.dt_bias", "ssm_dt.bias|ssm_dt"), 1, heads,
                    MOE_AS_STORED);
    moe_bind_vector(binder, &self->norm, MOE_NAMES("linear_attn.norm", "ssm_norm"), 1,
                    config->value_width, MOE_AS_STORED);

    self->history_offset =
        moe_bind_recurrent(binder, (config->kernel_size - 1) * channels * sizeof(float));
    self->memory_offset = moe_bind_recurrent(binder, values * config->key_width * sizeof(float));
    return &self->base;
}

moe_mixer_spec moe_gated_delta(const moe_gated_delta_config *config) {
    return (moe_mixer_spec){bind, config};
}
