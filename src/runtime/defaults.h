// What a model's files say about generating: when to stop, and how to sample.
#pragma once

#include "models/model.h"
#include "runtime/sampler.h"

enum { MOE_MAX_STOP_TOKENS = 64 };

typedef struct {
    int32_t ids[MOE_MAX_STOP_TOKENS];
    size_t count;
    bool too_many; // some were left out
} moe_stop_tokens;

// The union of what the configs list: each is known to leave out what another has.
moe_stop_tokens moe_default_stops(const moe_checkpoint *checkpoint);
void moe_stops_add(moe_stop_tokens *stops, int64_t id);
bool moe_stops_have(const moe_stop_tokens *stops, int32_t id);

// A folder is greedy unless its generation_config.json asks for sampling or names a temperature.
// Older GGUF files lost that config in conversion, so one that names none gets its family's
// sampling. The model may be NULL.
moe_sampling_rules moe_default_sampling(const moe_bound_model *model);

// What follows the checkpoint's name in the name of the file that has these settings.
static inline const char *moe_generation_file(const moe_checkpoint *checkpoint) {
    return checkpoint->gguf_tensors ? "" : "/generation_config.json";
}

// Fails, naming the file, if the rules keep a default that is out of range, or keep the temperature
// of a config that decodes in a way that is not supported.
bool moe_default_sampling_check(const moe_bound_model *model, const moe_sampling_rules *rules,
                                moe_error *error);
