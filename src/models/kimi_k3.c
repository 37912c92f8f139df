// Moonshot's Kimi K3: Kimi Linear with latent experts, SiTU in every MLP, and attention over depth
// in place of the residual sum. The layers form blocks, and a stream holds each finished block's
// sum, with the running sum after them. Every sublayer reads its own softmax mix of those.
#include "models/kimi_linear.h"
#include "nn/feed_forward.h"

enum { MAX_BLOCKS = 64 };

typedef struct {
    const float *query, *key_norm; // a GGUF file holds their product, and no norm
} depth_attention;

typedef struct {
    moe_layer base;
    size_t blocks; // that are finished when the layer begins
    bool starts_block;
    depth_attention before_mixer, before_mlp;
    const float *mixer_norm;
    const moe_mixer *mixer;
    moe_feed_forward mlp;
} depth_layer;

typedef struct {
    depth_attention mix;
    const float *norm;
} depth_end;

static moe_view stream(const moe_step *step, moe_view hidden_states, size_t index) {
    size_t hidden = step->architecture->hidden;
    return moe_view_part(hidden_states, index * hidden, hidden);
}

static void mix_streams(moe_step *step, const depth_attention *weights, moe_view out,
                        moe_view hidden_states, size_t count) {
    moe_view streams = moe_view_heads(moe_view_part(hidden_states, 0, count * out.width), count);
    MOE_OP(step, attend_streams, out, streams,
           &(moe_stream_attention){weights->query, weights->key_norm, 1,
                                   step->architecture->epsilon, false});
}

static void run(moe_step *step, const moe_layer *base, const moe_layer *next,
                moe_view hidden_states) {
    const depth_layer *layer = (const depth_layer *)base;
    size_t running = layer->blocks + layer->starts_block, found = step->scratch_used;
    float epsilon = step->architecture->epsilon;
    moe_view in = moe_step_scratch(step, step->architecture->hidden);
    moe_view update = moe_step_scratch(step, in.width);
    mix_streams(step, &layer->before_mixer, in, hidden_states, layer->blocks + 1);
    moe_sparse_mlp_prefetch_first(step, base->experts || !next ? base->experts : next->experts, in);
    moe_step_norm(step, in, in, layer->mixer_norm, epsilon);
    layer->mixer->run(step, layer->mixer, update, in);
    if (layer->starts_block)
        MOE_OP(step, copy, stream(step, hidden_states, running), update);
    else
        MOE_OP(step, add, stream(step, hidden_states, running), update, 1);
    step->scratch_used = found;

    hidden_states = moe_step_drop_unread(step, hidden_states);
    if (!step->rows)
        return;
    in = moe_step_scratch(step, in.width);
    update = moe_step_scratch(step, in.width);
    mix_streams(step, &layer->before_mlp, in, hidden_states, running + 1);
    moe_feed_forward_run(step, &layer->mlp, next, update, in);
    MOE_OP(step, add, stream(step, hidden_states, running), update, 1);
}

static void run_end(moe_step *step, const void *given, moe_view hidden, moe_view hidden_states) {
    const depth_end *end = given;
    mix_streams(step, &end->mix, hidden, hidden_states, step->architecture->streams);
    moe_step_norm(step, hidden, hidden, end->norm, step->architecture->epsilon);
}

static void read_shape(const moe_config *config, moe_architecture *shape) {
    size_t blocks = moe_ceil_div(shape->layers, moe_config_size(config, "attn_res_block_size"));
    if (blocks > MAX_BLOCKS)
        moe_config_refuse(config, "attn_res_block_size");
    shape->streams = blocks + 1;
    moe_config_require(config, moe_config_has(config, "hidden_act"), "hidden_act must be given");
}

static void bind_depth_attention(moe_binder *binder, depth_attention *weights, moe_names query,
                                 const char *key_norm) {
    size_t hidden = binder->architecture->hidden;
    moe_bind_vector(binder, &weights->query, query, 1, hidden, MOE_AS_STORED);
    if (!binder->checkpoint->gguf_tensors)
        moe_bind_norm(binder, &weights->key_norm, MOE_NAMES(key_norm, ""), hidden);
}

