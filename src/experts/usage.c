#include "experts/usage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

// Half-lives in tokens, and the mix of the two averages, from replaying routing traces.
static const float RECENT_HALF_LIFE = 2, USUAL_HALF_LIFE = 64, RECENT_SHARE = 0.3F;

// A prefill step counts as this many tokens at most, so a long prompt shifts the estimates
// without erasing what decoding has shown. An earlier run counts as a few more.
enum { STEP_TOKENS = 4, EARLIER_RUN_TOKENS = 16 };

// Keeps averages out of the slow subnormal range, and every chance above zero.
static const float FLOOR = 1e-9F;

bool moe_usage_init(moe_usage *usage, size_t layers, size_t experts, moe_error *error) {
    size_t keys = layers * experts;
    float *numbers = calloc(4 * keys + layers, sizeof *numbers);
    if (!numbers)
        return moe_fail_memory(error);
    *usage = (moe_usage){.layers = layers,
                         .experts = experts,
                         .kept_layer = MOE_NO_LAYER,
                         .recent = numbers,
                         .usual = numbers + keys,
                         .chance = numbers + 2 * keys,
                         .layer_wait = numbers + 3 * keys,
                         .evidence = numbers + 4 * keys};
    for (size_t layer = 0; layer < layers; layer++)
        for (size_t key = layer * experts; key < (layer + 1) * experts; key++) {
            usage->chance[key] = FLOOR;
            usage->layer_wait[key] = (float)layer / (float)layers;
        }
    return true;
}

void moe_usage_free(moe_usage *usage) {
    free(usage->recent);
}

static float gain(size_t tokens, float half_life) {
    return 1 - exp2f(-(float)tokens / half_life);
}

void moe_usage_record(moe_usage *usage, size_t layer, const uint32_t *counts, size_t rows) {
    size_t tokens = moe_min(rows, STEP_TOKENS), first = layer * usage->experts;
    float quick = gain(tokens, RECENT_HALF_LIFE), slow = gain(tokens, USUAL_HALF_LIFE);
    usage->layer = layer;
    usage->records++;
    usage->evidence[layer] += slow * (1 - usage->evidence[layer]);
    float usual_share = (1 - RECENT_SHARE) / usage->evidence[layer];
    float *recent = usage->recent + first, *usual = usage->usual + first;
    for (size_t e = 0; e < usage->experts; e++) {
        float share = (float)counts[e] / (float)rows + FLOOR;
        recent[e] += quick * (share - recent[e]);
        usual[e] += slow * (share - usual[e]);
        usage->chance[first + e] = RECENT_SHARE * recent[e] + usual_share * usual[e];
    }
}

float moe_usage_share(const moe_usage *usage, size_t key) {
    return usage->usual[key] / fmaxf(usage->evidence[key / usage->experts], FLOOR);
}

// The file holds one float32 for each key: the share of tokens that picked it.
void moe_usage_load(moe_usage *usage, const char *path) {
    size_t keys = usage->layers * usage->experts, bytes = keys * sizeof(float);
    moe_buffer file = {0};
    moe_error ignored = {0};
    if (moe_file_read(path, bytes, &file, &ignored) && file.length == bytes) {
        float evidence = gain(EARLIER_RUN_TOKENS, USUAL_HALF_LIFE);
        memcpy(usage->chance, file.data, bytes);
        for (size_t key = 0; key < keys; key++) {
            usage->chance[key] = fminf(fmaxf(usage->chance[key], FLOOR), 1);
            usage->usual[key] = usage->chance[key] * evidence;
        }
        for (size_t layer = 0; layer < usage->layers; layer++)
            usage->evidence[layer] = evidence;
    }
    moe_buffer_free(&file);
}

void moe_usage_save(const moe_usage *usage, const char *path) {
    moe_buffer file = {0};
    for (size_t key = 0; key < usage->layers * usage->experts; key++) {
        float share = moe_usage_share(usage, key);
        moe_buffer_append(&file, &share, sizeof share);
    }
    moe_error ignored = {0};
    if (!file.failed)
        moe_file_replace(path, file.data, file.length, &ignored);
    moe_buffer_free(&file);
}
