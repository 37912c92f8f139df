#include "nn/gqa.h"

#include "nn/rollback_log.h"

enum { QUERY, KEY, VALUE, PROJECTIONS };

typedef struct {
    moe_mixer base;
    moe_gqa_config config;
    moe_rope rope;
    moe_matrix projection[PROJECTIONS], output;
    const float *bias[PROJECTIONS], *output_bias;
    const float *query_norm, *key_norm, *sinks;
    moe_layer_kv keys, values;
} gqa;

static size_t query_outputs(const moe_gqa_config *config) {
    return config->heads * config->head_dim * (config->gated ? 2 : 1);
}

// Takes projected queries or keys to the form in which they meet.
static moe_view prepare(moe_step *step, const gqa *self, moe_view flat, size_t heads,
                        const float *norm) {
    const moe_gqa_config *config = &self->config;
    moe_view x = moe_view_part(moe_view_heads(flat, heads), 0, config->head_dim);
    if (config->qk_norm != MOE_QK_PLAIN) {
        moe_view normed = config->qk_norm == MOE_QK_NORM_WHOLE ? flat : x;
        moe_step_norm(step, normed, normed, norm, step->architecture->epsilon);
    }
    if (config->clip > 0)
        MOE_OP(step, clamp, x, -config->clip, config->clip);
    moe_rope_apply(step, self->rope, x);
    return x;
}

// Projects and stores the keys and values. Queries, if `q` has a width, come from the same product.
static moe_attention project(moe_step *step, const gqa *self, moe_view q, moe_view in) {
    const moe_gqa_config *config = &self->config;
    moe_view k = moe_step_scratch(step, config->kv_heads * config->head_dim);
    moe_view v = moe_step_scratch(step, k.width);
    moe_product products[PROJECTIONS] = {{k, &self->projection[KEY]}};
    size_t count = 1;
    if (!config->keys_as_values)
        products[count++] = (moe_product){v, &self->projection[VALUE]};
    if (q.width)
        products[count++] = (moe_product){q, &self->projection[QUERY]};
    MOE_OP(step, matmul, in, products, count);
    if (config->qkv_bias)
        MOE_OP(step, add_bias, k, self->bias[KEY]);
    if (config->keys_as_values)
        MOE_OP(step, copy, v, k);
    else if (config->qkv_bias)
        MOE_OP(step, add_bias, v, self->bias[VALUE]);
    v = moe_view_heads(v, config->kv_heads);
    if (config->value_norm)
        moe_step_norm(step, v, v, NULL, step->architecture->epsilon);
    if (config->clip > 0)
        MOE_OP(step, clamp, v, -config->clip, config->clip);
    k = prepare(step, self, k, config->kv_heads, self->key_norm);
    moe_attention attention = {.scale = config->scale};
    attention.keys = moe_step_kv_store(step, self->keys, k);
    attention.values = moe_step_kv_store(step, self->values, v);
    return attention;
}

static void store(moe_step *step, const moe_mixer *mixer, moe_view in) {
    project(step, (const gqa *)mixer, (moe_view){0}, in);
}

void moe_gqa_run_selected(moe_step *step, const moe_mixer *mixer, moe_view out, moe_view in,
                          moe_selected_groups selected) {
    const gqa *self = (const gqa *)mixer;
    const moe_gqa_config *config = &self->config;
    size_t width = config->head_dim;

    moe_view q = moe_step_scratch(step, query_outputs(config));
    moe_attention attention = project(step, self, q, in);
    attention.selected = selected;
    attention.sinks = moe_view_repeated(self->sinks, step->rows, 1, config->heads);
    if (config->qkv_bias)
        MOE_OP(step, add_bias, q, self->bias[QUERY]);
    q = prepare(step, self, q, config->heads, self->query_norm);

    moe_view mixed = moe_step_scratch(step, config->heads * width);
    moe_view heads = moe_view_heads(mixed, config->heads);
    MOE_OP(step, attention, heads, q, &attention);
    if (config->gated)
        moe_step_gate(step, heads, moe_view_part(q, width, width), MOE_ACT_SIGMOID);
    moe_step_project(step, out, mixed, &self->output);
    if (config->output_bias)
        MOE_OP(step, add_bias, out, self->output_bias);
}

