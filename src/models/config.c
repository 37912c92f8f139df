#include "models/config.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "nn/rope.h"

// Far above any real model, and low enough that a product of three such numbers, one of them
// checked against a tensor, cannot overflow.
enum { MAX_SIZE = 1 << 24 };

json_object *moe_config_complete(const moe_checkpoint *checkpoint, const moe_default *defaults,
                                 moe_fault *fault) {
    json_object *text = moe_json_get(checkpoint->config, "text_config"), *values = NULL;
    if (!json_object_is_type(text, json_type_object))
        text = checkpoint->config;
    // A GGUF file's silence has meanings of its own.
    if (!defaults || checkpoint->gguf_tensors)
        return json_object_get(text);
    bool ok = json_object_deep_copy(text, &values, NULL) == 0;
    for (const moe_default *entry = defaults; ok && entry->key; entry++) {
        if (json_object_object_get_ex(values, entry->key, NULL)) // a null stays, and means none
            continue;
        json_object *value = json_object_new_int(entry->value);
        ok = value && json_object_object_add(values, entry->key, value) == 0;
        if (!ok)
            json_object_put(value);
    }
    if (ok)
        return values;
    json_object_put(values);
    moe_fail_memory(fault);
    return NULL;
}

static void reject(const moe_config *config, const char *key, const char *expected) {
    json_object *value = moe_json_get(config->values, key);
    moe_fail(config->fault, MOE_FAULT_INPUT, "%s: %s in the config is %.80s, but must be %s",
             config->checkpoint->name, key, value ? json_object_to_json_string(value) : "missing",
             expected);
}

static size_t whole_number(const moe_config *config, const char *key, int64_t least) {
    int64_t number;
    if (moe_json_integer(moe_json_get(config->values, key), &number) && number >= least &&
        number <= MAX_SIZE)
        return (size_t)number;
    reject(config, key,
           least ? "a whole number from 1 to 16777216" : "a whole number from 0 to 16777216");
    return 1;
}

size_t moe_config_size(const moe_config *config, const char *key) {
    return whole_number(config, key, 1);
}

size_t moe_config_size_up_to(const moe_config *config, const char *key, size_t most) {
    size_t size = moe_config_size(config, key);
    if (size > most)
        moe_config_refuse(config, key);
    return moe_min(size, most);
}

size_t moe_config_count(const moe_config *config, const char *key, size_t fallback) {
    return moe_json_get(config->values, key) ? whole_number(config, key, 0) : fallback;
}

double moe_config_number(const moe_config *config, const char *key, double fallback) {
    json_object *value = moe_json_get(config->values, key);
    double number;
    if (moe_json_number(value, &number) && number >= 0)
        return number;
    if (value)
        reject(config, key, "a number from 0 up");
    return fallback;
}

bool moe_config_flag(const moe_config *config, const char *key, bool fallback) {
    json_object *value = moe_json_get(config->values, key);
    if (json_object_is_type(value, json_type_boolean) || json_object_is_type(value, json_type_int))
        return json_object_get_boolean(value);
    if (value)
        reject(config, key, "true or false");
    return fallback;
}

const char *moe_config_text(const moe_config *config, const char *key, const char *fallback) {
    const char *text = moe_json_text(config->values, key);
    if (!text && moe_json_get(config->values, key))
        reject(config, key, "a string");
    return text ? text : fallback;
}

void moe_config_refuse(const moe_config *config, const char *key) {
    moe_fail(config->fault, MOE_FAULT_UNSUPPORTED,
             "%s: the config sets %s to %.80s, which moestream does not run",
             config->checkpoint->name, key,
             json_object_to_json_string(moe_json_get(config->values, key)));
}

void moe_config_require(const moe_config *config, bool holds, const char *statement) {
    if (!holds)
        moe_fail(config->fault, MOE_FAULT_INPUT, "%s: the config is at odds with itself: %s",
                 config->checkpoint->name, statement);
}

