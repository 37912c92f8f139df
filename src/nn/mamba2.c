#include "nn/mamba2.h"

#include "nn/rollback_log.h"

typedef struct {
    moe_mixer base;
    moe_mamba2_config config;
    moe_matrix input, output;
    const float *convolution, *convolution_bias, *decay_rate, *dt_bias, *skip, *norm;
    size_t history_offset, memory_offset;
} mamba2;

// x, B and C, which pass the convolution together.
static size_t convolved_width(const moe_mamba2_config *config) {
    return config->heads * config->head_dim + 2 * config->groups * config->state_size;
}

static void run(moe_step *step, const moe_mixer *mixer, moe_view out, moe_view in) {
    const mamba2 *self = (const mamba2 *)mixer;
    const moe_mamba2_config *config = &self->config;
    size_t width = config->heads * config->head_dim, channels = convolved_width(config);
    size_t states = config->groups * config->state_size;

    moe_view projected = moe_step_scratch(step, width + channels + config->heads); // z, xBC, dt
    moe_step_project(step, projected, in, &self->input);
    moe_view xbc = moe_step_scratch(step, channels);
    moe_step_convolve(
        step, xbc, moe_view_part(projected, width, channels),
        &(moe_convolution){.weights = self->convolution,
                           .bias = self->convolution_bias,
                           .kernel_size = config->kernel_size,
                           .dilation = 1,
                           .silu = true,
                           .state_offset = step->state.recurrent + self->history_offset});

    moe_ssm ssm = {
        .x = moe_view_heads(moe_view_part(xbc, 0, width), config->heads),
        .b = moe_view_heads(moe_view_part(xbc, width, states), config->groups),
        .c = moe_view_heads(moe_view_part(xbc, width + states, states), config->groups),
        .dt = moe_view_part(projected, width + channels, config->heads),
        .decay_rate = self->decay_rate,
        .dt_bias = self->dt_bias,
        .skip = self->skip,
        .state_offset = step->state.recurrent + self->memory_offset,
    };
    moe_view y = moe_step_scratch(step, width), by_group = moe_view_heads(y, config->norm_groups);
    moe_step_ssm_scan(step, moe_view_heads(y, config->heads), &ssm);
    // Unlike in Gated DeltaNet, the gate comes before the norm.
    moe_step_gate(step, y, moe_view_part(projected, 0, width), MOE_ACT_SILU);
    MOE_OP(
        step, norm, by_group, by_group,
        &(moe_norm){.weight = self->norm, .grouped = true, .epsilon = step->architecture->epsilon});
    moe_step_project(step, out, y, &self->output);
}

static const moe_mixer *bind(moe_binder *binder, const void *given) {
    const moe_mamba2_config *config = given;
    mamba2 *self = moe_binder_alloc(binder, 1, sizeof *self);
    if (!self)
        return NULL;
    *self = (mamba2){.base.run = run, .config = *config};
    size_t hidden = binder->architecture->hidden, heads = config->heads;
    size_t width = heads * config->head_dim, channels = convolved_width(config);
    bool gguf = binder->checkpoint->gguf_tensors;

    moe_bind_matrix(binder, &self->input, MOE_NAMES("mamba.in_proj", "ssm_in"),
                    width + channels + heads, hidden);
    moe_bind_matrix(binder, &self->output, MOE_NAMES("mamba.out_proj", "ssm_out"), hidden, width);
    moe_bind_vector(binder, &self->convolution, MOE_NAMES("mamba.conv1d", "ssm_conv1d"), channels,
                    config->kernel_size, MOE_AS_STORED);
    moe_names bias = {"mamba.conv1d.bias", "ssm_conv1d.bias"};
    if (gguf ? moe_binder_has(binder, bias) : config->convolution_bias)
        moe_bind_vector(binder, &self->convolution_bias, bias, 1, channels, MOE_AS_STORED);
    moe_bind_vector(binder, &self->decay_rate, MOE_NAMES("mamba.A_log", "ssm_a"), 1, heads,
                    gguf ? MOE_AS_STORED : MOE_MINUS_EXP);
    moe_bind_vector(binder, &self->dt_bias, MOE_NAMES("mamba.dt_bias", "ssm_dt.bias"), 1, heads,
                    MOE_AS_STORED);
    moe_bind_vector(binder, &self->skip, MOE_NAMES("mamba.D", "ssm_d"), 1, heads, MOE_AS_STORED);
    size_t norm_rows = gguf ? config->groups : 1;
    moe_bind_vector(binder, &self->norm, MOE_NAMES("mamba.norm", "ssm_norm"), norm_rows,
                    width / norm_rows, MOE_AS_STORED);

    self->history_offset =
        moe_bind_recurrent(binder, (config->kernel_size - 1) * channels * sizeof(float));
    self->memory_offset = moe_bind_recurrent(binder, width * config->state_size * sizeof(float));
    return &self->base;
}

moe_mixer_spec moe_mamba2(const moe_mamba2_config *config) {
    return (moe_mixer_spec){bind, config};
}
