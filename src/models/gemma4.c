// Google's Gemma 4. Five layers in six have a sliding window, and the sixth has wider heads. Every
// block has a norm on its output too, and the experts run beside a dense MLP.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "models/block_config.h"
#include "models/family.h"

enum { WINDOW_PERIOD = 6 };

typedef struct {
    moe_layer base;
    const moe_mixer *attention;
    moe_mlp dense;
    moe_sparse_mlp sparse; // its `norm` is the router's
    const float *before_attention, *after_attention, *before_dense, *after_both;
    const float *after_dense, *before_experts, *after_experts; // only with experts
    const float *output_scale;
} gemma_layer;

static moe_view normed(moe_step *step, moe_view in, const float *weight) {
    moe_view out = moe_step_scratch(step, in.width);
    moe_step_norm(step, out, in, weight, step->architecture->epsilon);
    return out;
}

static void add_normed(moe_step *step, moe_view sum, moe_view update, const float *weight) {
    moe_step_norm(step, update, update, weight, step->architecture->epsilon);
    MOE_OP(step, add, sum, update, 1);
}

static void router_input(moe_step *step, const moe_sparse_mlp *mlp, moe_view out,
                         moe_view residual) {
    MOE_OP(step, norm, out, residual,
           &(moe_norm){.weight = mlp->norm,
                       .epsilon = step->architecture->epsilon,
                       .factor = 1 / sqrtf((float)residual.width)});
}

// The dense MLP runs while the experts are read.
static void run_both_mlps(moe_step *step, const gemma_layer *layer, const moe_sparse_mlp *next,
                          moe_view out, moe_view residual) {
    moe_view in = normed(step, residual, layer->before_experts);
    moe_view other = moe_step_scratch(step, residual.width);
    next = moe_sparse_mlp_to_prefetch(step, &layer->sparse, next);
    if (next)
        router_input(step, next, out, residual);
    router_input(step, &layer->sparse, other, residual);
    moe_routed routed = moe_sparse_mlp_start(step, &layer->sparse, next, in, other, out);

    moe_step_norm(step, other, residual, layer->before_dense, step->architecture->epsilon);
    moe_mlp_run(step, &layer->dense, out, other);
    moe_step_norm(step, out, out, layer->after_dense, step->architecture->epsilon);

    moe_sparse_mlp_finish(step, &layer->sparse, &routed, other);
    add_normed(step, out, other, layer->after_experts);
}

static void run(moe_step *step, const moe_layer *base, const moe_layer *next, moe_view residual) {
    const gemma_layer *layer = (const gemma_layer *)base;
    moe_sparse_mlp_prefetch_first(step, base->experts, residual);
    size_t found = step->scratch_used;
    moe_view update = moe_step_scratch(step, residual.width);
    layer->attention->run(step, layer->attention, update,
                          normed(step, residual, layer->before_attention));
    add_normed(step, residual, update, layer->after_attention);
    step->scratch_used = found;

    residual = moe_step_drop_unread(step, residual);
    if (!step->rows)
        return;
    update = moe_step_scratch(step, residual.width);
    if (base->experts)
        run_both_mlps(step, layer, next ? next->experts : NULL, update, residual);
    else
        moe_mlp_run(step, &layer->dense, update, normed(step, residual, layer->before_dense));
    add_normed(step, residual, update, layer->after_both);
    moe_step_gate(step, residual, moe_view_repeated(layer->output_scale, step->rows, 1, 1),
                  MOE_ACT_IDENTITY);
}

static void read_shape(const moe_config *config, moe_architecture *shape) {
    shape->embedding_scale = (float)sqrt((double)shape->hidden);
    shape->logit_cap = (float)moe_config_number(config, "final_logit_softcapping", 0);
    // The models for phones, E2B and E4B, have both.
    if (moe_config_count(config, "hidden_size_per_layer_input", 0))
        moe_config_refuse(config, "hidden_size_per_layer_input");
    if (moe_config_count(config, "num_kv_shared_layers", 0))
        moe_config_refuse(config, "num_kv_shared_layers");
    if (moe_config_has(config, "rope_scaling"))
        moe_config_refuse(config, "rope_scaling");
    moe_config_expect_text(config, "use_bidirectional_attention", "vision");
    moe_config_expect_text(config, "hidden_activation", "gelu_pytorch_tanh");
}

