// NVIDIA's Nemotron-H and Nemotron 3. A layer is one norm and one block: Mamba-2, attention without
// RoPE, an MLP or a mixture of experts. MLPs have no gate, and square their ReLU.

#include <string.h>

#include "models/block_config.h"
#include "models/mtp.h"

// The letters of hybrid_override_pattern.
enum { MAMBA = 'M', ATTENTION = '*', EXPERTS = 'E', DENSE = '-' };

typedef struct {
    moe_layer base;
    const float *norm;
    const moe_mixer *mixer;
    moe_sparse_mlp sparse;
    moe_mlp dense;
} hybrid_layer;

static void run(moe_step *step, const moe_layer *base, const moe_layer *next, moe_view residual) {
    const hybrid_layer *layer = (const hybrid_layer *)base;
    const moe_sparse_mlp *next_experts = next ? next->experts : NULL;
    if (!layer->mixer)
        residual = moe_step_drop_unread(step, residual);
    if (!step->rows)
        return;
    if (!base->experts)
        moe_sparse_mlp_prefetch(step, next_experts, residual);
    moe_view update = moe_step_scratch(step, residual.width);
    if (base->experts) {
        moe_sparse_mlp_run(step, &layer->sparse, next_experts, update, residual);
    } else {
        moe_view in = moe_step_scratch(step, residual.width);
        moe_step_norm(step, in, residual, layer->norm, step->architecture->epsilon);
        if (layer->mixer)
            layer->mixer->run(step, layer->mixer, update, in);
        else
            moe_mlp_run(step, &layer->dense, update, in);
    }
    MOE_OP(step, add, residual, update, 1);
}

static const char *list_key(const moe_config *config) {
    return moe_config_has(config, "layer_types") ? "layer_types" : "layers_block_type";
}

static void read_shape(const moe_config *config, moe_architecture *shape) {
    if (config->checkpoint->gguf_tensors)
        return;
    const json_object *list = moe_json_get(config->values, list_key(config));
    size_t layers = list ? moe_json_length(list)
                         : strlen(moe_config_text(config, "hybrid_override_pattern", ""));
    moe_config_require(config, layers && layers <= MOE_MAX_LAYERS,
                       "layers_block_type or hybrid_override_pattern must give 1 to 1024 layers");
    shape->layers = layers;
}

static char kind_of(const moe_binder *binder, const moe_config *config) {
    static const struct {
        const char *name, *gguf_tensor;
        char kind;
    } KINDS[] = {{"mamba", "ssm_in", MAMBA},
                 {"linear_attention", "", MAMBA},
                 {"attention", "attn_output", ATTENTION},
                 {"full_attention", "", ATTENTION},
                 {"moe", "ffn_gate_inp", EXPERTS},
                 {"mlp", "ffn_up", DENSE}};
    bool gguf = config->checkpoint->gguf_tensors;
    const char *name = moe_config_layer_text(config, list_key(config), binder->layer, NULL);
    const char *pattern = moe_config_text(config, "hybrid_override_pattern", "");
    for (size_t i = 0; i < MOE_COUNT(KINDS); i++)
        if (gguf   ? moe_binder_has(binder, MOE_NAMES("", KINDS[i].gguf_tensor))
            : name ? strcmp(name, KINDS[i].name) == 0
                   : binder->layer < strlen(pattern) && pattern[binder->layer] == KINDS[i].kind)
            return KINDS[i].kind;
    if (!gguf)
        moe_config_refuse(config, name ? list_key(config) : "hybrid_override_pattern");
    return DENSE; // whose tensor is then missed by name
}

static moe_gqa_config read_attention(const moe_config *config) {
    moe_gqa_config attention = moe_config_gqa(config, MOE_WHOLE_HEADS);
    attention.rope.width = 0; // the config has a rope_theta, which the model never uses
    attention.qkv_bias = attention.output_bias = false;
    return attention;
}

static const moe_mixer *bind_mixer(moe_binder *binder, const moe_config *config, char kind) {
    moe_mamba2_config mamba;
    moe_gqa_config attention;
    moe_mixer_spec spec;
    if (kind == MAMBA) {
        moe_config_expect_text(config, "mamba_hidden_act", "silu");
        moe_config_expect_flag(config, "use_bias", false);
        mamba = moe_config_mamba2(config, moe_config_size(config, "mamba_head_dim"));
        mamba.norm_groups = mamba.groups;
        spec = moe_mamba2(&mamba);
    } else {
        attention = read_attention(config);
        spec = moe_gqa(&attention);
    }
    return spec.bind(binder, spec.config);
}

