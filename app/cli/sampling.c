#include "sampling.h"

#include <math.h>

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
