#include "nn/mla.h"

typedef struct {
    moe_mixer base;
    moe_mla_config config;
    moe_rope rope;
    moe_matrix query_down, query; // the first only with a query rank
    moe_matrix latent, gate, output;
    const float *query_norm, *latent_norm;
    // Checkpoints hold each head's [key | value] rows together, or the two apart with the key's
    // half already transposed.
    moe_matrix keys_and_values, keys, values;
    moe_head_weights into_latent, out_of_latent;
    moe_layer_kv cache;
    moe_dsa indexer;
} mla;

// Returns the low-rank form of the queries.
static moe_view project(moe_step *step, const mla *self, moe_view q, moe_view key, moe_view in) {
    size_t rank = self->config.query_rank;
    moe_view narrow = moe_step_scratch(step, rank);
    moe_product products[] = {{key, &self->latent},
                              {rank ? narrow : q, rank ? &self->query_down : &self->query}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));
    if (rank) {
        moe_step_norm(step, narrow, narrow, self->query_norm, self->config.epsilon);
        moe_step_project(step, q, narrow, &self->query);
    }
    return narrow;
}

static void cache_key(moe_step *step, const mla *self, moe_view key) {
    moe_view compressed = moe_view_part(key, 0, self->config.latent);
    moe_step_norm(step, compressed, compressed, self->latent_norm, self->config.epsilon);
    moe_rope_apply(step, self->rope, moe_view_part(key, compressed.width, self->rope.width));
    MOE_OP(step, kv_store, moe_step_kv(step, self->cache), key);
}

static void store(moe_step *step, const moe_mixer *mixer, moe_view in) {
    const mla *self = (const mla *)mixer;
    moe_view key = moe_step_scratch(step, self->cache.width);
    moe_step_project(step, key, in, &self->latent);
    cache_key(step, self, key);
    moe_dsa_store(step, &self->indexer, in);
}

static void run(moe_step *step, const moe_mixer *mixer, moe_view out, moe_view in) {
    const mla *self = (const mla *)mixer;
    const moe_mla_config *config = &self->config;
    size_t heads = config->heads, latent = config->latent, rotated = config->rope.width;

    moe_view q = moe_step_scratch(step, heads * (config->key_width + rotated));
    moe_view key = moe_step_scratch(step, latent + rotated);
    moe_view narrow = project(step, self, q, key, in);
    cache_key(step, self, key);
    moe_selected_groups selected = moe_dsa_select(step, &self->indexer, in, narrow);

    q = moe_view_heads(q, heads);
    moe_view absorbed = moe_view_heads(moe_step_scratch(step, heads * key.width), heads);
    moe_view rotating = moe_view_part(absorbed, latent, rotated);
    MOE_OP(step, matmul_heads, moe_view_part(absorbed, 0, latent),
           moe_view_part(q, 0, config->key_width), &self->into_latent);
    if (rotated)
        MOE_OP(step, copy, rotating, moe_view_part(q, config->key_width, rotated));
    moe_rope_apply(step, self->rope, rotating);

    moe_view mixed = moe_view_heads(moe_step_scratch(step, heads * latent), heads);
    moe_view values = moe_step_scratch(step, heads * config->value_width);
    moe_kv cache = moe_step_kv(step, self->cache);
    MOE_OP(step, attention, mixed, absorbed,
           &(moe_attention){
               .keys = cache, .values = cache, .scale = config->scale, .selected = selected});
    MOE_OP(step, matmul_heads, moe_view_heads(values, heads), mixed, &self->out_of_latent);
    if (config->gated) {
        moe_view gate = moe_step_scratch(step, values.width);
        moe_step_project(step, gate, in, &self->gate);
        moe_step_gate(step, values, gate, MOE_ACT_SIGMOID);
    }
    moe_step_project(step, out, values, &self->output);
}

static void bind_head_maps(moe_binder *binder, mla *self) {
    const moe_mla_config *config = &self->config;
    moe_names apart = {"self_attn.embed_q", "attn_k_b"},
              together = {"self_attn.kv_b_proj", "attn_kv_b"};
    if (moe_binder_has(binder, apart)) {
        moe_bind_heads(binder, &self->keys, apart, config->heads, config->latent,
                       config->key_width);
        moe_bind_heads(binder, &self->values, MOE_NAMES("self_attn.unembed_out", "attn_v_b"),
                       config->heads, config->value_width, config->latent);
        moe_binder_skip(binder, together); // some files have both forms
        self->into_latent = (moe_head_weights){&self->keys, 0, config->latent, false};
        self->out_of_latent = (moe_head_weights){&self->values, 0, config->value_width, false};
        return;
    }
    size_t head_rows = config->key_width + config->value_width;
    moe_matrix *both = &self->keys_and_values;
    moe_bind_matrix(binder, both, together, config->heads * head_rows, config->latent);
    self->into_latent = (moe_head_weights){both, 0, head_rows, true};
    self->out_of_latent = (moe_head_weights){both, config->key_width, head_rows, false};
}

static const moe_mixer *bind(moe_binder *binder, const void *given) {
    const moe_mla_config *config = given;
    mla *self = moe_binder_alloc(binder, 1, sizeof *self);
    if (!self)
        return NULL;
    *self = (mla){.base = {run, store}, .config = *config};
    if (!config->unrotated)
        self->rope = moe_bind_rope(binder, &config->rope);
    size_t hidden = binder->architecture->hidden, rotated = config->rope.width;
    size_t queries = config->heads * (config->key_width + rotated), rank = config->query_rank;

    // mlx-vlm may join the two projections of the input.
    moe_names joined = {"self_attn.qkv_a_proj", ""};
    bool fused = rank && moe_binder_has(binder, joined);
    size_t keys = config->latent + rotated;
    if (rank) {
        if (fused)
            moe_bind_part(binder, &self->query_down, joined, rank + keys, 0, rank, hidden);
        else
            moe_bind_matrix(binder, &self->query_down, MOE_NAMES("self_attn.q_a_proj", "attn_q_a"),
                            rank, hidden);
        moe_bind_norm(binder, &self->query_norm,
                      MOE_NAMES("self_attn.q_a_layernorm", "attn_q_a_norm"), rank);
        moe_bind_matrix(binder, &self->query, MOE_NAMES("self_attn.q_b_proj", "attn_q_b"), queries,
                        rank);
    } else {
        moe_bind_matrix(binder, &self->query, MOE_NAMES("self_attn.q_proj", "attn_q"), queries,
                        hidden);
    }
    if (fused)
        moe_bind_part(binder, &self->latent, joined, rank + keys, rank, keys, hidden);
    else
        moe_bind_matrix(binder, &self->latent,
                        MOE_NAMES("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"), keys, hidden);
    moe_bind_norm(binder, &self->latent_norm,
                  MOE_NAMES("self_attn.kv_a_layernorm", "attn_kv_a_norm"), config->latent);
    bind_head_maps(binder, self);
    if (config->gated)
        moe_bind_matrix(binder, &self->gate, MOE_NAMES("self_attn.g_proj", "attn_gate"),
                        config->heads * config->value_width, hidden);
    moe_bind_matrix(binder, &self->output, MOE_NAMES("self_attn.o_proj", "attn_output"), hidden,
                    config->heads * config->value_width);

    moe_dsa_bind(binder, &self->indexer, &config->indexer, self->rope, rank);

    self->cache = moe_bind_kv(binder, 1, config->latent + rotated);
    moe_bind_attention(binder, config->heads, config->latent + rotated, config->latent);
    return &self->base;
}

moe_mixer_spec moe_mla(const moe_mla_config *config) {
    return (moe_mixer_spec){bind, config};
}