// "Proportional" RoPE has the frequencies of a whole head, but only its first pairs turn.
static moe_rope_config read_rope(const moe_config *config, size_t head_dim, bool windowed) {
    moe_config all = moe_config_section(config, "rope_parameters");
    moe_config own = moe_config_section(&all, windowed ? "sliding_attention" : "full_attention");
    moe_config_require(config, own.values || !all.values,
                       "rope_parameters must have a part for each kind of layer");
    moe_rope_config rope = {.width = head_dim, .factor = 1, .magnitude = 1, .undivided = windowed};
    rope.theta = moe_config_number(&own, "rope_theta", windowed ? 1e4 : 1e6);
    const char *type =
        moe_config_text(&own, "rope_type", windowed || own.values ? "default" : "proportional");
    if (strcmp(type, "proportional") == 0) {
        double share = moe_config_number(&own, "partial_rotary_factor", own.values ? 1 : 0.25);
        rope.still_pairs = head_dim / 2 - (size_t)(fmin(share, 1) * (double)head_dim / 2);
    } else if (strcmp(type, "linear") != 0 && strcmp(type, "default") != 0) {
        moe_config_refuse(&own, "rope_type");
    }
    if (strcmp(type, "default") != 0) {
        rope.scaling = MOE_ROPE_LINEAR;
        rope.factor = moe_config_number(&own, "factor", 1);
    }
    moe_config_require(config, head_dim % 2 == 0 && rope.theta > 1 && rope.factor > 0,
                       "head_dim must be even, rope_theta above 1, and its factor positive");
    return rope;
}

// A layer's entry in per_layer_config, whose keys may be padded with zeros.
static moe_config overrides_of(const moe_config *config, size_t layer) {
    moe_config all = moe_config_section(config, "per_layer_config");
    if (!all.values)
        return all;
    json_object_object_foreach((json_object *)all.values, key, value) {
        (void)value;
        if (strtoul(key, NULL, 10) == layer)
            return moe_config_section(&all, key);
    }
    return moe_config_at(config, NULL);
}

static moe_gqa_config read_attention(const moe_binder *binder, const moe_config *config) {
    size_t layer = binder->layer;
    moe_gqa_config gqa = {.heads = moe_config_size(config, "num_attention_heads"),
                          .kv_heads = moe_config_size(config, "num_key_value_heads"),
                          .head_dim = moe_config_size(config, "head_dim"),
                          .qk_norm = MOE_QK_NORM_HEADS,
                          .value_norm = true,
                          .scale = 1};
    gqa.qkv_bias = gqa.output_bias = moe_config_flag(config, "attention_bias", false);
    // transformers gives the last layer no window, whatever the list says.
    if (layer + 1 < binder->architecture->layers)
        gqa.window = moe_config_window(config, layer, (layer + 1) % WINDOW_PERIOD);
    gqa.keys_as_values = config->checkpoint->gguf_tensors
                             ? !moe_binder_has(binder, MOE_NAMES("", "attn_v|attn_qkv"))
                             : !gqa.window && moe_config_flag(config, "attention_k_eq_v", false);
    if (moe_config_has(config, "per_layer_config")) {
        moe_config own = overrides_of(config, layer);
        gqa.head_dim = moe_config_count(&own, "head_dim", gqa.head_dim);
        gqa.kv_heads = moe_config_count(&own, "num_key_value_heads", gqa.kv_heads);
    } else if (!gqa.window) {
        gqa.head_dim = moe_config_size(config, "global_head_dim");
        if (gqa.keys_as_values)
            gqa.kv_heads = moe_config_count(config, "num_global_key_value_heads", gqa.kv_heads);
    }
    moe_config_require(config, gqa.kv_heads && gqa.heads % gqa.kv_heads == 0,
                       "num_key_value_heads must divide num_attention_heads");
    gqa.rope = read_rope(config, gqa.head_dim, gqa.window);
    return gqa;
}

static void bind_experts(moe_binder *binder, const moe_config *config, gemma_layer *layer) {
    size_t hidden = binder->architecture->hidden;
    moe_sparse_mlp_config sparse = moe_config_experts(config, "moe_intermediate_size");
    sparse.activation = moe_activation_of(MOE_ACT_GELU_TANH);
    sparse.routing.normalize = true;
    // A GGUF file has them as factors of the down matrices.
    sparse.expert_scales = !config->checkpoint->gguf_tensors;
    layer->base.experts = &layer->sparse;
    moe_bind_norm(binder, &layer->sparse.norm, MOE_NAMES("router.scale", "ffn_gate_inp.scale"),
                  hidden);
    moe_sparse_mlp_bind(binder, &layer->sparse, &sparse);
    moe_bind_norm(binder, &layer->after_dense,
                  MOE_NAMES("post_feedforward_layernorm_1", "post_ffw_norm_1"), hidden);
    moe_bind_norm(binder, &layer->before_experts,
                  MOE_NAMES("pre_feedforward_layernorm_2", "pre_ffw_norm_2"), hidden);
    moe_bind_norm(binder, &layer->after_experts,
                  MOE_NAMES("post_feedforward_layernorm_2", "post_ffw_norm_2"), hidden);
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    size_t hidden = binder->architecture->hidden;
    moe_gqa_config attention = read_attention(binder, config);
    moe_mlp_config dense = moe_config_mlp(config);
    dense.activation = moe_activation_of(MOE_ACT_GELU_TANH);
    gemma_layer *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    layer->base.run = run;
    moe_bind_norm(binder, &layer->before_attention, MOE_NAMES("input_layernorm", "attn_norm"),
                  hidden);
    layer->attention = moe_gqa(&attention).bind(binder, &attention);
    moe_bind_norm(binder, &layer->after_attention,
                  MOE_NAMES("post_attention_layernorm", "post_attention_norm"), hidden);
    moe_bind_norm(binder, &layer->before_dense, MOE_NAMES("pre_feedforward_layernorm", "ffn_norm"),
                  hidden);
    moe_mlp_bind(binder, &layer->dense, &dense, MOE_DENSE_MLP_NAMES);
    if (moe_config_flag(config, "enable_moe_block", false))
        bind_experts(binder, config, layer);
    moe_bind_norm(binder, &layer->after_both,
                  MOE_NAMES("post_feedforward_layernorm", "post_ffw_norm"), hidden);
    moe_bind_vector(binder, &layer->output_scale, MOE_NAMES("layer_scalar", "layer_output_scale"),
                    1, 1, MOE_AS_STORED);
    return moe_failed(binder->error) ? NULL : &layer->base;
}

