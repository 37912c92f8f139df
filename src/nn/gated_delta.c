#include "nn/gated_delta.h"

#include "nn/rollback_log.h"

// Recent GGUF files join these four in pairs.
static void bind_projections(moe_binder *binder, moe_gated_delta *weights, size_t channels,
                             size_t values, size_t heads) {
    size_t hidden = binder->architecture->hidden;
    moe_names wide = {"", "attn_qkv_gate"}, narrow = {"", "ssm_beta_alpha"};
    if (moe_binder_has(binder, wide)) {
        moe_bind_part(binder, &weights->qkv, wide, channels + values, 0, channels, hidden);
        moe_bind_part(binder, &weights->gate, wide, channels + values, channels, values, hidden);
    } else {
        moe_bind_matrix(binder, &weights->qkv, MOE_NAMES("linear_attn.in_proj_qkv", "attn_qkv"),
                        channels, hidden);
        moe_bind_matrix(binder, &weights->gate, MOE_NAMES("linear_attn.in_proj_z", "attn_gate"),
                        values, hidden);
    }
    if (moe_binder_has(binder, narrow)) {
        moe_bind_part(binder, &weights->strength, narrow, 2 * heads, 0, heads, hidden);
        moe_bind_part(binder, &weights->decay, narrow, 2 * heads, heads, heads, hidden);
    } else {
        moe_bind_sensitive(binder, &weights->decay, MOE_NAMES("linear_attn.in_proj_a", "ssm_alpha"),
                           heads, hidden);
        moe_bind_sensitive(binder, &weights->strength,
                           MOE_NAMES("linear_attn.in_proj_b", "ssm_beta"), heads, hidden);
    }
}

void moe_gated_delta_bind(moe_binder *binder, moe_gated_delta *weights) {
    const moe_gated_delta_config *config = &binder->architecture->delta;
    size_t hidden = binder->architecture->hidden, heads = config->value_heads;
    size_t values = heads * config->value_width;
    size_t channels = 2 * config->key_heads * config->key_width + values;

    bind_projections(binder, weights, channels, values, heads);
    moe_bind_matrix(binder, &weights->output, MOE_NAMES("linear_attn.out_proj", "ssm_out"), hidden,
                    values);
    moe_bind_vector(binder, &weights->convolution, MOE_NAMES("linear_attn.conv1d", "ssm_conv1d"),
                    channels, config->kernel_size, MOE_AS_STORED);
    moe_bind_vector(binder, &weights->decay_rate, MOE_NAMES("linear_attn.A_log", "ssm_a"), 1, heads,
                    binder->checkpoint->gguf_tensors ? MOE_AS_STORED : MOE_MINUS_EXP);
    moe_bind_vector(binder, &weights->decay_bias, MOE_NAMES("linear_attn.dt_bias", "ssm_dt.bias"),
                    1, heads, MOE_AS_STORED);
    moe_bind_vector(binder, &weights->norm, MOE_NAMES("linear_attn.norm", "ssm_norm"), 1,
                    config->value_width, MOE_AS_STORED);

    weights->history_offset =
        moe_bind_recurrent(binder, (config->kernel_size - 1) * channels * sizeof(float));
    weights->memory_offset = moe_bind_recurrent(binder, values * config->key_width * sizeof(float));
}

void moe_gated_delta_run(moe_step *step, const moe_gated_delta *weights, moe_view out,
                         moe_view in) {
    const moe_gated_delta_config *config = &step->architecture->delta;
    size_t heads = config->value_heads;
    size_t keys = config->key_heads * config->key_width, values = heads * config->value_width;

    moe_view projected = moe_step_scratch(step, 2 * keys + values);
    moe_view gate = moe_step_scratch(step, values);
    moe_view a = moe_step_scratch(step, heads), b = moe_step_scratch(step, heads);
    moe_product products[] = {{projected, &weights->qkv},
                              {gate, &weights->gate},
                              {a, &weights->decay},
                              {b, &weights->strength}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));

    moe_view qkv = moe_step_scratch(step, projected.width);
    moe_step_convolve(step, qkv, projected, weights->convolution, config->kernel_size, 1,
                      step->state.recurrent + weights->history_offset);

    moe_delta delta = {
        .q = moe_view_heads(moe_view_part(qkv, 0, keys), config->key_heads),
        .k = moe_view_heads(moe_view_part(qkv, keys, keys), config->key_heads),
        .v = moe_view_heads(moe_view_part(qkv, 2 * keys, values), heads),
        .a = a,
        .b = b,
        .decay_rate = weights->decay_rate,
        .decay_bias = weights->decay_bias,
        .tiled_heads = config->tiled_heads,
        .state_offset = step->state.recurrent + weights->memory_offset,
    };
    moe_view recalled = moe_step_scratch(step, values);
    moe_view by_head = moe_view_heads(recalled, heads);
    moe_step_delta_rule(step, by_head, &delta);
    MOE_OP(step, norm, by_head, by_head, weights->norm, step->architecture->epsilon);
    MOE_OP(step, gate, recalled, recalled, gate, config->gate);
    moe_step_project(step, out, recalled, &weights->output);
}
