#include "runtime/choice.h"

static bool penalizes(const moe_sampling_rules *rules) {
    return rules->repetition_penalty != 1 || rules->presence_penalty != 0 ||
           rules->frequency_penalty != 0;
}

bool moe_choose(moe_sampler *sampler, const moe_choosing *how, const moe_constraint *constraint,
                moe_choice_input at, moe_choice *choice, moe_error *error) {
    *choice = (moe_choice){0};
    moe_sampler_reset(sampler, &how->sampling);
    size_t window = how->sampling.penalty_window;
    size_t first = window && window <= at.position ? at.position + 1 - window : 0;
    for (size_t i = first; penalizes(&how->sampling) && i <= at.position; i++)
        moe_sampler_notice(sampler, at.tokens[i], i >= how->prompt_count);
    // Log-probabilities are the model's own, from before constraints, penalties and temperature.
    if (how->logprobs)
        moe_sampler_survey(sampler, at.logits, choice->alternatives, how->alternatives);
    if (constraint && constraint->mask &&
        !constraint->mask(constraint->state, at.logits, at.vocabulary, error))
        return false;
    choice->chosen.token = moe_sampler_pick(sampler, at.logits, at.position);
    if (how->logprobs)
        choice->chosen.logprob = moe_sampler_logprob(sampler, choice->chosen.token);
    return true;
}
