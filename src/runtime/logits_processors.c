#include "runtime/logits_processors.h"

#include <math.h>
#include <string.h>

// Finite, so that a grammar which allows only such tokens still has one to choose.
static const float BANNED = -1e30F;
static const double LARGEST_BIAS = 1e20;

static json_object *item(const json_object *list, size_t index) {
    return index < moe_json_length(list) ? json_object_array_get_idx(list, index) : NULL;
}

static bool is_count(const json_object *value, size_t limit) {
    int64_t count;
    return moe_json_integer(value, &count) && count >= 0 && (uint64_t)count < limit;
}

static size_t count_of(const json_object *value) {
    return (size_t)json_object_get_int64(value);
}

typedef bool form_test(const json_object *value, size_t vocabulary);

static bool is_list_of(form_test *test, const json_object *list, size_t vocabulary) {
    bool all = json_object_is_type(list, json_type_array);
    for (size_t i = 0; all && i < moe_json_length(list); i++)
        all = test(item(list, i), vocabulary);
    return all;
}

static bool is_length(const json_object *value, size_t vocabulary) {
    (void)vocabulary;
    return is_count(value, SIZE_MAX);
}

// Suppressing a token that the model lacks is no fault.
static bool is_id_list(const json_object *value, size_t vocabulary) {
    return is_list_of(is_length, value, vocabulary);
}

static bool is_word(const json_object *value, size_t vocabulary) {
    return moe_json_length(value) && is_list_of(is_count, value, vocabulary);
}

static bool is_word_list(const json_object *value, size_t vocabulary) {
    return is_list_of(is_word, value, vocabulary);
}

static bool is_bias(const json_object *value, size_t vocabulary) {
    return moe_json_length(value) == 2 && is_word(item(value, 0), vocabulary) &&
           (json_object_is_type(item(value, 1), json_type_int) ||
            json_object_is_type(item(value, 1), json_type_double));
}

static bool is_bias_list(const json_object *value, size_t vocabulary) {
    return is_list_of(is_bias, value, vocabulary);
}

static const struct {
    const char *key;
    form_test *has_form;
    const char *form;
} PROCESSORS[] = {
    {"sequence_bias", is_bias_list, "a list of [[the model's token ids], bias]"},
    {"bad_words_ids", is_word_list, "a list of lists of the model's token ids"},
    {"suppress_tokens", is_id_list, "a list of token ids"},
    {"begin_suppress_tokens", is_id_list, "a list of token ids"},
    {"no_repeat_ngram_size", is_length, "a count"},
    {"min_length", is_length, "a count"},
    {"min_new_tokens", is_length, "a count"},
};

bool moe_processors_check(const moe_checkpoint *checkpoint, size_t vocabulary, moe_error *error) {
    for (size_t i = 0; i < MOE_COUNT(PROCESSORS); i++) {
        const json_object *value = moe_json_get(checkpoint->generation_config, PROCESSORS[i].key);
        if (value && !PROCESSORS[i].has_form(value, vocabulary))
            return moe_fail(error, MOE_ERROR_INPUT,
                            "%s in %s%s is not %s; correct it, or remove it", PROCESSORS[i].key,
                            checkpoint->name, moe_generation_file(checkpoint), PROCESSORS[i].form);
    }
    return true;
}

bool moe_processors_any(const json_object *config) {
    for (size_t i = 0; i < MOE_COUNT(PROCESSORS); i++) {
        const json_object *value = moe_json_get(config, PROCESSORS[i].key);
        if (moe_json_length(value) || count_of(value))
            return true;
    }
    return false;
}

static void ban(moe_choice_input at, size_t token) {
    if (token < at.vocabulary)
        at.logits[token] = BANNED;
}

static void ban_all(moe_choice_input at, const json_object *tokens) {
    for (size_t i = 0; i < moe_json_length(tokens); i++)
        ban(at, count_of(item(tokens, i)));
}

// The token that would complete the word, or SIZE_MAX if the text does not end with the rest of it.
static size_t completion_of(moe_choice_input at, const json_object *word) {
    size_t begun = moe_json_length(word) - 1;
    if (begun > at.position)
        return SIZE_MAX;
    for (size_t i = 0; i < begun; i++)
        if (count_of(item(word, i)) != (size_t)at.tokens[at.position + 1 - begun + i])
            return SIZE_MAX;
    return count_of(item(word, begun));
}

static void add_biases(moe_choice_input at, const json_object *biases) {
    for (size_t i = 0; i < moe_json_length(biases); i++) {
        size_t token = completion_of(at, item(item(biases, i), 0));
        double bias = json_object_get_double(item(item(biases, i), 1));
        if (token < at.vocabulary)
            at.logits[token] += (float)fmin(fmax(bias, -LARGEST_BIAS), LARGEST_BIAS);
    }
}

static void ban_words(moe_choice_input at, const json_object *words, const moe_stop_tokens *stops) {
    for (size_t i = 0; i < moe_json_length(words); i++) {
        size_t token = completion_of(at, item(words, i));
        if (moe_json_length(item(words, i)) > 1 || !moe_stops_have(stops, (int32_t)token))
            ban(at, token);
    }
}

static void ban_repeats(moe_choice_input at, size_t size) {
    size_t length = at.position + 1;
    for (size_t start = 0; size && size <= length - start; start++)
        if (memcmp(at.tokens + start, at.tokens + length - (size - 1),
                   (size - 1) * sizeof *at.tokens) == 0)
            ban(at, (size_t)at.tokens[start + size - 1]);
}

void moe_processors_apply(const json_object *config, moe_choice_input at, size_t prompt_count,
                          const moe_stop_tokens *stops) {
    size_t length = at.position + 1, generated = length - prompt_count;
    add_biases(at, moe_json_get(config, "sequence_bias"));
    ban_words(at, moe_json_get(config, "bad_words_ids"), stops);
    ban_repeats(at, count_of(moe_json_get(config, "no_repeat_ngram_size")));
    ban_all(at, moe_json_get(config, "suppress_tokens"));
    if (!generated)
        ban_all(at, moe_json_get(config, "begin_suppress_tokens"));
    const json_object *least_new = moe_json_get(config, "min_new_tokens");
    bool too_short = least_new ? generated < count_of(least_new)
                               : length < count_of(moe_json_get(config, "min_length"));
    for (size_t i = 0; too_short && i < stops->count; i++)
        ban(at, (size_t)stops->ids[i]);
}