static moe_sparse_mlp_config read_experts(const moe_config *config) {
    moe_sparse_mlp_config sparse = moe_config_sigmoid_experts(config, "moe_intermediate_size");
    sparse.shared_intermediate_size =
        moe_config_size(config, "moe_shared_expert_intermediate_size");
    sparse.latent_size = moe_config_count(config, "moe_latent_size", 0);
    sparse.activation = moe_activation_of(MOE_ACT_RELU2);
    sparse.ungated = true;
    return sparse;
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    if (moe_binder_in_draft_head(binder)) {
        moe_gqa_config attention = read_attention(config);
        return moe_decoder_layer_bind(
            binder, &(moe_decoder_config){moe_gqa(&attention), .sparse = read_experts(config)});
    }
    hybrid_layer *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    char kind = kind_of(binder, config);
    layer->base = (moe_layer){.run = run, .experts = kind == EXPERTS ? &layer->sparse : NULL};
    moe_bind_norm(binder, kind == EXPERTS ? &layer->sparse.norm : &layer->norm,
                  MOE_NAMES("input_layernorm", "attn_norm"), binder->architecture->hidden);
    moe_config_expect_text(config, "mlp_hidden_act", "relu2");
    if (kind == EXPERTS) {
        moe_sparse_mlp_config sparse = read_experts(config);
        moe_sparse_mlp_bind(binder, &layer->sparse, &sparse);
    } else if (kind == DENSE) {
        moe_mlp_config dense = moe_config_mlp(config);
        dense.activation = moe_activation_of(MOE_ACT_RELU2);
        dense.ungated = true;
        moe_mlp_bind(binder, &layer->dense, &dense, MOE_DENSE_MLP_NAMES);
    } else {
        layer->mixer = bind_mixer(binder, config, kind);
    }
    return moe_failed(binder->error) ? NULL : &layer->base;
}

// The head is an attention layer and an experts' layer, which together are one usual decoder layer.
static const moe_rename HEAD_TENSORS[] = {
    {"enorm", "0.enorm"},
    {"eh_proj", "0.eh_proj"},
    {"hnorm", "0.hnorm"},
    {"input_layernorm", "0.norm"},
    {"self_attn.*", "0.mixer.*"},
    {"post_attention_layernorm", "1.norm"},
    {"mlp.latent_down_proj", "1.mixer.fc1_latent_proj"},
    {"mlp.latent_up_proj", "1.mixer.fc2_latent_proj"},
    {"mlp.*", "1.mixer.*"},
    {"shared_head.norm", "1.final_layernorm"},
    {"ffn_norm", "post_attention_norm"},
    {0},
};

static const void *bind_head(moe_bound_model *model, moe_binder *binder, const moe_config *config) {
    binder->renames = HEAD_TENSORS;
    if (model->checkpoint->gguf_tensors)
        return moe_nextn_bind(model, binder, config);
    moe_binder_enter(binder, "mtp.layers.");
    if (!moe_mtp_in_scope(binder))
        return NULL;
    moe_config_expect_text(config, "mtp_hybrid_override_pattern", "*E");
    return moe_mtp_bind(model, binder, config, MOE_AS_STORED, "");
}

static const moe_draft_head_kind MTP = {bind_head, moe_mtp_observe, moe_mtp_draft,
                                        .drafts_ahead = false};

static void translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_gqa(t);
    moe_gguf_translate_sigmoid_experts(t);
    moe_gguf_translate_mamba2(t);
    moe_gguf_set(t, "partial_rotary_factor", 1);
}

static const moe_gguf_key GGUF_KEYS[] = {
    {"attention.layer_norm_epsilon", "rms_norm_eps"},
    {"feed_forward_length.max", "intermediate_size"},
    {"expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"},
    {"moe_latent_size", "moe_latent_size"},
    {0},
};

static const moe_alias ALIASES[] = {
    {"layer_norm_epsilon", "rms_norm_eps"}, {"mamba_num_heads", "mamba_n_heads"},
    {"n_groups", "mamba_n_groups"},         {"ssm_state_size", "mamba_d_state"},
    {"conv_kernel", "mamba_d_conv"},        {"use_conv_bias", "mamba_conv_bias"},
    {"mamba_dt_limit", "time_step_limit"},  {0},
};

static const moe_rename TENSORS[] = {
    {"embed_tokens", "embeddings"},
    {"norm", "norm_f"},
    {"input_layernorm", "norm"},
    {"self_attn.*", "mixer.*"},
    {"mamba.*", "mixer.*"},
    {"mlp.switch_mlp.up_proj", "mixer.switch_mlp.fc1"},
    {"mlp.switch_mlp.down_proj", "mixer.switch_mlp.fc2"},
    {"mlp.latent_down_proj", "mixer.fc1_latent_proj"},
    {"mlp.latent_up_proj", "mixer.fc2_latent_proj"},
    {"mlp.*", "mixer.*"},
    {0},
};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 131072},
    {"hidden_size", 4096},
    {"num_hidden_layers", 1}, // the list of their kinds decides
    {"num_attention_heads", 32},
    {"num_key_value_heads", 8},
    {"head_dim", 128},
    {"max_position_embeddings", 4096},
    {"rms_norm_eps", 1e-5},
    {"intermediate_size", 21504},
    {"mamba_n_heads", 128},
    {"mamba_head_dim", 64},
    {"mamba_n_groups", 8},
    {"mamba_d_state", 128},
    {"mamba_d_conv", 4},
    {"num_experts", 8},
    {"num_experts_per_tok", 2},
    {"moe_intermediate_size", 7688},
    {"moe_shared_expert_intermediate_size", 7688},
    {0},
};

const moe_family moe_family_nemotron_h = {
    .model_type = "nemotron_h",
    .aliases = ALIASES,
    .defaults = DEFAULTS,
    .gguf_architecture = "nemotron_h_moe",
    .other_gguf_architecture = "nemotron_h",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .tensors = TENSORS,
    .read_shape = read_shape,
    .bind_layer = bind_layer,
    .draft_head = &MTP,
};