static const moe_mixer *bind_mixer(moe_binder *binder, const moe_config *config) {
    if (moe_kimi_is_linear(config, binder->layer)) {
        moe_kda_config linear = moe_config_kda(config);
        linear.full_rank_gate = moe_binder_has(binder, MOE_NAMES("self_attn.g_proj", "ssm_g"));
        return moe_kda(&linear).bind(binder, &linear);
    }
    moe_mla_config attention = moe_config_unrotated_mla(config);
    attention.gated = moe_config_flag(config, "mla_use_output_gate", false);
    return moe_mla(&attention).bind(binder, &attention);
}

static void bind_mlp(moe_binder *binder, const moe_config *config, depth_layer *layer) {
    moe_sparse_mlp_config sparse = {0};
    moe_mlp_config dense = {0};
    if (moe_config_is_sparse(config, binder)) {
        sparse = moe_config_sigmoid_experts(config, "moe_intermediate_size");
        sparse.latent_size = moe_config_count(config, "routed_expert_hidden_size", 0);
        sparse.latent_norm = moe_config_flag(config, "latent_moe_use_norm", false);
    } else {
        dense = moe_config_mlp(config);
    }
    layer->base.experts = moe_feed_forward_bind(binder, &layer->mlp, &sparse, &dense);
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    size_t block_size = moe_config_size(config, "attn_res_block_size");
    depth_layer *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    *layer = (depth_layer){.base.run = run,
                           .blocks = moe_ceil_div(binder->layer, block_size),
                           .starts_block = binder->layer % block_size == 0};
    bind_depth_attention(
        binder, &layer->before_mixer,
        MOE_NAMES("self_attention_res_proj|self_attention_res.proj_weight", "attn_res_score"),
        "self_attention_res_norm|self_attention_res.norm_weight");
    moe_bind_norm(binder, &layer->mixer_norm, MOE_NAMES("input_layernorm", "attn_norm"),
                  binder->architecture->hidden);
    layer->mixer = bind_mixer(binder, config);
    bind_depth_attention(binder, &layer->before_mlp,
                         MOE_NAMES("mlp_res_proj|mlp_res.proj_weight", "ffn_res_score"),
                         "mlp_res_norm|mlp_res.norm_weight");
    bind_mlp(binder, config, layer);
    return moe_failed(binder->error) ? NULL : &layer->base;
}

static const void *bind_end(moe_binder *binder, const moe_config *config) {
    (void)config;
    depth_end *end = moe_binder_alloc(binder, 1, sizeof *end);
    if (!end)
        return NULL;
    bind_depth_attention(
        binder, &end->mix,
        MOE_NAMES("output_attn_res_proj|output_attn_res.proj_weight", "output_res_score"),
        "output_attn_res_norm|output_attn_res.norm_weight");
    moe_bind_norm(binder, &end->norm, MOE_NAMES("norm", "output_norm"),
                  binder->architecture->hidden);
    return end;
}

static void translate_gguf(moe_gguf_translator *t) {
    moe_kimi_linear_translate_gguf(t);
    moe_gguf_set_text(t, "hidden_act", "situ");
    moe_gguf_set_flag(t, "mla_use_output_gate", moe_gguf_has_tensor_ending(t, ".attn_gate.weight"));
    moe_gguf_set_flag(t, "latent_moe_use_norm",
                      moe_gguf_has_tensor_ending(t, ".ffn_routed_norm.weight"));
}

static const moe_gguf_key GGUF_KEYS[] = {
    {"expert_latent_length", "routed_expert_hidden_size"},
    {"activation.situ_beta", "activation_situ_beta"},
    {"activation.situ_linear_beta", "activation_situ_linear_beta"},
    {"attn_res.block_size", "attn_res_block_size"},
    {0},
};

// As in mlx-lm; transformers lacks this family.
static const moe_default DEFAULTS[] = {
    {"max_position_embeddings", 1048576}, {"rms_norm_eps", 1e-5}, {"num_experts_per_tok", 16}, {0}};

const moe_family moe_family_kimi_k3 = {
    .model_type = "kimi_k3",
    .aliases = MOE_KIMI_LINEAR_ALIASES,
    .defaults = DEFAULTS,
    .gguf_architecture = "kimi-k3",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .tensors = MOE_KIMI_LINEAR_TENSORS,
    .read_shape = read_shape,
    .bind_layer = bind_layer,
    .bind_end = bind_end,
    .run_end = run_end,
};
