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
    float top_k = number_or(config, "top_k", (float)usual.top_k);
    return (moe_sampling_rules){
        .repetition_penalty = number_or(config, "repetition_penalty", 1),
        .presence_penalty = number_or(config, "presence_penalty", 0),
        .frequency_penalty = number_or(config, "frequency_penalty", 0),
        .temperature = samples ? number_or(config, "temperature", 1) : usual.temperature,
        .top_k = top_k >= 1 && top_k < 0x1p24F ? (size_t)top_k : 0,
        .top_p = number_or(config, "top_p", usual.top_p ? usual.top_p : 1),
        .min_p = number_or(config, "min_p", usual.min_p),
    };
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
            return moe_fail(
                error, MOE_ERROR_INPUT, "%s%s sets %s to %.40s: %s; correct it, or give your own",
                checkpoint->name, checkpoint->gguf_tensors ? "" : "/generation_config.json",
                settings[i].key,
                json_object_to_json_string(
                    moe_json_get(checkpoint->generation_config, settings[i].key)),
                reason.message);
    }
    return true;
}
