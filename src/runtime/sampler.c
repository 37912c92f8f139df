#include "runtime/sampler.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    float logit;
    int32_t token;
} candidate;

struct moe_sampler {
    moe_sampling_rules rules;
    size_t vocabulary;
    candidate *candidates;
    float *logprobs;
    uint32_t *sightings; // by token: 0 if never seen, else 1 + the times generated
    int32_t *seen;
    size_t seen_count;
};

size_t moe_sampler_bytes(size_t vocabulary) {
    // qsort may borrow as much again as the candidates take.
    return vocabulary *
           (2 * sizeof(candidate) + sizeof(float) + sizeof(uint32_t) + sizeof(int32_t));
}

static bool within(float value, float low, float high, const char *name, moe_fault *fault) {
    return (value >= low && value <= high) ||
           moe_fail(fault, MOE_FAULT_ARGUMENT, "%s is %g, but must be from %g to %g", name,
                    (double)value, (double)low, (double)high);
}

bool moe_sampling_check(const moe_sampling_rules *rules, moe_fault *fault) {
    return within(rules->temperature, 0, 1000, "the temperature", fault) &&
           within(rules->top_p, 0, 1, "top-p", fault) &&
           within(rules->min_p, 0, 1, "min-p", fault) &&
           within(rules->repetition_penalty, 0.001F, 1000, "the repetition penalty", fault) &&
           within(rules->presence_penalty, -1000, 1000, "the presence penalty", fault) &&
           within(rules->frequency_penalty, -1000, 1000, "the frequency penalty", fault);
}

moe_sampler *moe_sampler_create(const moe_sampling_rules *rules, size_t vocabulary,
                                moe_fault *fault) {
    if (!moe_sampling_check(rules, fault))
        return NULL;
    moe_sampler *sampler = calloc(1, sizeof *sampler);
    if (!sampler || !(sampler->candidates = calloc(vocabulary, sizeof(candidate))) ||
        !(sampler->logprobs = calloc(vocabulary, sizeof(float))) ||
        !(sampler->sightings = calloc(vocabulary, sizeof(uint32_t))) ||
        !(sampler->seen = calloc(vocabulary, sizeof(int32_t)))) {
        moe_sampler_destroy(sampler);
        moe_fail_memory(fault);
        return NULL;
    }
    sampler->rules = *rules;
    sampler->vocabulary = vocabulary;
    return sampler;
}

void moe_sampler_destroy(moe_sampler *sampler) {
    if (!sampler)
        return;
    free(sampler->candidates);
    free(sampler->logprobs);
    free(sampler->sightings);
    free(sampler->seen);
    free(sampler);
}

void moe_sampler_reset(moe_sampler *sampler, const moe_sampling_rules *rules) {
    sampler->rules = *rules;
    while (sampler->seen_count)
        sampler->sightings[sampler->seen[--sampler->seen_count]] = 0;
}

void moe_sampler_notice(moe_sampler *sampler, int32_t token, bool generated) {
    if (token < 0 || (size_t)token >= sampler->vocabulary)
        return;
    if (!sampler->sightings[token]) {
        sampler->sightings[token] = 1;
        sampler->seen[sampler->seen_count++] = token;
    }
    sampler->sightings[token] += generated;
}

static void penalize(const moe_sampler *sampler, float *logits) {
    const moe_sampling_rules *rules = &sampler->rules;
    for (size_t i = 0; i < sampler->seen_count; i++) {
        float *logit = &logits[sampler->seen[i]];
        uint32_t generated = sampler->sightings[sampler->seen[i]] - 1;
        *logit =
            *logit > 0 ? *logit / rules->repetition_penalty : *logit * rules->repetition_penalty;
        if (generated)
            *logit -= rules->presence_penalty + rules->frequency_penalty * (float)generated;
    }
}

static int likeliest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->logit != b->logit ? (a->logit < b->logit ? 1 : -1) : a->token - b->token;
}

