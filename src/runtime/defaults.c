#include "runtime/defaults.h"

#include <math.h>
#include <string.h>

bool moe_stops_have(const moe_stop_tokens *stops, int32_t id) {
    for (size_t i = 0; i < stops->count; i++)
        if (stops->ids[i] == id)
            return true;
    return false;
}

void moe_stops_add(moe_stop_tokens *stops, int64_t id) {
    if (id < 0 || id > INT32_MAX || moe_stops_have(stops, (int32_t)id))
        return;
    if (stops->count < MOE_MAX_STOP_TOKENS)
        stops->ids[stops->count++] = (int32_t)id;
    else
        stops->too_many = true;
}

moe_stop_tokens moe_default_stops(const moe_checkpoint *checkpoint) {
    const json_object *configs[] = {checkpoint->generation_config, checkpoint->config,
                                    moe_json_get(checkpoint->config, "text_config")};
    moe_stop_tokens stops = {0};
    for (size_t c = 0; c < MOE_COUNT(configs); c++) {
        const json_object *listed = moe_json_get(configs[c], "eos_token_id");
        int64_t id;
        if (moe_json_integer(listed, &id))
            moe_stops_add(&stops, id);
        for (size_t i = 0; i < moe_json_length(listed); i++)
            if (moe_json_integer(json_object_array_get_idx(listed, i), &id))
                moe_stops_add(&stops, id);
    }
    return stops;
}

// What is no number is refused like one out of range, and so only if the request keeps it.
static float number_or(const json_object *config, const char *key, float fallback) {
    double number;
    const json_object *value = moe_json_get(config, key);
    return moe_json_number(value, &number) ? (float)number : value ? NAN : fallback;
}

static size_t count_or_all(float number) {
    return number >= 1 && number < 0x1p24F ? (size_t)number : 0;
}

// For a family that publishes none, GGUF's users expect llama.cpp's.
static moe_family_sampling sampling_of_family(const moe_family *family) {
    return family->sampling.temperature ? family->sampling
                                        : (moe_family_sampling){0.8F, 40, 0.95F, 0.05F};
}

moe_sampling_rules moe_default_sampling(const moe_bound_model *model) {
    const json_object *config = model ? model->checkpoint->generation_config : NULL;
    const json_object *asked = moe_json_get(config, "do_sample");
    bool samples = asked ? json_object_get_boolean(asked) : !!moe_json_get(config, "temperature");
    moe_family_sampling usual = {0};
    if (model && model->checkpoint->gguf_tensors && !asked && !samples)
        usual = sampling_of_family(model->family);
    // llama.cpp's and Ollama's key, where 0 turns the penalties off and -1 counts every token.
    float window = number_or(config, "repeat_last_n", -1);
    const json_object *penalties = window == 0 ? NULL : config;
    return (moe_sampling_rules){
        .repetition_penalty = number_or(penalties, "repetition_penalty", 1),
        .presence_penalty = number_or(penalties, "presence_penalty", 0),
        .frequency_penalty = number_or(penalties, "frequency_penalty", 0),
        .penalty_window = count_or_all(window),
        .temperature = samples ? number_or(config, "temperature", 1) : usual.temperature,
        .top_k = count_or_all(number_or(config, "top_k", (float)usual.top_k)),
        .top_p = number_or(config, "top_p", usual.top_p ? usual.top_p : 1),
        .min_p = number_or(config, "min_p", usual.min_p),
    };
}

static bool refuse_other_decoding(const moe_checkpoint *checkpoint, bool samples,
                                  moe_error *error) {
    // Each does nothing while it is absent, false or empty, or has its `neutral` value.
    static const struct {
        const char *key;
        double neutral;
        bool only_in_sampling;
    } UNSUPPORTED[] = {
        {"typical_p", 1, true},
        {"top_h", 1, true},
        {"epsilon_cutoff", 0, true},
        {"eta_cutoff", 0, true},
        {"mirostat", 0, true},
        {"xtc_probability", 0, true},
        {"num_beams", 1, false},
        {"penalty_alpha", 0, false},
        {"dola_layers", NAN, false},
        {"guidance_scale", 1, false},
        {"encoder_repetition_penalty", 1, false},
        {"encoder_no_repeat_ngram_size", 0, false},
        {"exponential_decay_length_penalty", NAN, false},
        {"force_words_ids", NAN, false},
        {"constraints", NAN, false},
        {"forced_eos_token_id", NAN, false},
        {"forced_bos_token_id", NAN, false},
        {"token_healing", NAN, false},
        {"watermarking_config", NAN, false},
    };
    for (size_t i = 0; i < MOE_COUNT(UNSUPPORTED); i++) {
        const json_object *value = moe_json_get(checkpoint->generation_config, UNSUPPORTED[i].key);
        double number;
        bool asked = moe_json_number(value, &number)
                         ? number != UNSUPPORTED[i].neutral
                         : json_object_get_boolean(value) || moe_json_length(value) ||
                               json_object_is_type(value, json_type_object);
        if (asked && (samples || !UNSUPPORTED[i].only_in_sampling))
            return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                            "%s%s decodes with %s, which moestream does not support; remove it, or "
                            "sample in your own way by giving another temperature",
                            checkpoint->name, moe_generation_file(checkpoint), UNSUPPORTED[i].key);
    }
    return true;
}

bool moe_default_sampling_check(const moe_bound_model *model, const moe_sampling_rules *rules,
                                moe_error *error) {
#define SETTING(name) \
    { #name, offsetof(moe_sampling_rules, name) }
    static const struct {
        const char *key;
        size_t offset;
    } settings[] = {SETTING(temperature),
                    SETTING(top_p),
                    SETTING(min_p),
                    SETTING(repetition_penalty),
                    SETTING(presence_penalty),
                    SETTING(frequency_penalty)};
    const moe_checkpoint *checkpoint = model->checkpoint;
    moe_sampling_rules defaults = moe_default_sampling(model);
    for (size_t i = 0; i < MOE_COUNT(settings); i++) {
        moe_sampling_rules alone = moe_default_sampling(NULL);
        const char *value = (const char *)rules + settings[i].offset;
        memcpy((char *)&alone + settings[i].offset, value, sizeof(float));
        moe_error reason = {0};
        if (memcmp(value, (char *)&defaults + settings[i].offset, sizeof(float)) == 0 &&
            !moe_sampling_check(&alone, &reason))
            return moe_fail(error, MOE_ERROR_INPUT,
                            "%s%s sets %s to %.40s: %s; correct it, or give your own",
                            checkpoint->name, moe_generation_file(checkpoint), settings[i].key,
                            json_object_to_json_string(
                                moe_json_get(checkpoint->generation_config, settings[i].key)),
                            reason.message);
    }
    return rules->temperature != defaults.temperature ||
           refuse_other_decoding(checkpoint, rules->temperature > 0, error);
}
