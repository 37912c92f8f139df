// Turns GGUF metadata back into config.json's keys, so that a family has one config reader.
// A value that the file lacks is left out, for that reader to default or to name.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "format/gguf.h"

enum { MAX_LAYERS = 4096, GATING_SOFTMAX = 1, GATING_SIGMOID = 2 };

typedef struct {
    const moe_checkpoint *checkpoint;
    const moe_gguf *gguf;
    const char *prefix; // of the keys to read: at first the architecture
    json_object *config;
    bool failed; // out of memory
} translator;

typedef struct {
    const char *gguf_key, *key;
} renaming;

static const moe_gguf_value *find(const translator *t, const char *gguf_key) {
    char key[256];
    snprintf(key, sizeof key, "%s.%s", t->prefix, gguf_key);
    return moe_gguf_find(t->gguf, key);
}

// NAN stands for an absent value, and so stays absent through any arithmetic.
static double get(const translator *t, const char *gguf_key, double fallback) {
    return moe_gguf_number(t->gguf, find(t, gguf_key), 0, fallback);
}

static bool put(translator *t, json_object *object, const char *key, json_object *value) {
    if (object && value &&
        (key ? json_object_object_add(object, key, value) : json_object_array_add(object, value)) ==
            0)
        return true;
    json_object_put(value);
    t->failed = true;
    return false;
}

static json_object *put_container(translator *t, const char *key, json_object *container) {
    return put(t, t->config, key, container) ? container : NULL;
}

static void put_number(translator *t, json_object *object, const char *key, double number) {
    if (isfinite(number))
        put(t, object, key,
            number == floor(number) && fabs(number) < 0x1p53
                ? json_object_new_int64((int64_t)number)
                : json_object_new_double(number));
}

static void set(translator *t, const char *key, double number) {
    put_number(t, t->config, key, number);
}

static void set_flag(translator *t, const char *key, bool flag) {
    put(t, t->config, key, json_object_new_boolean(flag));
}

static void set_text(translator *t, const char *key, const char *text) {
    put(t, t->config, key, json_object_new_string(text));
}

// `keys` ends in an empty entry.
static void rename_all(translator *t, json_object *object, const renaming *keys) {
    for (; keys->key; keys++)
        put_number(t, object, keys->key, get(t, keys->gguf_key, NAN));
}

static bool has_tensor_ending(const translator *t, const char *suffix) {
    for (size_t i = 0; i < t->checkpoint->tensor_count; i++)
        if (moe_name_ends(t->checkpoint->tensors[i].name, suffix))
            return true;
    return false;
}

static double trunk_layers(const translator *t) {
    return get(t, "block_count", NAN) - get(t, "nextn_predict_layers", 0);
}

static double head_dim(const translator *t) {
    return get(t, "attention.key_length",
               get(t, "embedding_length", NAN) / get(t, "attention.head_count", NAN));
}

static void translate_attention(translator *t) {
    double rotated = get(t, "rope.dimension_count", NAN) / head_dim(t);
    set(t, "head_dim", head_dim(t));
    set(t, "num_key_value_heads",
        get(t, "attention.head_count_kv", get(t, "attention.head_count", NAN)));
    // Rounded up, since the reader multiplies it by the width and rounds down.
    set(t, "partial_rotary_factor", nextafter(rotated, 1));
}

static void translate_llama(translator *t) {
    translate_attention(t);
    if (get(t, "expert_count", 0) > 0)
        set_text(t, "model_type", "mixtral");
}

static void translate_qwen3_moe(translator *t) {
    double experts_used = get(t, "expert_used_count", NAN);
    translate_attention(t);
    set(t, "num_experts", get(t, "expert_count", NAN));
    set(t, "moe_intermediate_size",
        get(t, "expert_feed_forward_length", get(t, "feed_forward_length", NAN) / experts_used));
    set_flag(t, "norm_topk_prob", true); // the file does not say; llama.cpp always renormalizes
}

static void translate_olmoe(translator *t) {
    translate_attention(t);
    set(t, "num_experts", get(t, "expert_count", NAN));
    set(t, "clip_qkv", get(t, "attention.clamp_kqv", NAN));
    set_flag(t, "norm_topk_prob", false);
}

static void translate_granite(translator *t) {
    static const renaming KEYS[] = {
        {"expert_count", "num_local_experts"},
        {"embedding_scale", "embedding_multiplier"},
        {"residual_scale", "residual_multiplier"},
        {"logit_scale", "logits_scaling"},
        {0},
    };
    translate_attention(t);
    rename_all(t, t->config, KEYS);
    set(t, "attention_multiplier", get(t, "attention.scale", 1 / sqrt(head_dim(t))));
    if (get(t, "expert_shared_feed_forward_length", 0) > 0)
        set_text(t, "model_type", "granitemoeshared");
}