// Collects the `most` best. Each time the list has doubled it is cut back, which
// raises the floor, so the whole vocabulary is never sorted.
static size_t collect(moe_sampler *sampler, const float *logits, size_t most) {
    float floor = -INFINITY;
    candidate *list = sampler->candidates;
    size_t count = 0;
    for (size_t token = 0; token < sampler->vocabulary; token++) {
        if (logits[token] <= floor)
            continue;
        list[count++] = (candidate){logits[token], (int32_t)token};
        if (count == 2 * most) {
            qsort(list, count, sizeof *list, likeliest_first);
            count = most;
            floor = list[most - 1].logit;
        }
    }
    if (count > most)
        qsort(list, count, sizeof *list, likeliest_first);
    return moe_min(count, most);
}

// The fewest likeliest candidates that hold `top_p` of their mass.
static size_t keep_nucleus(candidate *list, size_t count, float top_p) {
    double mass = 0;
    for (size_t i = 0; i < count; i++)
        mass += expf(list[i].logit);
    // Those below this hold too little between them to be needed, and are not worth sorting.
    float negligible = (float)log(mass * (1 - top_p) / (double)count / 2);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (list[i].logit >= negligible)
            list[kept++] = list[i];
    qsort(list, kept, sizeof *list, likeliest_first);
    size_t needed = 1;
    for (double sum = expf(list[0].logit); needed < kept && sum < top_p * mass; needed++)
        sum += expf(list[needed].logit);
    return needed;
}

static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

static int32_t draw(const candidate *list, size_t count, float floor, uint64_t stream) {
    double best = -INFINITY;
    int32_t winner = 0;
    for (const candidate *next = list; next < list + count; next++) {
        uint64_t bits = mix(stream + (uint64_t)next->token * 0x9E3779B97F4A7C15U) | 1 << 11;
        // The noise is -log(-log(1 - u)) <= -log(u): most tokens lose without a logarithm.
        if (next->logit < floor || next->logit + (__builtin_clzll(bits) + 1) * M_LN2 < best)
            continue;
        double noisy = next->logit - log(-log1p(-(double)(bits >> 11) * 0x1p-53));
        if (noisy > best) {
            best = noisy;
            winner = next->token;
        }
    }
    return winner;
}

double moe_log_sum_exp(const float *logits, size_t count) {
    float highest = logits[0];
    for (size_t i = 1; i < count; i++)
        highest = logits[i] > highest ? logits[i] : highest;
    double mass = 0;
    for (size_t i = 0; i < count; i++)
        mass += expf(logits[i] - highest);
    return log(mass) + highest;
}

void moe_sampler_survey(moe_sampler *sampler, const float *logits, moe_likely *likeliest,
                        size_t count) {
    double total = moe_log_sum_exp(logits, sampler->vocabulary);
    for (size_t token = 0; token < sampler->vocabulary; token++)
        sampler->logprobs[token] = (float)(logits[token] - total);
    candidate *list = sampler->candidates;
    count = count ? collect(sampler, logits, count) : 0;
    qsort(list, count, sizeof *list, likeliest_first);
    for (size_t i = 0; i < count; i++)
        likeliest[i] = (moe_likely){list[i].token, sampler->logprobs[list[i].token]};
}

float moe_sampler_logprob(const moe_sampler *sampler, int32_t token) {
    return sampler->logprobs[token];
}

int32_t moe_sampler_pick(moe_sampler *sampler, float *logits, size_t position) {
    const moe_sampling_rules *rules = &sampler->rules;
    size_t vocabulary = sampler->vocabulary, likeliest = 0;
    penalize(sampler, logits);
    float highest = logits[0];
    for (size_t token = 1; token < vocabulary; token++)
        if (logits[token] > highest)
            highest = logits[likeliest = token];
    if (rules->temperature == 0 || !isfinite(highest))
        return (int32_t)likeliest;

    for (size_t token = 0; token < vocabulary; token++)
        logits[token] = (logits[token] - highest) / rules->temperature;
    size_t count =
        collect(sampler, logits, rules->top_k ? moe_min(rules->top_k, vocabulary) : vocabulary);
    if (rules->top_p < 1)
        count = keep_nucleus(sampler->candidates, count, rules->top_p);
    return draw(sampler->candidates, count, logf(rules->min_p), mix(mix(rules->seed) + position));
}
