// Chooses the next token. The noise is a function of seed, position and token alone (Gumbel-max),
// so the choice at a position does not depend on what was sampled, or not, before it.
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/numbers.h"

// Applied in this order, which is transformers'.
typedef struct {
    float repetition_penalty;                  // on tokens of the prompt and the reply; 1 for none
    float presence_penalty, frequency_penalty; // on tokens of the reply
    float temperature;                         // 0 takes the likeliest token
    size_t top_k;                              // 0 for all
    float top_p, min_p;
    size_t penalty_window; // the latest tokens that the penalties count; 0 for all
    bool temperature_last; // top-p and min-p go by the chances before the temperature
    uint64_t seed;
} moe_sampling_rules;

typedef struct moe_sampler moe_sampler;

double moe_log_sum_exp(const float *logits, size_t count);

bool moe_sampling_check(const moe_sampling_rules *rules, moe_error *error);

size_t moe_sampler_bytes(size_t vocabulary);
moe_sampler *moe_sampler_create(size_t vocabulary, moe_error *error);
void moe_sampler_destroy(moe_sampler *sampler);

// Before any pick: takes the rules, which must be valid, and forgets the tokens that it has
// noticed.
void moe_sampler_reset(moe_sampler *sampler, const moe_sampling_rules *rules);

// For the penalties. Tokens outside the vocabulary are ignored.
void moe_sampler_notice(moe_sampler *sampler, int32_t token, bool generated);

typedef struct {
    int32_t token;
    float logprob;
} moe_likely;

// Notes the distribution that the logits give, for moe_sampler_logprob, and lists its likeliest.
void moe_sampler_survey(moe_sampler *sampler, const float *logits, moe_likely *likeliest,
                        size_t count);
float moe_sampler_logprob(const moe_sampler *sampler, int32_t token);

// Optional: does the part of a pick that needs no logits, for whoever waits for them anyway. The
// latest MOE_PREFETCHED_CHOICES are kept.
enum { MOE_PREFETCHED_CHOICES = 16 };
void moe_sampler_prefetch_noise(moe_sampler *sampler, const moe_sampling_rules *rules,
                                size_t position);

// The token that follows `position`. The logits must be finite or -infinity, and are overwritten.
int32_t moe_sampler_pick(moe_sampler *sampler, float *logits, size_t position);
