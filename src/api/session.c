// Generating and scoring.
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "api/handle.h"
#include "runtime/generate.h"
#include "runtime/score.h"

struct moe_session {
    moe_model *model;
    moe_sequence sequence;

    // The last call's result.
    moe_reply reply;
    moe_scores scores;
    moe_cost prefill, decode;
    moe_stats stats;
    moe_completion completion;
    moe_score_result score;
};

moe_session *moe_session_new(moe_model *model, moe_error *error) {
    moe_fault fault = {0};
    moe_session *session = NULL;
    if (!model->engine)
        moe_fail(&fault, MOE_FAULT_ARGUMENT, "the model is not loaded; call moe_model_load first");
    else if ((session = calloc(1, sizeof *session)))
        *session = (moe_session){.model = model, .sequence.engine = model->engine};
    else
        moe_fail_memory(&fault);
    moe_conclude(&fault, error);
    return session;
}

void moe_session_free(moe_session *session) {
    if (!session)
        return;
    moe_sequence_clear(&session->sequence);
    moe_reply_free(&session->reply);
    free(session);
}

void moe_model_sampling(const moe_model *model, moe_sampling *sampling) {
    moe_sampling_rules rules = moe_default_sampling(model->checkpoint);
    moe_sampling defaults = {
        .size = sampling->size,
        .temperature = rules.temperature,
        .top_k = rules.top_k,
        .top_p = rules.top_p,
        .min_p = rules.min_p,
        .repetition_penalty = rules.repetition_penalty,
        .presence_penalty = rules.presence_penalty,
        .frequency_penalty = rules.frequency_penalty,
    };
    if (getentropy(&defaults.seed, sizeof defaults.seed) != 0)
        defaults.seed = (uint64_t)(moe_now() * 1e9);
    memcpy(sampling, &defaults, moe_min(sampling->size, sizeof defaults));
}

static moe_sampling_rules rules_of(const moe_model *model, const moe_sampling *given) {
    moe_sampling sampling = {.size = sizeof sampling};
    moe_model_sampling(model, &sampling);
    if (given)
        memcpy(&sampling, given, moe_min(given->size, sizeof sampling));
    return (moe_sampling_rules){
        .repetition_penalty = sampling.repetition_penalty,
        .presence_penalty = sampling.presence_penalty,
        .frequency_penalty = sampling.frequency_penalty,
        .temperature = sampling.temperature,
        .top_k = sampling.top_k,
        .top_p = sampling.top_p,
        .min_p = sampling.min_p,
        .seed = sampling.seed,
    };
}

static moe_cost cost_of(moe_meter spent, size_t tokens) {
    double waiting = spent.store.wait_seconds;
    return (moe_cost){
        .tokens = tokens,
        .seconds = spent.clock,
        .io_wait = waiting,
        .expert_time = spent.times.experts,
        .head_time = spent.times.head,
        .layer_time = spent.times.all - waiting - spent.times.experts - spent.times.head,
        .bytes_read = spent.bytes_read,
        .expert_hits = spent.store.hits,
        .expert_misses = spent.store.misses,
        .vram_hits = spent.store.device_hits,
        .guesses = spent.store.guesses,
        .good_guesses = spent.store.good_guesses,
    };
}

static const moe_stats *finish_stats(moe_session *session, size_t prompt, size_t cached,
                                     size_t generated) {
    session->stats = (moe_stats){prompt,
                                 cached,
                                 generated,
                                 &session->model->load_cost,
                                 &session->prefill,
                                 &session->decode,
                                 moe_peak_memory()};
    return &session->stats;
}

static moe_generation generation_of(const moe_model *model, const moe_request *request) {
    moe_generation generation = {
        .prompt = request->prompt,
        .prompt_count = request->prompt_count,
        .max_tokens = request->max_tokens ? request->max_tokens : SIZE_MAX,
        .sampling = rules_of(model, request->sampling),
        .stop_strings = request->stop,
        .stop_string_count = request->stop_count,
        .tokenizer = model->tokenizer,
        .emit = request->on_token,
        .user = request->user,
        .progress = moe_progress_of(&request->watcher),
    };
    if (!request->ignore_eos) {
        generation.stop_tokens = moe_default_stops(model->checkpoint);
        if (model->tokenizer)
            moe_stops_add(&generation.stop_tokens, moe_tokenizer_eos(model->tokenizer));
    }
    return generation;
}

const moe_completion *moe_generate(moe_session *session, const moe_request *request,
                                   moe_error *error) {
    static const char *const endings[] = {[MOE_ENDED_BY_STOP] = "stop",
                                          [MOE_ENDED_BY_LENGTH] = "length",
                                          [MOE_ENDED_BY_CALLER] = "cancelled"};
    moe_fault fault = {0};
    moe_request given;
    // The prompt may be the last reply's own ids, so that one is freed only afterwards.
    moe_reply last = session->reply, *reply = &session->reply;
    *reply = (moe_reply){0};
    if (MOE_ACCEPT(&given, request, &fault) && given.stop_count && !session->model->tokenizer)
        fault = session->model->tokenizer_fault;
    if (!moe_failed(&fault)) {
        moe_generation generation = generation_of(session->model, &given);
        moe_generate_reply(&session->sequence, &generation, reply, &fault);
    }
    moe_reply_free(&last);
    if (!moe_conclude(&fault, error))
        return NULL;

    size_t generated = reply->tokens.count;
    size_t run = moe_min(session->sequence.length, given.prompt_count);
    session->prefill = cost_of(reply->prefill, run - reply->cached_tokens);
    session->decode = cost_of(reply->decode, session->sequence.length - run);
    session->completion = (moe_completion){
        .text = reply->text.data,
        .text_length = reply->text.length,
        .ids = reply->tokens.ids,
        .count = generated,
        .finish_reason = endings[reply->ending],
        .stats = finish_stats(session, given.prompt_count, reply->cached_tokens, generated),
    };
    return &session->completion;
}

typedef struct {
    moe_score_request request;
    size_t vocabulary;
} relay;

static bool relay_logits(void *context, size_t part, size_t position, float *logits,
                         moe_fault *fault) {
    (void)part;
    const relay *to = context;
    return !to->request.on_logits ||
           to->request.on_logits(to->request.user, position, logits, to->vocabulary) ||
           moe_fail(fault, MOE_FAULT_CANCELLED, "interrupted");
}

const moe_score_result *moe_score(moe_session *session, const moe_score_request *request,
                                  moe_error *error) {
    moe_fault fault = {0};
    relay to = {.vocabulary = session->model->bound->architecture.vocabulary};
    moe_scores *scores = &session->scores;
    if (MOE_ACCEPT(&to.request, request, &fault)) {
        moe_progress progress = moe_progress_of(&to.request.watcher);
        moe_score_tokens(&session->sequence, to.request.ids, to.request.count,
                         (moe_step_hooks){relay_logits, &to, .progress = &progress}, scores,
                         &fault);
    }
    if (!moe_conclude(&fault, error))
        return NULL;
    session->prefill = cost_of(scores->cost, to.request.count);
    session->decode = (moe_cost){0};
    session->score =
        (moe_score_result){scores->perplexity, scores->logits_sha256, scores->state_sha256,
                           finish_stats(session, to.request.count, 0, 0)};
    return &session->score;
}
