// From the caller's request to a reply that the scheduler runs.
#include <sys/random.h>

#include "api/chat.h"
#include "api/session.h"
#include "api/stop_tokens.h"
#include "runtime/logits_processors.h"

void moe_model_sampling(const moe_model *model, moe_sampling *sampling) {
    if (sampling->size != sizeof *sampling) // moe_start refuses it
        return;
    moe_sampling_rules rules = moe_default_sampling(model->bound);
    *sampling = (moe_sampling){
        .size = sizeof *sampling,
        .temperature = rules.temperature,
        .top_k = rules.top_k,
        .top_p = rules.top_p,
        .min_p = rules.min_p,
        .repetition_penalty = rules.repetition_penalty,
        .presence_penalty = rules.presence_penalty,
        .frequency_penalty = rules.frequency_penalty,
        .penalty_window = rules.penalty_window,
    };
    if (getentropy(&sampling->seed, sizeof sampling->seed) != 0)
        sampling->seed = (uint64_t)(moe_now() * 1e9);
}

static moe_sampling_rules rules_of(const moe_model *model, const moe_sampling *given,
                                   moe_error *failure) {
    moe_sampling sampling = {.size = sizeof sampling};
    if (given)
        moe_accept(&sampling, sizeof sampling, given, "sampling", failure);
    else
        moe_model_sampling(model, &sampling);
    return (moe_sampling_rules){
        .repetition_penalty = sampling.repetition_penalty,
        .presence_penalty = sampling.presence_penalty,
        .frequency_penalty = sampling.frequency_penalty,
        .temperature = sampling.temperature,
        .top_k = sampling.top_k,
        .top_p = sampling.top_p,
        .min_p = sampling.min_p,
        .penalty_window = sampling.penalty_window,
        .temperature_last = sampling.temperature_last,
        .seed = sampling.seed,
    };
}

static moe_generation generation_of(moe_model *model, const moe_request *request,
                                    moe_error *failure) {
    moe_generation generation = {
        .prompt = request->prompt,
        .prompt_count = request->prompt_count,
        .max_tokens = request->max_tokens ? request->max_tokens : SIZE_MAX,
        .sampling = rules_of(model, request->sampling, failure),
        .stop_strings = request->stop,
        .stop_string_count = request->stop_count,
        .tokenizer = model->tokenizer,
        .logprobs = request->logprobs || request->top_logprobs,
        .alternatives = request->top_logprobs,
        .bias_tokens = request->bias_tokens,
        .biases = request->biases,
        .bias_count = request->bias_count,
        .generation_config = model->checkpoint->generation_config,
        .skips_special_tokens = request->skip_special_tokens,
        .kept_per_token = request->kept_per_token,
        .max_bytes = moe_scheduler_reply_limit(model->scheduler),
    };
    if (!request->ignore_eos && !request->stop_count && model->tokenizer) {
        generation.stop_strings = model->checkpoint->stop_strings;
        generation.stop_string_count = model->checkpoint->stop_string_count;
    }
    if (!request->ignore_eos)
        generation.stop_tokens = moe_model_stops(model, failure);
    for (size_t i = 0; i < request->stop_token_count; i++)
        moe_stops_add(&generation.stop_tokens, request->stop_tokens[i]);
    if (generation.stop_tokens.too_many)
        moe_fail(failure, MOE_ERROR_INPUT,
                 "the model's eos_token_id and the request name more stop tokens than the limit "
                 "of %d; name fewer",
                 MOE_MAX_STOP_TOKENS);
    return generation;
}

bool moe_start(moe_session *session, const moe_request *request, moe_error *error) {
    moe_model *model = session->model;
    moe_error failure = {0};
    moe_request given;
    if (MOE_ACCEPT(&given, request, &failure) && given.stop_count && !model->tokenizer)
        failure = model->tokenizer_error;

    moe_generation generation = generation_of(model, &given, &failure);
    moe_require_lm_head(model, &failure);
    moe_default_sampling_check(model->bound, &generation.sampling, &failure);
    moe_processors_check(model->checkpoint, model->bound->architecture.vocabulary, &failure);
    if (!moe_failed(&failure) && given.turn)
        moe_turn_attach(given.turn, model, &generation, &failure);
    moe_session_settle(session);
    moe_reply *reply =
        moe_failed(&failure) ? NULL : moe_reply_create(session->sequence, &generation, &failure);
    // The prompt may be the last reply's own ids, so that one is freed only now.
    moe_scheduler_release(model->scheduler, session->reply);
    session->reply = reply;
    session->told_prefilled = session->told_tokens = session->told_text = 0;
    if (reply)
        moe_scheduler_submit(model->scheduler, reply);
    return moe_conclude(&failure, error);
}
