#include "format/gguf_config.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "format/gguf.h"

enum { MAX_LAYERS = 4096 };

json_object *moe_gguf_get_value(const moe_gguf_translator *t, const char *gguf_key) {
    char key[256];
    snprintf(key, sizeof key, "%s.%s", t->prefix, gguf_key);
    return moe_json_get(t->checkpoint->gguf_numbers, key);
}

double moe_gguf_get_at(const moe_gguf_translator *t, const char *gguf_key, size_t index,
                       double fallback) {
    json_object *value = moe_gguf_get_value(t, gguf_key);
    if (json_object_is_type(value, json_type_array))
        value = json_object_array_get_idx(value, index);
    double number;
    return moe_json_number(value, &number) ? number : fallback;
}

double moe_gguf_get(const moe_gguf_translator *t, const char *gguf_key, double fallback) {
    return moe_gguf_get_at(t, gguf_key, 0, fallback);
}

json_object *moe_gguf_put(moe_gguf_translator *t, json_object *container, const char *key,
                          json_object *value) {
    if (container && value &&
        (key ? json_object_object_add(container, key, value)
             : json_object_array_add(container, value)) == 0)
        return value;
    json_object_put(value);
    t->failed = true;
    return NULL;
}

void moe_gguf_put_number(moe_gguf_translator *t, json_object *container, const char *key,
                         double number) {
    if (isfinite(number))
        moe_gguf_put(t, container, key,
                     number == floor(number) && fabs(number) < 0x1p53
                         ? json_object_new_int64((int64_t)number)
                         : json_object_new_double(number));
}

void moe_gguf_set(moe_gguf_translator *t, const char *key, double number) {
    moe_gguf_put_number(t, t->config, key, number);
}

void moe_gguf_set_flag(moe_gguf_translator *t, const char *key, bool flag) {
    moe_gguf_put(t, t->config, key, json_object_new_boolean(flag));
}

void moe_gguf_set_text(moe_gguf_translator *t, const char *key, const char *text) {
    moe_gguf_put(t, t->config, key, json_object_new_string(text));
}

static bool varies(const json_object *list) {
    for (size_t i = 1; i < moe_json_length(list); i++)
        if (!json_object_equal(json_object_array_get_idx(list, 0),
                               json_object_array_get_idx(list, i)))
            return true;
    return false;
}

// A number that differs between layers stays a list, which a reader that wants one number refuses.
static void put_all(moe_gguf_translator *t, json_object *object, const moe_gguf_key *keys) {
    for (; keys->key; keys++) {
        json_object *value = moe_gguf_get_value(t, keys->gguf_key);
        if (varies(value))
            moe_gguf_put(t, object, keys->key, json_object_get(value));
        else
            moe_gguf_put_number(t, object, keys->key, moe_gguf_get(t, keys->gguf_key, NAN));
    }
}

void moe_gguf_set_all(moe_gguf_translator *t, const moe_gguf_key *keys) {
    put_all(t, t->config, keys);
}

void moe_gguf_set_lists(moe_gguf_translator *t, const moe_gguf_key *keys) {
    for (json_object *list; keys->key; keys++)
        if ((list = moe_gguf_get_value(t, keys->gguf_key)))
            moe_gguf_put(t, t->config, keys->key, json_object_get(list));
}

bool moe_gguf_has_tensor_ending(const moe_gguf_translator *t, const char *suffix) {
    for (size_t i = 0; i < t->checkpoint->tensor_count; i++)
        if (moe_name_ends(t->checkpoint->tensors[i].name, suffix))
            return true;
    return false;
}

static double trunk_layers(const moe_gguf_translator *t) {
    return moe_gguf_get(t, "block_count", NAN) - moe_gguf_get(t, "nextn_predict_layers", 0);
}

size_t moe_gguf_layers(const moe_gguf_translator *t) {
    return (size_t)fmin(fmax(trunk_layers(t), 0), MAX_LAYERS);
}

// A count of heads may be given for each layer, with 0 for those that do not attend.
static double query_heads(const moe_gguf_translator *t) {
    return moe_gguf_get(t, "attention.head_count.max",
                        moe_gguf_get(t, "attention.head_count", NAN));
}

double moe_gguf_head_dim(const moe_gguf_translator *t) {
    return moe_gguf_get(t, "attention.key_length",
                        moe_gguf_get(t, "embedding_length", NAN) / query_heads(t));
}

void moe_gguf_translate_gqa(moe_gguf_translator *t) {
    double rotated = moe_gguf_get(t, "rope.dimension_count", NAN) / moe_gguf_head_dim(t);
    moe_gguf_set(t, "head_dim", moe_gguf_head_dim(t));
    moe_gguf_set(t, "num_key_value_heads",
                 moe_gguf_get(t, "attention.head_count_kv.max",
                              moe_gguf_get(t, "attention.head_count_kv", query_heads(t))));
    // Rounded up, since the reader multiplies it by the width and rounds down.
    moe_gguf_set(t, "partial_rotary_factor", nextafter(rotated, 1));
}

