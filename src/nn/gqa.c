#include "nn/gqa.h"

static size_t query_outputs(const moe_gqa_config *config) {
    return config->heads * config->head_dim * (config->gated ? 2 : 1);
}

static void bind_bias(moe_binder *binder, const float **bias, moe_names names, size_t width) {
    moe_bind_vector(binder, bias, names, 1, width, MOE_AS_STORED);
}

void moe_gqa_bind(moe_binder *binder, moe_gqa *weights) {
    const moe_gqa_config *config = &binder->architecture->attention;
    size_t hidden = binder->architecture->hidden, width = config->head_dim;
    size_t queries = config->heads * width, keys = config->kv_heads * width;

    moe_names joined = {"", "attn_qkv"};
    if (moe_binder_has(binder, joined)) {
        size_t first_key = query_outputs(config), total = first_key + 2 * keys;
        moe_bind_part(binder, &weights->query, joined, total, 0, first_key, hidden);
        moe_bind_part(binder, &weights->key, joined, total, first_key, keys, hidden);
        moe_bind_part(binder, &weights->value, joined, total, first_key + keys, keys, hidden);
    } else {
        moe_bind_matrix(binder, &weights->query, MOE_NAMES("self_attn.q_proj", "attn_q"),
                        query_outputs(config), hidden);
        moe_bind_matrix(binder, &weights->key, MOE_NAMES("self_attn.k_proj", "attn_k"), keys,
                        hidden);
        moe_bind_matrix(binder, &weights->value, MOE_NAMES("self_attn.v_proj", "attn_v"), keys,
                        hidden);
    }
    moe_bind_matrix(binder, &weights->output, MOE_NAMES("self_attn.o_proj", "attn_output"), hidden,
                    queries);
    if (config->biased) {
        bind_bias(binder, &weights->query_bias, MOE_NAMES("self_attn.q_proj.bias", "attn_q.bias"),
                  query_outputs(config));
        bind_bias(binder, &weights->key_bias, MOE_NAMES("self_attn.k_proj.bias", "attn_k.bias"),
                  keys);
        bind_bias(binder, &weights->value_bias, MOE_NAMES("self_attn.v_proj.bias", "attn_v.bias"),
                  keys);
        bind_bias(binder, &weights->output_bias,
                  MOE_NAMES("self_attn.o_proj.bias", "attn_output.bias"), hidden);
    }
    if (config->qk_norm != MOE_QK_PLAIN) {
        bool whole = config->qk_norm == MOE_QK_NORM_WHOLE;
        moe_bind_norm(binder, &weights->query_norm, MOE_NAMES("self_attn.q_norm", "attn_q_norm"),
                      whole ? queries : width);
        moe_bind_norm(binder, &weights->key_norm, MOE_NAMES("self_attn.k_norm", "attn_k_norm"),
                      whole ? keys : width);
    }
    weights->keys = moe_bind_kv(binder, config->kv_heads, width);
    weights->values = moe_bind_kv(binder, config->kv_heads, width);
    moe_bind_attention(binder, config->heads, width, width);
}

// Takes projected queries or keys to the form in which they meet.
static moe_view prepare(moe_step *step, moe_view flat, size_t heads, const float *norm) {
    const moe_architecture *model = step->architecture;
    const moe_gqa_config *config = &model->attention;
    moe_view x = moe_view_part(moe_view_heads(flat, heads), 0, config->head_dim);
    if (config->qk_norm != MOE_QK_PLAIN) {
        moe_view normed = config->qk_norm == MOE_QK_NORM_WHOLE ? flat : x;
        MOE_OP(step, norm, normed, normed, norm, model->epsilon);
    }
    if (config->clip > 0)
        MOE_OP(step, clamp, x, -config->clip, config->clip);
    MOE_OP(step, rope, moe_view_part(x, 0, model->rope.width), step->angles, model->rope.pairs);
    return x;
}

// Projects and stores the keys and values. Queries, if `q` has data, come from the same product.
static void project(moe_step *step, const moe_gqa *weights, moe_view q, moe_view in) {
    const moe_gqa_config *config = &step->architecture->attention;
    moe_view k = moe_step_scratch(step, config->kv_heads * config->head_dim);
    moe_view v = moe_step_scratch(step, k.width);
    moe_product products[] = {{k, &weights->key}, {v, &weights->value}, {q, &weights->query}};
    MOE_OP(step, matmul, in, products, q.data ? 3 : 2);
    if (config->biased) {
        MOE_OP(step, add_bias, k, weights->key_bias);
        MOE_OP(step, add_bias, v, weights->value_bias);
    }
    if (config->clip > 0)
        MOE_OP(step, clamp, v, -config->clip, config->clip);
    k = prepare(step, k, config->kv_heads, weights->key_norm);
    MOE_OP(step, kv_store, moe_step_kv(step, weights->keys), k);
    MOE_OP(step, kv_store, moe_step_kv(step, weights->values), moe_view_heads(v, config->kv_heads));
}

void moe_gqa_store(moe_step *step, const moe_gqa *weights, moe_view in) {
    project(step, weights, (moe_view){0}, in);
}

void moe_gqa_run(moe_step *step, const moe_gqa *weights, moe_view out, moe_view in,
                 moe_selected_groups selected) {
    const moe_gqa_config *config = &step->architecture->attention;
    size_t width = config->head_dim;

    moe_view q = moe_step_scratch(step, query_outputs(config));
    project(step, weights, q, in);
    if (config->biased)
        MOE_OP(step, add_bias, q, weights->query_bias);
    q = prepare(step, q, config->heads, weights->query_norm);

    moe_kv keys = moe_step_kv(step, weights->keys);
    moe_kv values = moe_step_kv(step, weights->values);
    moe_view mixed = moe_step_scratch(step, config->heads * width);
    moe_view heads = moe_view_heads(mixed, config->heads);
    MOE_OP(step, attention_selected, heads, q, keys, values, config->scale, selected);
    if (config->gated)
        MOE_OP(step, gate, heads, heads, moe_view_part(q, width, width), MOE_GATE_SIGMOID);
    moe_step_project(step, out, mixed, &weights->output);
    if (config->biased)
        MOE_OP(step, add_bias, out, weights->output_bias);
}