void moe_config_trunk(const moe_config *config, moe_architecture *model, double epsilon) {
    model->layers = moe_config_size_up_to(config, "num_hidden_layers", MOE_MAX_LAYERS);
    model->hidden = moe_config_size(config, "hidden_size");
    model->streams = 1;
    model->vocabulary = moe_config_size(config, "vocab_size");
    model->context = moe_max(1, moe_config_count(config, "max_position_embeddings", 2048));
    model->epsilon = (float)moe_config_number(config, "rms_norm_eps", epsilon);
    model->embedding_scale = model->residual_scale = model->logit_scale = 1;

    moe_config outer = moe_config_outer(config);
    model->tied_lm_head = moe_config_flag(config, "tie_word_embeddings", false) ||
                          moe_config_flag(&outer, "tie_word_embeddings", false);

    const char *activation = moe_config_text(config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        moe_config_refuse(config, "hidden_act");
    const char *const unsupported[] = {"mlp_bias", "use_sliding_window"};
    for (size_t i = 0; i < MOE_COUNT(unsupported); i++)
        if (moe_config_flag(config, unsupported[i], false))
            moe_config_refuse(config, unsupported[i]);
}

void moe_config_attention(const moe_config *config, moe_architecture *model, size_t head_dim) {
    moe_gqa_config *attention = &model->attention;
    attention->heads = moe_config_size(config, "num_attention_heads");
    attention->kv_heads = moe_config_count(config, "num_key_value_heads", attention->heads);
    attention->head_dim = moe_config_count(config, "head_dim",
                                           head_dim ? head_dim : model->hidden / attention->heads);
    attention->biased = moe_config_flag(config, "attention_bias", false);
    attention->scale = (float)(1 / sqrt((double)attention->head_dim));
    moe_config_require(config, attention->kv_heads && attention->heads % attention->kv_heads == 0,
                       "num_key_value_heads must divide num_attention_heads");
}

void moe_config_experts(const moe_config *config, moe_architecture *model, const char *size_key) {
    const char *count_key = moe_json_get(config->values, "n_routed_experts") ? "n_routed_experts"
                            : moe_json_get(config->values, "num_local_experts")
                                ? "num_local_experts"
                                : "num_experts";
    moe_sparse_mlp_config *moe = &model->moe;
    moe->experts = moe_config_size_up_to(config, count_key, MOE_MAX_EXPERTS);
    moe->intermediate_size = moe_config_size(config, size_key);
    moe->routing = (moe_routing){
        .scoring = MOE_SCORE_SOFTMAX,
        .top_k = moe_config_size(config, "num_experts_per_tok"),
        .groups = 1,
        .groups_kept = 1,
        .group_best = 1,
        .normalize = moe_config_flag(config, "norm_topk_prob", false),
        .scale = 1,
    };
    moe_config_require(config, moe->routing.top_k <= moe->experts,
                       "num_experts_per_tok must not exceed the number of experts");
    for (size_t i = 0; i < model->layers; i++)
        model->layer[i].sparse = true;
}

// NULL if it is absent or empty.
static const json_object *rope_object(const moe_config *config, const char *key) {
    const json_object *section = moe_json_get(config->values, key);
    if (json_object_is_type(section, json_type_object))
        return json_object_object_length(section) ? section : NULL;
    if (section)
        reject(config, key, "an object");
    return NULL;
}

moe_config moe_config_rope_section(const moe_config *config) {
    // Where a config has both, someone has added rope_scaling by hand to stretch the context.
    const json_object *section = rope_object(config, "rope_scaling");
    if (!section)
        section = rope_object(config, "rope_parameters");
    return (moe_config){config->checkpoint, section, config->fault};
}

static double nonzero_or(double value, double fallback) {
    return value > 0 ? value : fallback;
}

static void read_yarn(const moe_config *section, moe_rope_config *rope) {
    double strength = moe_config_number(section, "mscale", 0);
    double overall = moe_config_number(section, "mscale_all_dim", 0);
    double magnitude = strength > 0 && overall > 0 ? moe_yarn_magnitude(rope->factor, strength) /
                                                         moe_yarn_magnitude(rope->factor, overall)
                                                   : moe_yarn_magnitude(rope->factor, 1);
    rope->scaling = MOE_ROPE_YARN;
    rope->magnitude = moe_config_number(section, "attention_factor", magnitude);
    rope->fast_turns = nonzero_or(moe_config_number(section, "beta_fast", 0), 32);
    rope->slow_turns = nonzero_or(moe_config_number(section, "beta_slow", 0), 1);
    rope->whole_pairs = moe_config_flag(section, "truncate", true);
}

// Some settings have stood at the top level, in rope_scaling and in rope_parameters.
static double rope_number(const moe_config *config, const char *key, double fallback) {
    moe_config parameters = *config, section = moe_config_rope_section(config);
    parameters.values = moe_json_get(config->values, "rope_parameters");
    fallback = moe_config_number(&parameters, key, moe_config_number(config, key, fallback));
    return moe_config_number(&section, key, fallback);
}

void moe_config_rope(const moe_config *config, moe_rope_config *rope, size_t head_dim,
                     double rotating_share) {
    moe_config section = moe_config_rope_section(config);
    double context = moe_config_number(config, "max_position_embeddings", 2048);
    double share = fmin(1, rope_number(config, "partial_rotary_factor", rotating_share));
    rope->width = (size_t)((double)head_dim * share);
    rope->theta = rope_number(config, "rope_theta", 10000);
    rope->original_context = rope_number(config, "original_max_position_embeddings", context);
    rope->factor = moe_config_number(&section, "factor", context / rope->original_context);
    rope->magnitude = 1;

    const char *key = moe_json_get(section.values, "rope_type") ? "rope_type" : "type";
    const char *kind = moe_config_text(&section, key, "default");
    if (strcmp(kind, "yarn") == 0) {
        read_yarn(&section, rope);
    } else if (strcmp(kind, "llama3") == 0) {
        rope->scaling = MOE_ROPE_LLAMA3;
        rope->fast_turns = moe_config_number(&section, "high_freq_factor", 4);
        rope->slow_turns = moe_config_number(&section, "low_freq_factor", 1);
    } else if (strcmp(kind, "linear") == 0) {
        rope->scaling = MOE_ROPE_LINEAR;
    } else if (strcmp(kind, "default") != 0) {
        moe_config_refuse(&section, key);
    }
    moe_config_require(config, rope->width > 0 && rope->width % 2 == 0,
                       "the rotating part of a head must have an even width");
    moe_config_require(config, rope->theta > 1 && rope->factor > 0 && rope->original_context > 0,
                       "rope_theta must exceed 1, and its scaling must be positive");
}