static json_object *put_object(moe_gguf_translator *t, json_object *container, const char *key) {
    return moe_gguf_put(t, container, key, json_object_new_object());
}

// The pairs that stand still are not in the metadata: the file's rope_freqs divides them away.
static void translate_gguf(moe_gguf_translator *t) {
    json_object *ropes = put_object(t, t->config, "rope_parameters");
    moe_gguf_put_number(t, put_object(t, ropes, "full_attention"), "rope_theta",
                        moe_gguf_get(t, "rope.freq_base", 1e6));
    moe_gguf_put_number(t, put_object(t, ropes, "sliding_attention"), "rope_theta",
                        moe_gguf_get(t, "rope.freq_base_swa", 1e4));
    moe_gguf_translate_gqa(t);
    moe_gguf_set_flag(t, "enable_moe_block", moe_gguf_get(t, "expert_count", 0) > 0);

    json_object *kinds = moe_gguf_put(t, t->config, "layer_types", json_object_new_array());
    json_object *overrides = put_object(t, t->config, "per_layer_config");
    for (size_t layer = 0; layer < moe_gguf_layers(t); layer++) {
        bool windowed = moe_gguf_get_at(t, "attention.sliding_window_pattern", layer,
                                        (double)((layer + 1) % WINDOW_PERIOD)) != 0;
        moe_gguf_put(t, kinds, NULL,
                     json_object_new_string(windowed ? "sliding_attention" : "full_attention"));
        char key[24];
        snprintf(key, sizeof key, "%zu", layer);
        json_object *own = put_object(t, overrides, key);
        moe_gguf_put_number(
            t, own, "head_dim",
            moe_gguf_get(t, windowed ? "attention.key_length_swa" : "attention.key_length", NAN));
        moe_gguf_put_number(t, own, "num_key_value_heads",
                            moe_gguf_get_at(t, "attention.head_count_kv", layer, NAN));
    }
}

static const moe_gguf_key GGUF_KEYS[] = {
    {"expert_count", "num_experts"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.shared_kv_layers", "num_kv_shared_layers"},
    {"embedding_length_per_layer_input", "hidden_size_per_layer_input"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {0},
};

static const moe_alias ALIASES[] = {{"top_k_experts", "num_experts_per_tok"},
                                    {"expert_intermediate_size", "moe_intermediate_size"},
                                    {0}};

static const moe_rename TENSORS[] = {
    {"mlp.gate", "router.proj"},
    {"mlp.gate.per_expert_scale", "router.per_expert_scale"},
    {"mlp.experts.*", "experts.*|moe.experts.*"},
    {"mlp.switch_mlp.*", "experts.switch_glu.*"},
    {0},
};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 262144},
    {"hidden_size", 2304},
    {"num_hidden_layers", 30},
    {"num_attention_heads", 8},
    {"num_key_value_heads", 4},
    {"head_dim", 256},
    {"global_head_dim", 512},
    {"sliding_window", 512},
    {"max_position_embeddings", 131072},
    {"intermediate_size", 9216},
    {"hidden_size_per_layer_input", 256},
    {"tie_word_embeddings", 1},
    {0},
};

const moe_family moe_family_gemma4 = {
    .model_type = "gemma4",
    .aliases = ALIASES,
    .defaults = DEFAULTS,
    .gguf_architecture = "gemma4",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .sampling = {.temperature = 1, .top_k = 64, .top_p = 0.95F},
    .tensors = TENSORS,
    .read_shape = read_shape,
    .bind_layer = bind_layer,
};
