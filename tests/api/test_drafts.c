// Rejection forced at each position of a draft, by a drafter that knows the reply.
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "api/session.h"
#include "runtime/scheduler/state.h"

// The reply crosses a page, and the ends of windows and of groups of every size.
enum { PROMPT = 41, REPLY = 48, DRAFTS = 4, REPLIES = 3 };

// Every kind of state that a rejection must take back.
static const char *const FAMILIES[] = {
    "qwen3_moe",   "deepseek_v3",   "qwen3_5_moe", "qwen4_exp",           "mlx_deepseek_v41",
    "deepseek_v4", "gpt_oss",       "gemma4",      "nvfp4_inkling2_loop", "glm5_next",
    "glm_moe_dsa", "mxfp4_kimi_k3", "nemotron_h"};

typedef struct {
    int32_t ids[REPLY];
    float logprobs[REPLY];
    uint64_t state;
    size_t drafted, accepted;
} outcome;

static outcome truth[REPLIES];
static size_t wrong_at; // DRAFTS for none

static void propose(const moe_draft_context *context, size_t most, moe_proposal *proposal) {
    const int32_t *ids = truth[context->choosing->sampling.seed].ids + context->count - PROMPT;
    *proposal = (moe_proposal){.count = most};
    for (size_t i = 0; i < most; i++)
        proposal->tokens[i] = i == wrong_at ? (ids[i] == 5 ? 6 : 5) : ids[i];
}

static const moe_drafter SCRIPTED = {.propose = propose};

static moe_model *load(const char *family, const char *draft) {
    char name[128];
    snprintf(name, sizeof name, "tests/fixtures/%s", family);
    const char *device = getenv("MOESTREAM_DEVICE");
    moe_options options = {sizeof options,
                           .context = 256,
                           .threads = 1,
                           .parallel = REPLIES,
                           .draft = draft,
                           .draft_tokens = DRAFTS,
                           .device = device ? device : "cpu"};
    moe_error error;
    moe_model *model = moe_model_open(source_path(name), MOE_FOR_RUNNING, NULL, &error);
    assert_no_error(&error);
    moe_model_load(model, &options, NULL, &error);
    assert_no_error(&error);
    return model;
}

// Reply 0 is greedy, and the others are sampled under penalties.
static moe_session *start(moe_model *model, size_t index) {
    int32_t prompt[PROMPT];
    for (size_t i = 0; i < PROMPT; i++)
        prompt[i] = (int32_t)(7 + (i * i + 11 * index) % 50);
    moe_sampling sampling = {sizeof sampling,
                             .temperature = index ? 0.9F : 0,
                             .top_p = 0.95F,
                             .repetition_penalty = index ? 1.3F : 1,
                             .frequency_penalty = index ? 0.4F : 0,
                             .seed = index};
    moe_request request = {sizeof request,     prompt,          PROMPT, REPLY, &sampling,
                           .ignore_eos = true, .logprobs = true};
    moe_session *session = moe_session_new(model, NULL);
    assert_true(moe_start(session, &request, NULL));
    return session;
}

static bool hash(void *context, const void *bytes, size_t length, moe_error *failure) {
    (void)failure;
    uint64_t *sum = context;
    *sum = XXH3_64bits_withSeed(bytes, length, *sum);
    return true;
}

static outcome finish(moe_session *session) {
    outcome result = {0};
    moe_error error;
    size_t count = 0;
    for (const moe_event *event; (event = moe_next(session, -1, &error));) {
        if (event->kind == MOE_EVENT_TOKEN) {
            result.ids[count] = event->token;
            result.logprobs[count++] = event->logprob;
        } else if (event->completion) {
            result.drafted = event->completion->stats->drafted;
            result.accepted = event->completion->stats->accepted;
            break;
        }
    }
    assert_no_error(&error);
    assert_int_equal(count, REPLY);
    moe_scheduler_borrow(session->model->scheduler);
    assert_true(moe_sequence_visit_state(session->sequence, hash, &result.state, &(moe_error){0}));
    moe_scheduler_return(session->model->scheduler);
    moe_session_free(session);
    return result;
}

static void check(outcome got, const outcome *wanted) {
    assert_memory_equal(got.ids, wanted->ids, sizeof got.ids);
    assert_memory_equal(got.logprobs, wanted->logprobs, sizeof got.logprobs);
    assert_int_equal(got.state, wanted->state);
    size_t drafted = 0, accepted = 0;
    for (size_t steps = 1; steps + accepted < REPLY; steps++) {
        size_t drafts = moe_min(DRAFTS, REPLY - steps - accepted - 1);
        drafted += drafts;
        accepted += moe_min(drafts, wrong_at);
    }
    assert_int_equal(got.drafted, drafted);
    assert_int_equal(got.accepted, accepted);
}

static void tokens_and_state_are_those_without_drafts(void **state) {
    const char *family = *state;
    moe_model *model = load(family, "off");
    for (size_t i = 0; i < REPLIES; i++) {
        truth[i] = finish(start(model, i));
        assert_int_equal(truth[i].drafted, 0);
    }
    moe_model_close(model);

    model = load(family, "lookup");
    moe_scheduler_borrow(model->scheduler);
    model->scheduler->drafter_set.drafters[0] = &SCRIPTED;
    moe_scheduler_return(model->scheduler);
    for (wrong_at = 0; wrong_at <= DRAFTS; wrong_at++) {
        check(finish(start(model, wrong_at % 2)), &truth[wrong_at % 2]);
        moe_session *batch[REPLIES];
        moe_scheduler_borrow(model->scheduler);
        for (size_t i = 0; i < REPLIES; i++)
            batch[i] = start(model, i);
        moe_scheduler_return(model->scheduler);
        for (size_t i = 0; i < REPLIES; i++)
            check(finish(batch[i]), &truth[i]);
    }
    moe_model_close(model);
}

int main(void) {
    struct CMUnitTest tests[MOE_COUNT(FAMILIES)];
    for (size_t i = 0; i < MOE_COUNT(FAMILIES); i++)
        tests[i] = (struct CMUnitTest){.name = FAMILIES[i],
                                       .test_func = tokens_and_state_are_those_without_drafts,
                                       .initial_state = (void *)FAMILIES[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