static void translate_rope_scaling(moe_gguf_translator *t, const moe_gguf *gguf, moe_arena *arena) {
    static const moe_gguf_key KEYS[] = {
        {"context_length", "original_max_position_embeddings"},
        {"rope.scaling.original_context_length", "original_max_position_embeddings"},
        {"rope.scaling.yarn_attn_factor", "attention_factor"},
        {"rope.scaling.yarn_beta_fast", "beta_fast"},
        {"rope.scaling.yarn_beta_slow", "beta_slow"},
        {0},
    };
    const char *key = moe_arena_printf(arena, "%s.rope.scaling.type", t->prefix), *type = NULL;
    t->failed |= !key || !moe_gguf_text(gguf, key, arena, &type);
    double factor = moe_gguf_get(t, "rope.scaling.factor", moe_gguf_get(t, "rope.scale_linear", 0));
    if (type ? strcmp(type, "none") == 0 : factor == 0)
        return;
    json_object *scaling = moe_gguf_put(t, t->config, "rope_scaling", json_object_new_object());
    moe_gguf_put(t, scaling, "rope_type", json_object_new_string(type ? type : "linear"));
    moe_gguf_put_number(t, scaling, "factor", factor == 0 ? 1 : factor);
    put_all(t, scaling, KEYS);
    if (moe_gguf_get(t, "rope.scaling.yarn_truncate", 1) == 0)
        moe_gguf_put(t, scaling, "truncate", json_object_new_boolean(false));
}

static void translate_common(moe_gguf_translator *t, const moe_gguf *gguf) {
    static const moe_gguf_key KEYS[] = {
        {"context_length", "max_position_embeddings"},
        {"embedding_length", "hidden_size"},
        {"feed_forward_length", "intermediate_size"},

        {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
        {"expert_used_count", "num_experts_per_tok"},
        {0},
    };
    const moe_tensor *embedding = moe_checkpoint_find(t->checkpoint, "token_embd.weight");
    const moe_gguf_value *tokens = moe_gguf_find(gguf, "tokenizer.ggml.tokens");
    moe_gguf_set_all(t, KEYS);
    moe_gguf_set(t, "num_attention_heads", query_heads(t));
    moe_gguf_set(t, "num_hidden_layers", trunk_layers(t));
    moe_gguf_set(t, "rope_theta", moe_gguf_get(t, "rope.freq_base", 10000));
    moe_gguf_set(t, "vocab_size",
                 embedding ? (double)embedding->shape[0]
                           : moe_gguf_get(t, "vocab_size", tokens ? (double)tokens->count : NAN));
    moe_gguf_set_flag(t, "tie_word_embeddings",
                      !moe_checkpoint_find(t->checkpoint, "output.weight"));
    moe_gguf_set_flag(t, "attention_bias",
                      moe_gguf_has_tensor_ending(t, ".attn_q.bias") ||
                          moe_gguf_has_tensor_ending(t, ".attn_qkv.bias") ||
                          moe_gguf_has_tensor_ending(t, ".attn_output.bias"));
    moe_gguf_set_flag(t, "mlp_bias", moe_gguf_has_tensor_ending(t, ".ffn_down.bias"));
    if (moe_gguf_get(t, "attention.causal", 1) == 0)
        moe_gguf_set_flag(t, "is_causal", false);
}

static void translate_generation(moe_gguf_translator *t, json_object *generation) {
    static const moe_gguf_key SAMPLING[] = {
        {"temp", "temperature"},
        {"top_k", "top_k"},
        {"top_p", "top_p"},
        {"min_p", "min_p"},
        {"penalty_repeat", "repetition_penalty"},
        {"penalty_last_n", "repeat_last_n"},
        {"mirostat", "mirostat"},
        {"xtc_probability", "xtc_probability"},
        {0},
    };
    static const char *const STOPS[] = {"eos_token_id", "eot_token_id", "eom_token_id"};
    t->prefix = "general.sampling";
    put_all(t, generation, SAMPLING);
    t->prefix = "tokenizer.ggml";
    json_object *suppressed = moe_gguf_get_value(t, "suppress_tokens");
    if (suppressed)
        moe_gguf_put(t, generation, "suppress_tokens", json_object_get(suppressed));
    moe_gguf_set(t, "bos_token_id", moe_gguf_get(t, "bos_token_id", NAN));
    json_object *stops = moe_gguf_put(t, t->config, "eos_token_id", json_object_new_array());
    for (size_t i = 0; i < MOE_COUNT(STOPS); i++)
        moe_gguf_put_number(t, stops, NULL, moe_gguf_get(t, STOPS[i], NAN));
    // Ollama's files list them all.
    for (size_t i = 0; i < moe_json_length(moe_gguf_get_value(t, "eos_token_ids")); i++)
        moe_gguf_put_number(t, stops, NULL, moe_gguf_get_at(t, "eos_token_ids", i, NAN));
}

bool moe_gguf_configure(moe_checkpoint *checkpoint, const moe_gguf *gguf, moe_error *error) {
    checkpoint->gguf_tensors = true;
    checkpoint->gguf_metadata = gguf->file;
    checkpoint->config = json_object_new_object();
    checkpoint->generation_config = json_object_new_object();
    moe_gguf_translator t = {.checkpoint = checkpoint, .config = checkpoint->config};
    if (!t.config || !moe_gguf_text(gguf, "general.architecture", &checkpoint->arena, &t.prefix))
        return moe_fail_memory(error);
    if (!t.prefix)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s names no general.architecture, so it is not a model", gguf->path);
    if (moe_gguf_find(gguf, "prism.hadamard.version"))
        return moe_fail(
            error, MOE_ERROR_UNSUPPORTED,
            "%s has Hadamard-rotated weights, which moestream does not run; use another "
            "quantization",
            gguf->path);
    if (!(checkpoint->gguf_numbers = moe_gguf_numbers(gguf, error)))
        return false;
    checkpoint->gguf_architecture = t.prefix;
    moe_gguf_set_text(&t, "model_type", t.prefix);
    translate_common(&t, gguf);
    translate_rope_scaling(&t, gguf, &checkpoint->arena);
    translate_generation(&t, checkpoint->generation_config);
    return !t.failed || moe_fail_memory(error);
}
