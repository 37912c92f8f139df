// OpenAI's gpt-oss: sliding windows in every other layer, attention sinks, and experts with biases
// and a clamped SwiGLU.
#include <math.h>

#include "models/block_config.h"
#include "models/family.h"

static moe_sparse_mlp_config read_experts(const moe_config *config) {
    moe_sparse_mlp_config sparse = moe_config_experts(config, "intermediate_size");
    sparse.routing.normalize = true; // the softmax is over the selected logits
    sparse.logit_bias = sparse.projection_biases = sparse.interleaved = true;
    sparse.activation = (moe_activation){MOE_ACT_SWISH_PLUS_ONE,
                                         (float)moe_config_number(config, "swiglu_limit", 7),
                                         (float)moe_config_number(config, "swiglu_alpha", 1.702)};
    return sparse;
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_gqa_config attention = moe_config_gqa(config, MOE_WHOLE_HEADS);
    moe_config_require(config, moe_config_rope_section(config).values,
                       "rope_scaling or rope_parameters must be given");
    attention.sinks = true;
    attention.window = moe_config_window(config, binder->layer, binder->layer % 2 == 0);
    moe_decoder_config layer = {.mixer = moe_gqa(&attention), .sparse = read_experts(config)};
    // transformers' own layout, for weights that are not MXFP4.
    layer.sparse.transposed =
        moe_binder_has(binder, MOE_NAMES("mlp.experts.gate_up_proj", "")) &&
        !moe_binder_has(binder, MOE_NAMES("mlp.experts.gate_up_proj_blocks", ""));
    return moe_decoder_layer_bind(binder, &layer);
}

// The published YaRN does not round the ends of its ramp, which few files record. Ollama's do not
// name the YaRN either.
static void translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_gqa(t);
    json_object *scaling = moe_json_get(t->config, "rope_scaling");
    if (!scaling) {
        moe_gguf_put_number(t, moe_gguf_put(t, t->config, "rope_scaling", json_object_new_object()),
                            "factor", 1);
        return;
    }
    moe_gguf_put(t, scaling, "rope_type", json_object_new_string("yarn"));
    moe_gguf_put(t, scaling, "truncate",
                 json_object_new_boolean(moe_gguf_get(t, "rope.scaling.yarn_truncate", 0) != 0));
}

static const moe_gguf_key GGUF_KEYS[] = {{"expert_count", "num_local_experts"},
                                         {"expert_feed_forward_length", "intermediate_size"},
                                         {"attention.sliding_window", "sliding_window"},
                                         {0}};

static const moe_rename TENSORS[] = {
    {"mlp.gate", "mlp.router"},
    {"mlp.gate.bias", "mlp.router.bias"},
    {"ffn_norm", "post_attention_norm"},
    {"attn_output*", "attn_output*|attn_out*"}, // the second is Ollama's
    {0},
};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 201088},      {"hidden_size", 2880},      {"num_hidden_layers", 36},
    {"num_attention_heads", 64}, {"num_key_value_heads", 8}, {"head_dim", 64},
    {"attention_bias", 1},       {"sliding_window", 128},    {"max_position_embeddings", 131072},
    {"rms_norm_eps", 1e-5},      {"rope_theta", 150000},     {"intermediate_size", 2880},
    {"num_experts", 128},        {"num_experts_per_tok", 4}, {0},
};

const moe_family moe_family_gpt_oss = {
    .model_type = "gpt_oss",
    .defaults = DEFAULTS,
    .gguf_architecture = "gpt-oss",
    .other_gguf_architecture = "gptoss",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .sampling = {.temperature = 1},
    .tensors = TENSORS,
    .bind_layer = bind_layer,
};
