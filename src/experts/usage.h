// How often each expert has been picked lately, and so how long until it is picked again.
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/numbers.h"
#include "experts/layer_loop.h"

#define MOE_NO_LAYER SIZE_MAX

// Throughout the expert cache an expert's key is layer * experts + its id.
typedef struct {
    size_t layers, experts;
    moe_layer_loop loop;
    size_t layer, iteration; // the one that is running; see moe_expert_cache_set_iteration
    float now;               // how far through a token that is
    size_t kept_layer;       // of a layer-major prefill, which will run it again; or MOE_NO_LAYER
    size_t records;          // so far; each changes the waits
    float *recent, *usual;   // by key: averages of the share of tokens that picked it
    float *evidence;         // by layer: the weight gathered in `usual`, rising from 0 to 1
    float *chance;           // by key: that the next token picks it
    float *layer_wait;       // by key: tokens until its layer runs again, counted from layer 0
    float *latest;  // by key, in the loop: the share of tokens that picked it when it last ran
    float *overlap; // by layer: the share of an iteration's picks that the one before also made
} moe_usage;

bool moe_usage_init(moe_usage *usage, size_t layers, size_t experts, moe_layer_loop loop,
                    moe_error *error);
void moe_usage_free(moe_usage *usage);

// `counts` holds, for each of the layer's experts, how many of the step's `rows` picked it.
void moe_usage_record(moe_usage *usage, size_t layer, const uint32_t *counts, size_t rows);

// The expected wait, in tokens: the rounds that will pass it over, plus the way to its layer. The
// second term is why a cache smaller than one token's experts still hits.
static inline float moe_usage_wait(const moe_usage *usage, size_t key) {
    float ahead = usage->layer_wait[key] - usage->now;
    return 1 / usage->chance[key] + (ahead > 0 ? ahead : ahead + 1);
}

// Whether a layer-major prefill is about to want the expert: it is of the kept layer or the next.
static inline bool moe_usage_is_kept(const moe_usage *usage, size_t key) {
    size_t layer = key / usage->experts, kept = usage->kept_layer;
    return kept != MOE_NO_LAYER &&
           (layer == kept || layer == moe_loop_next(usage->loop, kept, usage->iteration));
}

// The share of tokens that usually pick it.
float moe_usage_share(const moe_usage *usage, size_t key);

// What earlier runs saw. Both are best effort: the file is only a hint.
void moe_usage_load(moe_usage *usage, const char *path);
void moe_usage_save(const moe_usage *usage, const char *path);
