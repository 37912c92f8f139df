#include "nn/kda.h"

#include "nn/rollback_log.h"

enum { QUERY, KEY, VALUE, PROJECTIONS };

typedef struct {
    moe_mixer base;
    moe_kda_config config;
    moe_matrix projection[PROJECTIONS], output;
    moe_matrix decay_down, decay_up, gate_down, gate_up, beta;
    const float *convolution[PROJECTIONS], *decay_rate, *decay_bias, *norm;
    size_t history_offset[PROJECTIONS], memory_offset;
} kda;

static void project_and_convolve(moe_step *step, const kda *self, const moe_view out[PROJECTIONS],
                                 moe_view in) {
    size_t found = step->scratch_used;
    moe_product products[PROJECTIONS];
    for (size_t i = 0; i < PROJECTIONS; i++)
        products[i] = (moe_product){moe_step_scratch(step, out[i].width), &self->projection[i]};
    MOE_OP(step, matmul, in, products, PROJECTIONS);
    for (size_t i = 0; i < PROJECTIONS; i++)
        moe_step_convolve(
            step, out[i], products[i].out,
            &(moe_convolution){.weights = self->convolution[i],
                               .kernel_size = self->config.kernel_size,
                               .dilation = 1,
                               .silu = true,
                               .state_offset = step->state.recurrent + self->history_offset[i]});
    step->scratch_used = found;
}

static void run(moe_step *step, const moe_mixer *mixer, moe_view out, moe_view in) {
    const kda *self = (const kda *)mixer;
    const moe_kda_config *config = &self->config;
    size_t heads = config->heads, width = heads * config->head_dim;

    moe_view qkv[PROJECTIONS];
    for (size_t i = 0; i < PROJECTIONS; i++)
        qkv[i] = moe_step_scratch(step, width);
    project_and_convolve(step, self, qkv, in);

    moe_view beta = moe_step_scratch(step, heads), decay = moe_step_scratch(step, width);
    moe_view narrow_decay = moe_step_scratch(step, config->head_dim);
    moe_view gate = moe_step_scratch(step, config->full_rank_gate ? width : config->head_dim);
    moe_product products[] = {
        {beta, &self->beta}, {narrow_decay, &self->decay_down}, {gate, &self->gate_down}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));
    moe_step_project(step, decay, narrow_decay, &self->decay_up);

    moe_delta delta = {
        .q = moe_view_heads(qkv[QUERY], heads),
        .k = moe_view_heads(qkv[KEY], heads),
        .v = moe_view_heads(qkv[VALUE], heads),
        .a = moe_view_heads(decay, heads),
        .b = beta,
        .decay_rate = self->decay_rate,
        .decay_bias = self->decay_bias,
        .state_offset = step->state.recurrent + self->memory_offset,
        .decay_by_channel = true,
        .decay_floor = config->decay_floor,
    };
    moe_view mixed = moe_step_scratch(step, width), by_head = moe_view_heads(mixed, heads);
    moe_step_delta_rule(step, by_head, &delta);
    moe_step_norm(step, by_head, by_head, self->norm, step->architecture->epsilon);
    if (!config->full_rank_gate) {
        moe_step_project(step, decay, gate, &self->gate_up); // whose scratch is free again
        gate = decay;
    }
    moe_step_gate(step, mixed, gate, MOE_ACT_SIGMOID);
    moe_step_project(step, out, mixed, &self->output);
}

static void bind_projections(moe_binder *binder, kda *self) {
    static const moe_names WEIGHTS[] = {{"self_attn.q_proj", "attn_q"},
                                        {"self_attn.k_proj", "attn_k"},
                                        {"self_attn.v_proj", "attn_v"}},
                           KERNELS[] =
                               {{"self_attn.q_conv1d|self_attn.q_conv.conv", "ssm_conv1d_q"},
                                {"self_attn.k_conv1d|self_attn.k_conv.conv", "ssm_conv1d_k"},
                                {"self_attn.v_conv1d|self_attn.v_conv.conv", "ssm_conv1d_v"}},
                           FUSED = {"self_attn.qkv_proj", "attn_qkv"},
                           FUSED_KERNELS = {"self_attn.qkv_conv.conv", ""};
    const moe_kda_config *config = &self->config;
    size_t hidden = binder->architecture->hidden, width = config->heads * config->head_dim;
    for (size_t i = 0; i < PROJECTIONS; i++) {
        if (moe_binder_has(binder, FUSED))
            moe_bind_part(binder, &self->projection[i], FUSED, PROJECTIONS * width, i * width,
                          width, hidden);
        else
            moe_bind_matrix(binder, &self->projection[i], WEIGHTS[i], width, hidden);
        if (moe_binder_has(binder, FUSED_KERNELS))
            moe_bind_vector_part(binder, &self->convolution[i], FUSED_KERNELS, PROJECTIONS * width,
                                 i * width, width, config->kernel_size);
        else
            moe_bind_vector(binder, &self->convolution[i], KERNELS[i], width, config->kernel_size,
                            MOE_AS_STORED);
        self->history_offset[i] =
            moe_bind_recurrent(binder, (config->kernel_size - 1) * width * sizeof(float));
    }
}

