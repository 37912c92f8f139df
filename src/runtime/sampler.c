#include "runtime/sampler.h"

#include <math.h>
#include <stdlib.h>

// The vocabulary is read once, for the highest logit of each stretch. Nearly all stretches can
// then be ruled out whole.
enum { STRETCH = 64 };

static const uint64_t TOKEN_STEP = 0x9E3779B97F4A7C15U;

typedef struct {
    float logit;
    int32_t token;
} candidate;

struct moe_sampler {
    moe_sampling_rules rules;
    size_t vocabulary;
    candidate *candidates;
    float *logprobs;
    float *peaks;        // by stretch
    uint32_t *sightings; // by token: 0 if never seen, else 1 + the times generated
    int32_t *seen;
    size_t seen_count;

    // For each stream of noise that has been foreseen, the luck of each stretch. Used in turn.
    uint8_t *luck;
    uint64_t streams[MOE_PREFETCHED_CHOICES];
    size_t foreseen;
};

size_t moe_sampler_bytes(size_t vocabulary) {
    // qsort may borrow as much again as the candidates take.
    return vocabulary *
               (2 * sizeof(candidate) + sizeof(float) + sizeof(uint32_t) + sizeof(int32_t)) +
           moe_ceil_div(vocabulary, STRETCH) * (sizeof(float) + MOE_PREFETCHED_CHOICES);
}

static bool within(float value, float low, float high, const char *name, moe_error *error) {
    return (value >= low && value <= high) ||
           moe_fail(error, MOE_ERROR_ARGUMENT, "%s is %g, but must be from %g to %g", name,
                    (double)value, (double)low, (double)high);
}

bool moe_sampling_check(const moe_sampling_rules *rules, moe_error *error) {
    return within(rules->temperature, 0, 1000, "the temperature", error) &&
           within(rules->top_p, 0, 1, "top-p", error) &&
           within(rules->min_p, 0, 1, "min-p", error) &&
           within(rules->repetition_penalty, 0.001F, 1000, "the repetition penalty", error) &&
           within(rules->presence_penalty, -1000, 1000, "the presence penalty", error) &&
           within(rules->frequency_penalty, -1000, 1000, "the frequency penalty", error);
}

moe_sampler *moe_sampler_create(size_t vocabulary, moe_error *error) {
    moe_sampler *sampler = calloc(1, sizeof *sampler);
    if (!sampler || !(sampler->candidates = calloc(vocabulary, sizeof(candidate))) ||
        !(sampler->logprobs = calloc(vocabulary, sizeof(float))) ||
        !(sampler->peaks = calloc(moe_ceil_div(vocabulary, STRETCH), sizeof(float))) ||
        !(sampler->luck = calloc(moe_ceil_div(vocabulary, STRETCH), MOE_PREFETCHED_CHOICES)) ||
        !(sampler->sightings = calloc(vocabulary, sizeof(uint32_t))) ||
        !(sampler->seen = calloc(vocabulary, sizeof(int32_t)))) {
        moe_sampler_destroy(sampler);
        moe_fail_memory(error);
        return NULL;
    }
    sampler->vocabulary = vocabulary;
    return sampler;
}

void moe_sampler_destroy(moe_sampler *sampler) {
    if (!sampler)
        return;
    free(sampler->candidates);
    free(sampler->logprobs);
    free(sampler->peaks);
    free(sampler->luck);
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

static float higher(float a, float b) {
    return a > b ? a : b;
}

// In lanes, which compilers turn into vector instructions.
static float peak_of(const float *logits, size_t count) {
    enum { LANES = 8 };
    float lanes[LANES], peak = -INFINITY;
    size_t i = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        lanes[lane] = -INFINITY;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] = higher(lanes[lane], logits[i + lane]);
    for (; i < count; i++)
        peak = higher(peak, logits[i]);
    for (size_t lane = 0; lane < LANES / 2; lane++)
        lanes[lane] = higher(lanes[lane], lanes[lane + LANES / 2]);
    return higher(peak, higher(higher(lanes[0], lanes[2]), higher(lanes[1], lanes[3])));
}