static void translate_deepseek(translator *t) {
    static const renaming KEYS[] = {
        {"attention.head_count", "num_key_value_heads"}, // newer files count the one latent
        {"attention.kv_lora_rank", "kv_lora_rank"},
        {"rope.dimension_count", "qk_rope_head_dim"},
        {"expert_count", "n_routed_experts"},
        {"expert_shared_count", "n_shared_experts"},
        {"expert_feed_forward_length", "moe_intermediate_size"},
        {0},
    };
    rename_all(t, t->config, KEYS);
    // Files with attn_k_b give the latent's widths under the plain keys.
    set(t, "qk_nope_head_dim",
        get(t, "attention.key_length_mla", head_dim(t)) - get(t, "rope.dimension_count", NAN));
    set(t, "v_head_dim",
        get(t, "attention.value_length_mla", get(t, "attention.value_length", NAN)));
    set(t, "q_lora_rank", get(t, "attention.q_lora_rank", 0));
    set(t, "first_k_dense_replace", get(t, "leading_dense_block_count", 0));
    set(t, "routed_scaling_factor", get(t, "expert_weights_scale", 1));
    set_flag(t, "norm_topk_prob", get(t, "expert_weights_norm", 0) != 0);

    // A config that transformers saved names no gating function, but only V3 has the bias.
    double groups = get(t, "expert_group_count", 1);
    double gating =
        get(t, "expert_gating_func",
            has_tensor_ending(t, ".exp_probs_b.bias") ? GATING_SIGMOID : GATING_SOFTMAX);
    bool v3 = gating == GATING_SIGMOID;
    set(t, "n_group", fmax(groups, 1));
    set(t, "topk_group", groups > 1 ? get(t, "expert_group_used_count", groups) : 1);
    set_text(t, "model_type", v3 ? "deepseek_v3" : "deepseek_v2");
    set_text(t, "scoring_func", v3 ? "sigmoid" : gating == GATING_SOFTMAX ? "softmax" : "unknown");
    set_text(t, "topk_method", v3 ? "noaux_tc" : groups > 1 ? "group_limited_greedy" : "greedy");

    // The file holds a tenth of mscale_all_dim, and no mscale: the two are taken to be equal.
    json_object *scaling = moe_json_get(t->config, "rope_scaling");
    double mscale = get(t, "rope.scaling.yarn_log_multiplier", NAN) * 10;
    if (scaling) {
        put_number(t, scaling, "mscale", mscale);
        put_number(t, scaling, "mscale_all_dim", mscale);
    }
}

