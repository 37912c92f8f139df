#include "models/config.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

// Far above any real model, and low enough that a product of three such numbers, one of them
// checked against a tensor, cannot overflow.
enum { MAX_SIZE = 1 << 24 };

json_object *moe_config_complete(json_object *top_level, const moe_alias *aliases,
                                 const moe_default *defaults, moe_error *error) {
    json_object *text = moe_json_get(top_level, "text_config"), *values = NULL;
    if (!json_object_is_type(text, json_type_object))
        text = top_level;
    if (!defaults)
        return json_object_get(text);
    bool ok = json_object_deep_copy(text, &values, NULL) == 0;
    for (json_object *value; ok && aliases && aliases->key; aliases++)
        if ((value = moe_json_get(values, aliases->key)))
            ok = moe_json_set(values, aliases->standard, json_object_get(value));
    for (const moe_default *entry = defaults; ok && entry->key; entry++)
        if (!json_object_object_get_ex(values, entry->key, NULL)) // a null stays, and means none
            ok = moe_json_set(values, entry->key,
                              entry->value == floor(entry->value)
                                  ? json_object_new_int64((int64_t)entry->value)
                                  : json_object_new_double(entry->value));
    if (ok)
        return values;
    json_object_put(values);
    moe_fail_memory(error);
    return NULL;
}

static void reject(const moe_config *config, const char *key, const char *expected) {
    json_object *value = moe_json_get(config->values, key);
    moe_fail(config->error, MOE_ERROR_INPUT, "%s: %s in the config is %.80s, but must be %s",
             config->checkpoint->name, key, value ? json_object_to_json_string(value) : "missing",
             expected);
}

bool moe_config_has(const moe_config *config, const char *key) {
    return moe_json_get(config->values, key);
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
    if (moe_json_number(value, &number) && (number == 0 || (number >= 1e-37 && number <= 1e37)))
        return number;
    if (value)
        reject(config, key, "a number from 0 up that a float can hold");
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

size_t moe_config_list(const moe_config *config, const char *key, size_t *values, size_t room,
                       size_t limit) {
    const json_object *list = moe_json_get(config->values, key);
    bool sound = !list || json_object_is_type(list, json_type_array);
    for (size_t i = 0; sound && i < moe_min(room, moe_json_length(list)); i++) {
        int64_t value;
        sound = moe_json_integer(json_object_array_get_idx(list, i), &value) && value >= 0 &&
                (uint64_t)value < limit;
        values[i] = sound ? (size_t)value : 0;
    }
    char statement[128];
    snprintf(statement, sizeof statement, "%s must list whole numbers below %zu", key, limit);
    moe_config_require(config, sound, statement);
    return sound ? moe_json_length(list) : 0;
}

bool moe_config_lists(const moe_config *config, const char *key, size_t number) {
    size_t values[MOE_MAX_LAYERS] = {0};
    size_t count = moe_config_list(config, key, values, MOE_COUNT(values), MAX_SIZE);
    for (size_t i = 0; i < moe_min(count, MOE_COUNT(values)); i++)
        if (values[i] == number)
            return true;
    return false;
}

const char *moe_config_layer_text(const moe_config *config, const char *key, size_t layer,
                                  const char *fallback) {
    const json_object *list = moe_json_get(config->values, key);
    json_object *entry =
        layer < moe_json_length(list) ? json_object_array_get_idx(list, layer) : NULL;
    if (json_object_is_type(entry, json_type_string))
        return json_object_get_string(entry);
    if (list)
        reject(config, key, "a list with a string for every layer");
    return fallback;
}

void moe_config_refuse(const moe_config *config, const char *key) {
    moe_fail(config->error, MOE_ERROR_UNSUPPORTED,
             "%s: the config sets %s to %.80s, which moestream does not run",
             config->checkpoint->name, key,
             json_object_to_json_string(moe_json_get(config->values, key)));
}

void moe_config_require(const moe_config *config, bool holds, const char *statement) {
    if (!holds)
        moe_fail(config->error, MOE_ERROR_INPUT, "%s: the config is at odds with itself: %s",
                 config->checkpoint->name, statement);
}

void moe_config_expect_flag(const moe_config *config, const char *key, bool value) {
    if (moe_config_flag(config, key, value) != value)
        moe_config_refuse(config, key);
}

void moe_config_expect_text(const moe_config *config, const char *key, const char *value) {
    if (strcmp(moe_config_text(config, key, value), value) != 0)
        moe_config_refuse(config, key);
}

moe_config moe_config_section(const moe_config *config, const char *key) {
    const json_object *section = moe_json_get(config->values, key);
    bool is_object = json_object_is_type(section, json_type_object);
    if (section && !is_object)
        reject(config, key, "an object");
    return moe_config_at(config, is_object && json_object_object_length(section) ? section : NULL);
}

void moe_config_shape(const moe_config *config, moe_architecture *shape) {
    shape->layers = moe_config_size_up_to(config, "num_hidden_layers", MOE_MAX_LAYERS);
    shape->hidden = moe_config_size(config, "hidden_size");
    shape->streams = 1;
    shape->vocabulary = moe_config_size(config, "vocab_size");
    shape->context = moe_max(1, moe_config_count(config, "max_position_embeddings", 2048));
    shape->epsilon = (float)moe_config_number(config, "rms_norm_eps", 1e-6);
    shape->embedding_scale = shape->logit_scale = 1;

    moe_config outer = moe_config_at(config, config->top_level);
    shape->tied_lm_head = moe_config_flag(config, "tie_word_embeddings", false) ||
                          moe_config_flag(&outer, "tie_word_embeddings", false);
    moe_config_expect_flag(config, "is_causal", true);
    // Embedding models with code of their own say it so. A text under this key is for its family.
    if (!moe_json_text(config->values, "use_bidirectional_attention"))
        moe_config_expect_flag(config, "use_bidirectional_attention", false);
}
