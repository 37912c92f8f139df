#include "nn/mla.h"

// The two inner norms do not follow the config's rms_norm_eps.
static const float INNER_EPSILON = 1e-6F;

static void bind_head_maps(moe_binder *binder, moe_mla *weights) {
    const moe_mla_config *config = &binder->architecture->latent;
    moe_names apart = {"self_attn.embed_q", "attn_k_b"};
    if (moe_binder_has(binder, apart)) {
        moe_bind_heads(binder, &weights->keys, apart, config->heads, config->latent,
                       config->key_width);
        moe_bind_heads(binder, &weights->values, MOE_NAMES("self_attn.unembed_out", "attn_v_b"),
                       config->heads, config->value_width, config->latent);
        weights->into_latent = (moe_head_weights){&weights->keys, 0, config->latent, false};
        weights->out_of_latent =
            (moe_head_weights){&weights->values, 0, config->value_width, false};
        return;
    }
    size_t head_rows = config->key_width + config->value_width;
    moe_matrix *both = &weights->keys_and_values;
    moe_bind_matrix(binder, both, MOE_NAMES("self_attn.kv_b_proj", "attn_kv_b"),
                    config->heads * head_rows, config->latent);
    weights->into_latent = (moe_head_weights){both, 0, head_rows, true};
    weights->out_of_latent = (moe_head_weights){both, config->key_width, head_rows, false};
}

void moe_mla_bind(moe_binder *binder, moe_mla *weights) {
    const moe_mla_config *config = &binder->architecture->latent;
    size_t hidden = binder->architecture->hidden, rotated = binder->architecture->rope.width;
    size_t queries = config->heads * (config->key_width + rotated), rank = config->query_rank;

    if (rank) {
        moe_bind_matrix(binder, &weights->query_down, MOE_NAMES("self_attn.q_a_proj", "attn_q_a"),
                        rank, hidden);
        moe_bind_norm(binder, &weights->query_norm,
                      MOE_NAMES("self_attn.q_a_layernorm", "attn_q_a_norm"), rank);
        moe_bind_matrix(binder, &weights->query, MOE_NAMES("self_attn.q_b_proj", "attn_q_b"),
                        queries, rank);
    } else {
        moe_bind_matrix(binder, &weights->query, MOE_NAMES("self_attn.q_proj", "attn_q"), queries,
                        hidden);
    }
    moe_bind_matrix(binder, &weights->latent,
                    MOE_NAMES("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"),
                    config->latent + rotated, hidden);
    moe_bind_norm(binder, &weights->latent_norm,
                  MOE_NAMES("self_attn.kv_a_layernorm", "attn_kv_a_norm"), config->latent);
    bind_head_maps(binder, weights);
    moe_bind_matrix(binder, &weights->output, MOE_NAMES("self_attn.o_proj", "attn_output"), hidden,
                    config->heads * config->value_width);

    weights->cache = moe_bind_kv(binder, 1, config->latent + rotated);
    moe_bind_attention(binder, config->heads, config->latent + rotated, config->latent);
}

static void project(moe_step *step, const moe_mla *weights, moe_view q, moe_view key, moe_view in) {
    size_t rank = step->architecture->latent.query_rank;
    moe_view narrow = moe_step_scratch(step, rank);
    moe_product products[] = {{key, &weights->latent},
                              {rank ? narrow : q, rank ? &weights->query_down : &weights->query}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));
    if (rank) {
        MOE_OP(step, norm, narrow, narrow, weights->query_norm, INNER_EPSILON);
        moe_step_project(step, q, narrow, &weights->query);
    }
}

static void keep(moe_step *step, const moe_mla *weights, moe_view key) {
    const moe_rope_config *rope = &step->architecture->rope;
    size_t latent = step->architecture->latent.latent;
    moe_view compressed = moe_view_part(key, 0, latent);
    MOE_OP(step, norm, compressed, compressed, weights->latent_norm, INNER_EPSILON);
    MOE_OP(step, rope, moe_view_part(key, latent, rope->width), step->angles, rope->pairs);
    MOE_OP(step, kv_store, moe_step_kv(step, weights->cache), key);
}

void moe_mla_store(moe_step *step, const moe_mla *weights, moe_view in) {
    moe_view key = moe_step_scratch(step, weights->cache.width);
    moe_step_project(step, key, in, &weights->latent);
    keep(step, weights, key);
}

void moe_mla_run(moe_step *step, const moe_mla *weights, moe_view out, moe_view in) {
    const moe_mla_config *config = &step->architecture->latent;
    const moe_rope_config *rope = &step->architecture->rope;
    size_t heads = config->heads, latent = config->latent;

    moe_view q = moe_step_scratch(step, heads * (config->key_width + rope->width));
    moe_view key = moe_step_scratch(step, latent + rope->width);
    project(step, weights, q, key, in);
    keep(step, weights, key);

    q = moe_view_heads(q, heads);
    moe_view carried = moe_view_heads(moe_step_scratch(step, heads * key.width), heads);
    moe_view rotating = moe_view_part(carried, latent, rope->width);
    MOE_OP(step, matmul_heads, moe_view_part(carried, 0, latent),
           moe_view_part(q, 0, config->key_width), &weights->into_latent);
    MOE_OP(step, copy, rotating, moe_view_part(q, config->key_width, rope->width));
    MOE_OP(step, rope, rotating, step->angles, rope->pairs);

    moe_view mixed = moe_view_heads(moe_step_scratch(step, heads * latent), heads);
    moe_view values = moe_step_scratch(step, heads * config->value_width);
    moe_kv cache = moe_step_kv(step, weights->cache);
    MOE_OP(step, attention, mixed, carried, cache, cache, config->scale);
    MOE_OP(step, matmul_heads, moe_view_heads(values, heads), mixed, &weights->out_of_latent);
    moe_step_project(step, out, values, &weights->output);
}
