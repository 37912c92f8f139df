#include "sampling.h"

#include <math.h>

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
    if (given->seed != NOT_GIVEN)
        sampling.seed = given->seed;
    return sampling;
}
