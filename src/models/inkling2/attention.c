#include "models/inkling2/attention.h"

#include <math.h>

#include "nn/rollback_log.h"

static void clip(moe_step *step, moe_view heads, float length) {
    MOE_OP(step, norm, heads, heads,
           &(moe_norm){.kind = MOE_NORM_CLIP, .epsilon = 1e-6F, .factor = length});
}

// For the queries, and for the numbers that make their position bias.
static moe_view scale_and_clip(moe_step *step, const moe_inkling_attention_config *config,
                               moe_view flat, const float *scale, float length) {
    moe_view x = moe_view_heads(flat, config->heads);
    moe_step_gate(step, x, moe_view_repeated(scale, step->rows, x.heads, x.width),
                  MOE_ACT_IDENTITY);
    clip(step, x, length);
    if (!config->window)
        MOE_OP(step, scale_by_position, x, config->log_scale_alpha, config->log_scale_floor);
    return x;
}

static moe_view project_kv(moe_step *step, const moe_inkling_attention_config *config,
                           const moe_inkling_kv *weights, moe_view in) {
    const moe_inkling_convolution *convolution = &weights->convolution;
    moe_view out = moe_step_scratch(step, config->kv_heads * config->head_dim);
    moe_view projected = moe_step_scratch(step, out.width);
    moe_view taps = moe_step_scratch(step, convolution->dynamic_heads * config->kernel_size);
    moe_product products[] = {{projected, &weights->projection},
                              {taps, &convolution->tap_projection}};
    MOE_OP(step, matmul, in, products, taps.width ? 2 : 1);
    moe_inkling_convolve(step, convolution, out, projected, taps);
    return moe_view_heads(out, config->kv_heads);
}

static moe_view distance_bias(moe_step *step, const moe_inkling_attention *self,
                              moe_view relative) {
    const moe_inkling_attention_config *config = &self->config;
    relative = scale_and_clip(step, config, relative, self->relative_scale, config->relative_clip);
    moe_view bias =
        moe_view_heads(moe_step_scratch(step, config->heads * config->extent), config->heads);
    moe_matrix profiles = {.rows = config->relative_dim,
                           .cols = config->extent,
                           .encoding = MOE_F32,
                           .tile_rows = 1,
                           .plane = {self->profiles}};
    // With no rows between them, all heads have the same matrix.
    MOE_OP(step, matmul_heads, bias, relative,
           &(moe_head_weights){.weights = &profiles, .transposed = true});
    return bias;
}

void moe_inkling_attention_run(moe_step *step, const moe_inkling_attention *attention, moe_view out,
                               moe_view query_in, moe_view key_in, moe_view value_in) {
    const moe_inkling_attention_config *config = &attention->config;
    moe_attention how = {.scale = 1 / sqrtf((float)config->head_dim),
                         .sinks = moe_step_scratch(step, config->heads)};
    moe_view k = project_kv(step, config, &attention->keys, key_in);
    clip(step, k, config->qk_clip);
    how.keys = moe_step_kv_store(step, attention->keys.cache[step->iteration], k);
    moe_view v = project_kv(step, config, &attention->values, value_in);
    moe_step_norm(step, v, v, NULL, step->architecture->epsilon);
    how.values = moe_step_kv_store(step, attention->values.cache[step->iteration], v);

    moe_view q = moe_step_scratch(step, config->heads * config->head_dim);
    moe_view gate = moe_step_scratch(step, q.width), mixed = moe_step_scratch(step, q.width);
    moe_view relative = moe_step_scratch(step, config->heads * config->relative_dim);
    moe_product products[] = {{q, &attention->query},
                              {gate, &attention->gate},
                              {relative, &attention->relative},
                              {how.sinks, &attention->sink}};
    MOE_OP(step, matmul, query_in, products, MOE_COUNT(products));
    q = scale_and_clip(step, config, q, attention->query_scale, config->qk_clip);
    how.distance_bias = distance_bias(step, attention, relative);
    MOE_OP(step, attention, moe_view_heads(mixed, config->heads), q, &how);
    moe_step_gate(step, mixed, gate, MOE_ACT_SIGMOID);
    moe_step_project(step, out, mixed, &attention->output);
}

static void bind_kv(moe_binder *binder, const moe_inkling_attention_config *config,
                    moe_inkling_kv *weights, moe_names projection, moe_names convolution) {
    size_t width = config->kv_heads * config->head_dim;
    moe_bind_matrix(binder, &weights->projection, projection, width, binder->architecture->hidden);
    weights->convolution.kernel_size = config->kernel_size;
    weights->convolution.dynamic_heads = config->window ? 0 : config->kv_heads;
    moe_inkling_convolution_bind(binder, &weights->convolution, convolution, width);
    for (size_t i = 0; i < moe_loop_runs(binder->architecture->loop, binder->layer); i++)
        weights->cache[i] =
            moe_bind_window_kv(binder, config->kv_heads, config->head_dim, config->window);
}

void moe_inkling_attention_bind(moe_binder *binder, moe_inkling_attention *attention,
                                const moe_inkling_attention_config *config) {
    size_t hidden = binder->architecture->hidden, heads = config->heads;
    size_t width = heads * config->head_dim;
    attention->config = *config;
    bind_kv(binder, config, &attention->keys, MOE_NAMES("attn.wk_dv|self_attn.k_proj", "attn_k"),
            MOE_NAMES("attn.k_sconv", "attn_k_conv"));
    bind_kv(binder, config, &attention->values, MOE_NAMES("attn.wv_dv|self_attn.v_proj", "attn_v"),
            MOE_NAMES("attn.v_sconv", "attn_v_conv"));
    moe_bind_matrix(binder, &attention->query, MOE_NAMES("attn.wq_du|self_attn.q_proj", "attn_q"),
                    width, hidden);
    moe_bind_matrix(binder, &attention->gate,
                    MOE_NAMES("attn.gate_attn|self_attn.gate_proj", "attn_gate"), width, hidden);
    moe_bind_matrix(binder, &attention->relative,
                    MOE_NAMES("attn.wr_du|self_attn.r_proj", "attn_rel"),
                    heads * config->relative_dim, hidden);
    moe_bind_sensitive(binder, &attention->sink,
                       MOE_NAMES("attn.attn_sink_proj|self_attn.sink_proj", "attn_sink_proj"),
                       heads, hidden);
    moe_bind_vector(binder, &attention->query_scale,
                    MOE_NAMES("attn.q_l2_clip.scale|self_attn.q_scale", "attn_q_clip"), heads,
                    config->head_dim, MOE_AS_STORED);
    moe_bind_vector(binder, &attention->relative_scale,
                    MOE_NAMES("attn.rel_l2_clip.scale|self_attn.rel_scale", "attn_rel_clip"), heads,
                    config->relative_dim, MOE_AS_STORED);
    moe_names profiles = {"attn.rel_logits_proj.proj|self_attn.rel_proj", "attn_rel_bias"};
    if (binder->checkpoint->gguf_tensors)
        moe_bind_vector(binder, &attention->profiles, profiles, config->extent,
                        config->relative_dim, MOE_TRANSPOSED);
    else
        moe_bind_vector(binder, &attention->profiles, profiles, config->relative_dim,
                        config->extent, MOE_AS_STORED);
    moe_bind_matrix(binder, &attention->output,
                    MOE_NAMES("attn.wo_ud|self_attn.o_proj", "attn_output"), hidden, width);
    moe_bind_attention(binder, heads, config->head_dim, config->head_dim);
    moe_limits *limits = &binder->limits;
    limits->input_width = moe_max(limits->input_width, heads * config->relative_dim);
}