static void translate_qwen3_5(translator *t) {
    static const renaming KEYS[] = {
        {"ssm.conv_kernel", "linear_conv_kernel_dim"},
        {"ssm.state_size", "linear_key_head_dim"},
        {"ssm.group_count", "linear_num_key_heads"},
        {"ssm.time_step_rank", "linear_num_value_heads"},
        {"expert_count", "num_experts"},
        {"expert_feed_forward_length", "moe_intermediate_size"},
        {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
        {"nextn_predict_layers", "mtp_num_hidden_layers"},
        {0},
    };
    translate_attention(t);
    rename_all(t, t->config, KEYS);
    set(t, "linear_value_head_dim",
        get(t, "ssm.inner_size", NAN) / get(t, "ssm.time_step_rank", NAN));
    const moe_gguf_value *recurrent = find(t, "attention.recurrent_layers");
    double interval = get(t, "full_attention_interval", 4), layers = trunk_layers(t);
    json_object *types = put_container(t, "layer_types", json_object_new_array());
    for (size_t layer = 0; (double)layer < layers && layer < MAX_LAYERS; layer++) {
        double linear = moe_gguf_number(t->gguf, recurrent, layer, fmod(layer + 1, interval));
        put(t, types, NULL,
            json_object_new_string(linear != 0 ? "linear_attention" : "full_attention"));
    }
}

static const struct {
    const char *architecture, *model_type;
    void (*translate)(translator *t);
} FAMILIES[] = {
    {"llama", "llama", translate_llama},
    {"qwen3", "qwen3", translate_attention},
    {"qwen3moe", "qwen3_moe", translate_qwen3_moe},
    {"granitemoe", "granitemoe", translate_granite},
    {"olmoe", "olmoe", translate_olmoe},
    {"deepseek2", "deepseek_v2", translate_deepseek},
    {"qwen35", "qwen3_5", translate_qwen3_5},
    {"qwen35moe", "qwen3_5_moe", translate_qwen3_5},
};

static void translate_rope_scaling(translator *t, moe_arena *arena) {
    static const renaming KEYS[] = {
        {"context_length", "original_max_position_embeddings"},
        {"rope.scaling.original_context_length", "original_max_position_embeddings"},
        {"rope.scaling.yarn_attn_factor", "attention_factor"},
        {"rope.scaling.yarn_beta_fast", "beta_fast"},
        {"rope.scaling.yarn_beta_slow", "beta_slow"},
        {0},
    };
    const char *key = moe_arena_printf(arena, "%s.rope.scaling.type", t->prefix), *type = NULL;
    t->failed |= !key || !moe_gguf_text(t->gguf, key, arena, &type);
    double factor = get(t, "rope.scaling.factor", get(t, "rope.scale_linear", 0));
    if (type ? strcmp(type, "none") == 0 : factor == 0)
        return;
    json_object *scaling = put_container(t, "rope_scaling", json_object_new_object());
    put(t, scaling, "rope_type", json_object_new_string(type ? type : "linear"));
    put_number(t, scaling, "factor", factor == 0 ? 1 : factor);
    rename_all(t, scaling, KEYS);
    if (get(t, "rope.scaling.yarn_truncate", 1) == 0)
        put(t, scaling, "truncate", json_object_new_boolean(false));
}

static void translate_common(translator *t) {
    static const renaming KEYS[] = {
        {"context_length", "max_position_embeddings"},
        {"embedding_length", "hidden_size"},
        {"feed_forward_length", "intermediate_size"},
        {"attention.head_count", "num_attention_heads"},
        {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
        {"expert_used_count", "num_experts_per_tok"},
        {0},
    };
    const moe_tensor *embedding = moe_checkpoint_find(t->checkpoint, "token_embd.weight");
    const moe_gguf_value *tokens = moe_gguf_find(t->gguf, "tokenizer.ggml.tokens");
    rename_all(t, t->config, KEYS);
    set(t, "num_hidden_layers", trunk_layers(t));
    set(t, "rope_theta", get(t, "rope.freq_base", 10000));
    set(t, "vocab_size",
        embedding ? (double)embedding->shape[0]
                  : get(t, "vocab_size", tokens ? (double)tokens->count : NAN));
    set_flag(t, "tie_word_embeddings", !moe_checkpoint_find(t->checkpoint, "output.weight"));
    set_flag(t, "attention_bias",
             has_tensor_ending(t, ".attn_q.bias") || has_tensor_ending(t, ".attn_qkv.bias") ||
                 has_tensor_ending(t, ".attn_output.bias"));
    set_flag(t, "mlp_bias", has_tensor_ending(t, ".ffn_down.bias"));
}

static void translate_generation(translator *t, json_object *generation) {
    static const renaming SAMPLING[] = {
        {"temp", "temperature"},
        {"top_k", "top_k"},
        {"top_p", "top_p"},
        {"min_p", "min_p"},
        {"penalty_repeat", "repetition_penalty"},
        {0},
    };
    static const char *const STOPS[] = {"eos_token_id", "eot_token_id", "eom_token_id"};
    t->prefix = "general.sampling";
    rename_all(t, generation, SAMPLING);
    t->prefix = "tokenizer.ggml";
    set(t, "bos_token_id", get(t, "bos_token_id", NAN));
    json_object *stops = put_container(t, "eos_token_id", json_object_new_array());
    for (size_t i = 0; i < MOE_COUNT(STOPS); i++)
        put_number(t, stops, NULL, get(t, STOPS[i], NAN));
}

bool moe_gguf_configure(moe_checkpoint *checkpoint, const moe_gguf *gguf, moe_fault *fault) {
    checkpoint->gguf_tensors = true;
    checkpoint->gguf_metadata = gguf->file;
    checkpoint->config = json_object_new_object();
    checkpoint->generation_config = json_object_new_object();
    translator t = {.checkpoint = checkpoint, .gguf = gguf, .config = checkpoint->config};
    if (!t.config || !moe_gguf_text(gguf, "general.architecture", &checkpoint->arena, &t.prefix))
        return moe_fail_memory(fault);
    if (!t.prefix)
        return moe_fail(fault, MOE_FAULT_INPUT,
                        "%s names no general.architecture, so it is not a model", gguf->path);
    if (moe_gguf_find(gguf, "prism.hadamard.version"))
        return moe_fail(
            fault, MOE_FAULT_UNSUPPORTED,
            "%s has Hadamard-rotated weights, which moestream does not run; use another "
            "quantization",
            gguf->path);
    set_text(&t, "model_type", t.prefix);
    translate_common(&t);
    translate_rope_scaling(&t, &checkpoint->arena);
    for (size_t i = 0; i < MOE_COUNT(FAMILIES); i++)
        if (strcmp(t.prefix, FAMILIES[i].architecture) == 0) {
            set_text(&t, "model_type", FAMILIES[i].model_type);
            FAMILIES[i].translate(&t);
        }
    translate_generation(&t, checkpoint->generation_config);
    return !t.failed || moe_fail_memory(fault);
}