// Returns the first of the likeliest tokens.
static size_t find_peaks(moe_sampler *sampler, const float *logits) {
    size_t vocabulary = sampler->vocabulary, likeliest = 0;
    float highest = -INFINITY;
    for (size_t first = 0; first < vocabulary; first += STRETCH) {
        float peak = first + STRETCH <= vocabulary ? peak_of(logits + first, STRETCH)
                                                   : peak_of(logits + first, vocabulary - first);
        sampler->peaks[first / STRETCH] = peak;
        if (peak > highest) {
            highest = peak;
            likeliest = first;
        }
    }
    while (logits[likeliest] < highest)
        likeliest++;
    return likeliest;
}

// Logits as they compete. Their order is kept, and so a stretch's peak still bounds it.
typedef struct {
    const float *logits;
    float highest, temperature;
} tempered;

static float temper(tempered by, float logit) {
    return (logit - by.highest) / by.temperature;
}

// A logit that `count` tokens reach: the lowest of the highest peaks of so many sets of stretches.
static float reached_by(const moe_sampler *sampler, size_t count) {
    size_t each = count ? moe_ceil_div(sampler->vocabulary, STRETCH) / count : 0;
    float lowest = each ? INFINITY : -INFINITY;
    for (size_t set = 0; each && set < count; set++)
        lowest = fminf(lowest, peak_of(sampler->peaks + set * each, each));
    return lowest;
}

// Collects the `most` best. Each time the list has doubled it is cut back, which
// raises the floor, so the whole vocabulary is never sorted.
static size_t collect(moe_sampler *sampler, tempered from, size_t most) {
    float floor = nextafterf(temper(from, reached_by(sampler, most)), -INFINITY);
    candidate *list = sampler->candidates;
    size_t count = 0;
    for (size_t first = 0; first < sampler->vocabulary; first += STRETCH) {
        if (temper(from, sampler->peaks[first / STRETCH]) <= floor)
            continue;
        for (size_t token = first; token < moe_min(first + STRETCH, sampler->vocabulary); token++) {
            float logit = temper(from, from.logits[token]);
            if (logit <= floor)
                continue;
            list[count++] = (candidate){logit, (int32_t)token};
            if (count == 2 * most) {
                qsort(list, count, sizeof *list, likeliest_first);
                count = most;
                floor = list[most - 1].logit;
            }
        }
    }
    if (count > most)
        qsort(list, count, sizeof *list, likeliest_first);
    return moe_min(count, most);
}

// The fewest likeliest candidates that hold `top_p` of their mass, with logits times `scale`.
static size_t keep_nucleus(candidate *list, size_t count, float top_p, float scale) {
    double mass = 0;
    for (size_t i = 0; i < count; i++)
        mass += expf(scale * list[i].logit);
    // Those below this hold too little between them to be needed, and are not worth sorting.
    float negligible = (float)log(mass * (1 - top_p) / (double)count / 2) / scale;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (list[i].logit >= negligible)
            list[kept++] = list[i];
    qsort(list, kept, sizeof *list, likeliest_first);
    size_t needed = 1;
    for (double sum = expf(scale * list[0].logit); needed < kept && sum < top_p * mass; needed++)
        sum += expf(scale * list[needed].logit);
    return needed;
}

// `mix` but for its last step, which leaves the highest set bit where it is.
static inline uint64_t stir(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    return (bits ^ bits >> 27) * 0x94D049BB133111EBU;
}

static uint64_t mix(uint64_t bits) {
    bits = stir(bits);
    return bits ^ bits >> 31;
}

static uint64_t stream_of(const moe_sampling_rules *rules, size_t position) {
    return mix(mix(rules->seed) + position);
}

// The noise is -log(-log(1 - u)) <= -log(u), and so at most this many times log(2).
static uint8_t luck_of(uint64_t bits) {
    return (uint8_t)(__builtin_clzll(bits | 1 << 11) + 1);
}

static inline uint64_t luckiest_plain(uint64_t first) {
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < STRETCH; i++, first += TOKEN_STEP) {
        uint64_t bits = stir(first);
        least = bits < least ? bits : least;
    }
    return least;
}

#ifdef __x86_64__
__attribute__((target("avx512f,avx512dq"))) static uint64_t luckiest_wide(uint64_t first) {
    return luckiest_plain(first);
}
#endif

static uint64_t luckiest_of_stretch(uint64_t first) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512dq"))
        return luckiest_wide(first);
#endif
    return luckiest_plain(first);
}

