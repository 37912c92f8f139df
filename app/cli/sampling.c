#include "sampling.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "report.h"
#include "terminal.h"

static void override(float *setting, float given) {
    if (!isnan(given))
        *setting = given;
}

moe_sampling sampling_of(const arguments *given, const moe_model *model) {
    moe_sampling sampling = {.size = sizeof sampling};
    moe_model_sampling(model, &sampling);
    override(&sampling.temperature, given->temperature);
    override(&sampling.top_p, given->top_p);
    override(&sampling.min_p, given->min_p);
    override(&sampling.repetition_penalty, given->repetition_penalty);
    override(&sampling.presence_penalty, given->presence_penalty);
    override(&sampling.frequency_penalty, given->frequency_penalty);
    if (given->top_k != NOT_GIVEN)
        sampling.top_k = given->top_k;
    if (given->penalty_window != NOT_GIVEN)
        sampling.penalty_window = given->penalty_window;
    if (given->seeded)
        sampling.seed = given->seed;
    return sampling;
}

moe_request request_of(const arguments *given, const moe_sampling *sampling) {
    return (moe_request){.size = sizeof(moe_request),
                         .max_tokens = given->max_tokens,
                         .sampling = sampling,
                         .stop = given->stops.items,
                         .stop_count = given->stops.count,
                         .ignore_eos = given->ignore_eos,
                         .watcher = *watcher()};
}

typedef struct {
    const char *option, *key;
    double value, neutral;
} rule;

enum { RULES = 8 };

static void list_rules(const moe_sampling *sampling, rule rules[RULES]) {
    const rule all[RULES] = {
        {"--temperature", "temperature", sampling->temperature, NAN},
        {"--top-k", "top_k", (double)sampling->top_k, 0},
        {"--top-p", "top_p", sampling->top_p, 1},
        {"--min-p", "min_p", sampling->min_p, 0},
        {"--repetition-penalty", "repetition_penalty", sampling->repetition_penalty, 1},
        {"--presence-penalty", "presence_penalty", sampling->presence_penalty, 0},
        {"--frequency-penalty", "frequency_penalty", sampling->frequency_penalty, 0},
        {"--penalty-window", "penalty_window", (double)sampling->penalty_window, 0},
    };
    memcpy(rules, all, sizeof all);
}

void announce_sampling(const moe_sampling *sampling, bool with_seed) {
    if (!sampling->temperature && !isatty(STDERR_FILENO))
        return;
    rule rules[RULES];
    list_rules(sampling, rules);
    char line[512];
    size_t length = 0;
    for (const rule *next = rules; next < rules + RULES; next++)
        if (next->value != next->neutral)
            length += (size_t)snprintf(line + length, sizeof line - length, " %s %g", next->option,
                                       next->value);
    if (with_seed && sampling->temperature)
        snprintf(line + length, sizeof line - length, " --seed %" PRIu64, sampling->seed);
    note("sampling with%s", line);
}

void put_sampling(json_object *object, const moe_sampling *sampling) {
    json_object *out = put_object(object, "sampling");
    rule rules[RULES];
    list_rules(sampling, rules);
    for (const rule *next = rules; next < rules + RULES; next++) {
        char digits[32]; // a float's, so that 0.6 is not 0.60000002
        snprintf(digits, sizeof digits, "%g", next->value);
        put(out, next->key, needed(json_object_new_double_s(next->value, digits)));
    }
    if (sampling->temperature)
        put_count(out, "seed", sampling->seed);
}
