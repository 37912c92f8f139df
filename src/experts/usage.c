#include "experts/usage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

// Half-lives in tokens, and the mix of the two averages, from replaying routing traces.
static const float RECENT_HALF_LIFE = 2, USUAL_HALF_LIFE = 64, RECENT_SHARE = 0.3F;

static const float OVERLAP_GAIN = 0.125F;

// A prefill step counts as this many tokens at most, so a long prompt shifts the estimates
// without erasing what decoding has shown. An earlier run counts as a few more.
enum { STEP_TOKENS = 4, EARLIER_RUN_TOKENS = 16 };

// Keeps averages out of the slow subnormal range, and every chance above zero.
static const float FLOOR = 1e-9F;

// As a share of a token's way through the layers.
static float place_of(const moe_usage *usage, size_t layer, size_t iteration) {
    return (float)moe_loop_depth(usage->loop, layer, iteration) /
           (float)moe_loop_depth(usage->loop, usage->layers, 0);
}

bool moe_usage_init(moe_usage *usage, size_t layers, size_t experts, moe_layer_loop loop,
                    moe_error *error) {
    size_t keys = layers * experts;
    float *numbers = calloc(5 * keys + 2 * layers, sizeof *numbers);
    if (!numbers)
        return moe_fail_memory(error);
    *usage = (moe_usage){.layers = layers,
                         .experts = experts,
                         .loop = loop,
                         .kept_layer = MOE_NO_LAYER,
                         .recent = numbers,
                         .usual = numbers + keys,
                         .chance = numbers + 2 * keys,
                         .layer_wait = numbers + 3 * keys,
                         .latest = numbers + 4 * keys,
                         .evidence = numbers + 5 * keys,
                         .overlap = numbers + 5 * keys + layers};
    for (size_t layer = 0; layer < layers; layer++)
        for (size_t key = layer * experts; key < (layer + 1) * experts; key++) {
            usage->chance[key] = FLOOR;
            usage->layer_wait[key] = place_of(usage, layer, 0);
        }
    return true;
}

void moe_usage_free(moe_usage *usage) {
    free(usage->recent);
}

static float gain(float tokens, float half_life) {
    return 1 - exp2f(-tokens / half_life);
}

// Only single tokens tell: a step of many rows picks most experts in every iteration.
static void learn_overlap(moe_usage *usage, size_t layer, const uint32_t *counts) {
    float picks = FLOOR, repeated = 0;
    for (size_t e = 0; e < usage->experts; e++) {
        picks += (float)counts[e];
        repeated += (float)counts[e] * usage->latest[layer * usage->experts + e];
    }
    usage->overlap[layer] += OVERLAP_GAIN * (repeated / picks - usage->overlap[layer]);
}

// A looped layer runs again within the token, and tends to pick what it has just picked. Such an
// expert costs its slot only until then, so its chance is raised to match. After the last iteration
// it is like any other, but that a token has several tries at it.
static void expect_loop(moe_usage *usage, size_t layer, const uint32_t *counts, size_t rows) {
    size_t iterations = usage->loop.iterations, next = (usage->iteration + 1) % iterations;
    if (usage->iteration && rows == 1)
        learn_overlap(usage, layer, counts);
    float overlap = usage->overlap[layer], tries = 1 + (float)(iterations - 1) * (1 - overlap);
    float next_place = place_of(usage, layer, next), gap = next_place - usage->now;
    for (size_t e = 0, key = layer * usage->experts; e < usage->experts; e++, key++) {
        usage->latest[key] = (float)counts[e] / (float)rows;
        usage->layer_wait[key] = next_place;
        usage->chance[key] = fminf(usage->chance[key] * tries, 1);
        float again = usage->latest[key] * overlap;
        if (next)
            usage->chance[key] = fmaxf(usage->chance[key], again / (again + gap * (1 - again)));
    }
}

void moe_usage_record(moe_usage *usage, size_t layer, const uint32_t *counts, size_t rows) {
    size_t runs = moe_loop_runs(usage->loop, layer), first = layer * usage->experts;
    float tokens = (float)moe_min(rows, STEP_TOKENS) / (float)runs;
    float quick = gain(tokens, RECENT_HALF_LIFE), slow = gain(tokens, USUAL_HALF_LIFE);
    usage->layer = layer;
    usage->now = place_of(usage, layer, usage->iteration);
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
    if (runs > 1)
        expect_loop(usage, layer, counts, rows);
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