static bool draws_from_all(const moe_sampler *sampler, const moe_sampling_rules *rules) {
    return (!rules->top_k || rules->top_k >= sampler->vocabulary) && rules->top_p >= 1;
}

static const uint8_t *luck_of_stretches(moe_sampler *sampler, uint64_t stream) {
    size_t stretches = moe_ceil_div(sampler->vocabulary, STRETCH);
    for (size_t i = 0; i < moe_min(sampler->foreseen, MOE_PREFETCHED_CHOICES); i++)
        if (sampler->streams[i] == stream)
            return sampler->luck + i * stretches;
    size_t turn = sampler->foreseen++ % MOE_PREFETCHED_CHOICES;
    uint8_t *luck = sampler->luck + turn * stretches;
    sampler->streams[turn] = stream;
    for (size_t i = 0; i < stretches; i++)
        luck[i] = luck_of(luckiest_of_stretch(stream + i * STRETCH * TOKEN_STEP));
    return luck;
}

void moe_sampler_prefetch_noise(moe_sampler *sampler, const moe_sampling_rules *rules,
                                size_t position) {
    if (rules->temperature > 0 && draws_from_all(sampler, rules))
        luck_of_stretches(sampler, stream_of(rules, position));
}

typedef struct {
    uint64_t stream;
    float floor;
    double best;
    int32_t winner;
} race;

// Most tokens lose without a logarithm.
static bool may_win(const race *run, float logit, uint8_t luck) {
    return logit >= run->floor && logit + luck * M_LN2 >= run->best;
}

static void enter(race *run, candidate next) {
    uint64_t bits = mix(run->stream + (uint64_t)next.token * TOKEN_STEP) | 1 << 11;
    if (!may_win(run, next.logit, luck_of(bits)))
        return;
    double noisy = next.logit - log(-log1p(-(double)(bits >> 11) * 0x1p-53));
    if (noisy > run->best) {
        run->best = noisy;
        run->winner = next.token;
    }
}

static void enter_all(race *run, moe_sampler *sampler, tempered from, size_t likeliest) {
    const uint8_t *luck = luck_of_stretches(sampler, run->stream);
    enter(run, (candidate){0, (int32_t)likeliest}); // sets the bar high from the start
    for (size_t first = 0; first < sampler->vocabulary; first += STRETCH) {
        if (!may_win(run, temper(from, sampler->peaks[first / STRETCH]), luck[first / STRETCH]))
            continue;
        for (size_t token = first; token < moe_min(first + STRETCH, sampler->vocabulary); token++)
            enter(run, (candidate){temper(from, from.logits[token]), (int32_t)token});
    }
}

double moe_log_sum_exp(const float *logits, size_t count) {
    float highest = peak_of(logits, count);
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
    find_peaks(sampler, logits);
    count = count ? collect(sampler, (tempered){logits, 0, 1}, count) : 0;
    qsort(list, count, sizeof *list, likeliest_first);
    for (size_t i = 0; i < count; i++)
        likeliest[i] = (moe_likely){list[i].token, sampler->logprobs[list[i].token]};
}

float moe_sampler_logprob(const moe_sampler *sampler, int32_t token) {
    return sampler->logprobs[token];
}

int32_t moe_sampler_pick(moe_sampler *sampler, float *logits, size_t position) {
    const moe_sampling_rules *rules = &sampler->rules;
    penalize(sampler, logits);
    size_t vocabulary = sampler->vocabulary, likeliest = find_peaks(sampler, logits);
    tempered from = {logits, logits[likeliest], rules->temperature};
    if (rules->temperature == 0 || !isfinite(from.highest))
        return (int32_t)likeliest;

    float untemper = rules->temperature_last ? rules->temperature : 1;
    race run = {stream_of(rules, position), logf(rules->min_p) / untemper, -INFINITY, 0};
    if (draws_from_all(sampler, rules)) {
        enter_all(&run, sampler, from, likeliest);
        return run.winner;
    }
    size_t count =
        collect(sampler, from, rules->top_k ? moe_min(rules->top_k, vocabulary) : vocabulary);
    if (rules->top_p < 1)
        count = keep_nucleus(sampler->candidates, count, rules->top_p, untemper);
    for (size_t i = 0; i < count; i++)
        enter(&run, sampler->candidates[i]);
    return run.winner;
}