// mlx-vlm joins the three narrow projections of the input.
static void bind_gates(moe_binder *binder, kda *self) {
    const moe_kda_config *config = &self->config;
    size_t hidden = binder->architecture->hidden, heads = config->heads;
    size_t rank = config->head_dim, width = heads * rank, total = 2 * rank + heads;
    moe_names fused = {"self_attn.fbg_a_proj", ""};
    if (!config->full_rank_gate && moe_binder_has(binder, fused)) {
        moe_bind_part(binder, &self->decay_down, fused, total, 0, rank, hidden);
        moe_bind_part(binder, &self->beta, fused, total, rank, heads, hidden);
        moe_bind_part(binder, &self->gate_down, fused, total, rank + heads, rank, hidden);
    } else {
        moe_bind_sensitive(binder, &self->decay_down, MOE_NAMES("self_attn.f_a_proj", "ssm_f_a"),
                           rank, hidden);
        moe_bind_sensitive(binder, &self->beta, MOE_NAMES("self_attn.b_proj", "ssm_beta"), heads,
                           hidden);
        moe_bind_matrix(binder, &self->gate_down,
                        config->full_rank_gate ? MOE_NAMES("self_attn.g_proj", "ssm_g")
                                               : MOE_NAMES("self_attn.g_a_proj", "ssm_g_a"),
                        config->full_rank_gate ? width : rank, hidden);
    }
    moe_bind_sensitive(binder, &self->decay_up, MOE_NAMES("self_attn.f_b_proj", "ssm_f_b"), width,
                       rank);
    if (!config->full_rank_gate)
        moe_bind_matrix(binder, &self->gate_up, MOE_NAMES("self_attn.g_b_proj", "ssm_g_b"), width,
                        rank);
}

static const moe_mixer *bind(moe_binder *binder, const void *given) {
    const moe_kda_config *config = given;
    kda *self = moe_binder_alloc(binder, 1, sizeof *self);
    if (!self)
        return NULL;
    *self = (kda){.base.run = run, .config = *config};
    size_t hidden = binder->architecture->hidden, heads = config->heads;
    size_t width = heads * config->head_dim;

    bind_projections(binder, self);
    bind_gates(binder, self);
    moe_bind_matrix(binder, &self->output, MOE_NAMES("self_attn.o_proj", "attn_output"), hidden,
                    width);
    // Some checkpoints have more rates than heads, of which the first count.
    moe_names rates = {"self_attn.A_log", "ssm_a"};
    const moe_tensor *stored = moe_binder_find(binder, rates);
    size_t count = stored && stored->rank == 1 ? moe_max(stored->shape[0], heads) : heads;
    moe_bind_vector(binder, &self->decay_rate, rates, 1, count,
                    binder->checkpoint->gguf_tensors ? MOE_AS_STORED : MOE_MINUS_EXP);
    moe_bind_vector(binder, &self->decay_bias, MOE_NAMES("self_attn.dt_bias", "ssm_dt.bias"), 1,
                    width, MOE_AS_STORED);
    moe_bind_vector(binder, &self->norm, MOE_NAMES("self_attn.o_norm", "ssm_norm"), 1,
                    config->head_dim, MOE_AS_STORED);
    self->memory_offset = moe_bind_recurrent(binder, width * config->head_dim * sizeof(float));
    return &self->base;
}

moe_mixer_spec moe_kda(const moe_kda_config *config) {
    return (moe_mixer_spec){bind, config};
}