static void run(moe_step *step, const moe_mixer *mixer, moe_view out, moe_view in) {
    moe_gqa_run_selected(step, mixer, out, in, (moe_selected_groups){0});
}

// A GGUF file may hold the three projections as one.
static void bind_projections(moe_binder *binder, gqa *self) {
    static const moe_names WEIGHTS[] = {{"self_attn.q_proj", "attn_q"},
                                        {"self_attn.k_proj", "attn_k"},
                                        {"self_attn.v_proj", "attn_v"}},
                           BIASES[] = {{"self_attn.q_proj.bias", "attn_q.bias"},
                                       {"self_attn.k_proj.bias", "attn_k.bias"},
                                       {"self_attn.v_proj.bias", "attn_v.bias"}},
                           FUSED = {"", "attn_qkv"}, FUSED_BIAS = {"", "attn_qkv.bias"},
                           OUTPUT_BIAS = {"self_attn.o_proj.bias", "attn_output.bias"};
    moe_gqa_config *config = &self->config;
    size_t hidden = binder->architecture->hidden, keys = config->kv_heads * config->head_dim;
    const size_t rows[] = {query_outputs(config), keys, keys}, total = rows[QUERY] + 2 * keys;
    size_t count = config->keys_as_values ? VALUE : PROJECTIONS;
    bool fused = moe_binder_has(binder, FUSED), fused_bias = moe_binder_has(binder, FUSED_BIAS);
    if (binder->checkpoint->gguf_tensors) {
        config->qkv_bias = fused_bias || moe_binder_has(binder, BIASES[QUERY]);
        config->output_bias = moe_binder_has(binder, OUTPUT_BIAS);
    }
    for (size_t i = 0, first = 0; i < count; first += rows[i++])
        if (fused)
            moe_bind_part(binder, &self->projection[i], FUSED, total, first, rows[i], hidden);
        else
            moe_bind_matrix(binder, &self->projection[i], WEIGHTS[i], rows[i], hidden);
    moe_bind_matrix(binder, &self->output, MOE_NAMES("self_attn.o_proj", "attn_output"), hidden,
                    config->heads * config->head_dim);
    for (size_t i = 0, first = 0; config->qkv_bias && i < count; first += rows[i++])
        if (fused_bias)
            moe_bind_vector_part(binder, &self->bias[i], FUSED_BIAS, total, first, rows[i], 1);
        else
            moe_bind_vector(binder, &self->bias[i], BIASES[i], 1, rows[i], MOE_AS_STORED);
    if (config->output_bias)
        moe_bind_vector(binder, &self->output_bias, OUTPUT_BIAS, 1, hidden, MOE_AS_STORED);
}

static const moe_mixer *bind(moe_binder *binder, const void *given) {
    const moe_gqa_config *config = given;
    gqa *self = moe_binder_alloc(binder, 1, sizeof *self);
    if (!self)
        return NULL;
    *self = (gqa){{run, store}, *config, .rope = moe_bind_rope(binder, &config->rope)};
    size_t width = config->head_dim;
    bind_projections(binder, self);
    if (config->qk_norm != MOE_QK_PLAIN) {
        bool whole = config->qk_norm == MOE_QK_NORM_WHOLE;
        moe_bind_norm(binder, &self->query_norm, MOE_NAMES("self_attn.q_norm", "attn_q_norm"),
                      (whole ? config->heads : 1) * width);
        moe_bind_norm(binder, &self->key_norm, MOE_NAMES("self_attn.k_norm", "attn_k_norm"),
                      (whole ? config->kv_heads : 1) * width);
    }
    if (config->sinks)
        moe_bind_vector(binder, &self->sinks, MOE_NAMES("self_attn.sinks", "attn_sinks"), 1,
                        config->heads, MOE_AS_STORED);
    self->keys = moe_bind_window_kv(binder, config->kv_heads, width, config->window);
    self->values = moe_bind_window_kv(binder, config->kv_heads, width, config->window);
    moe_bind_attention(binder, config->heads, width, width);
    return &self->base;
}

moe_mixer_spec moe_gqa(const moe_gqa_config *config) {
    return (moe_mixer_spec){bind, config};
}
