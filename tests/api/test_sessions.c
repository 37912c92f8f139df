// The public library: sessions, reuse, cancelling, and requests that run together.
#include "support/testing.h"

#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "base/numbers.h"
#include "moestream.h"

enum { MOST_IDS = 128, REPLY = 12, TOGETHER = 5 };

// A model with growing state only, and one with recurrent state too.
static const char *const FIXTURES[] = {"tests/fixtures/deepseek_v3", "tests/fixtures/qwen3_5_moe"};

typedef struct {
    int32_t ids[MOST_IDS];
    float logprobs[MOST_IDS];
    size_t count;
} tokens;

static tokens expected(const char *fixture, const char *key) {
    char path[256];
    snprintf(path, sizeof path, "%s/expected.json", fixture);
    moe_error failure = {0};
    json_object *all = moe_json_load(source_path(path), &failure), *list = moe_json_get(all, key);
    tokens read = {.count = moe_json_length(list)};
    for (size_t i = 0; i < read.count; i++)
        read.ids[i] = json_object_get_int(json_object_array_get_idx(list, i));
    json_object_put(all);
    assert_true(read.count > 0);
    return read;
}

static moe_model *load(const char *fixture, moe_options options) {
    moe_error error;
    options.size = sizeof options;
    options.device = "cpu";
    moe_model *model = moe_model_open(source_path(fixture), MOE_FOR_RUNNING, NULL, &error);
    assert_no_error(&error);
    moe_model_load(model, &options, NULL, &error);
    assert_no_error(&error);
    return model;
}

static moe_request request_for(const int32_t *ids, size_t count, const moe_sampling *sampling) {
    return (moe_request){sizeof(moe_request), ids, count, REPLY, sampling, .ignore_eos = true,
                         .logprobs = true};
}

static const moe_sampling GREEDY = {sizeof GREEDY, .top_p = 1, .repetition_penalty = 1};

static void a_session_runs_only_what_is_new(void **state) {
    (void)state;
    for (size_t f = 0; f < MOE_COUNT(FIXTURES); f++) {
        tokens prompt = expected(FIXTURES[f], "ids"), greedy = expected(FIXTURES[f], "greedy");
        moe_model *model = load(FIXTURES[f], (moe_options){.precision = "f32"});
        moe_session *session = moe_session_new(model, NULL);
        moe_request request = request_for(prompt.ids, 40, &GREEDY);
        request.max_tokens = 1;
        assert_int_equal(moe_generate(session, &request, NULL)->stats->cached_tokens, 0);

        request = request_for(prompt.ids, prompt.count, &GREEDY);
        request.max_tokens = greedy.count;
        for (size_t round = 0; round < 2; round++) {
            const moe_completion *reply = moe_generate(session, &request, NULL);
            assert_memory_equal(reply->ids, greedy.ids, greedy.count * sizeof(int32_t));
            assert_string_equal(reply->finish_reason, "length");
            assert_true(round || reply->stats->cached_tokens == 40);
        }
        moe_session_free(session);
        moe_model_close(model);
    }
}

static tokens collect(moe_session *session) {
    tokens reply = {0};
    moe_error error;
    for (const moe_event *event; (event = moe_next(session, -1, &error)) && !event->completion;)
        if (event->kind == MOE_EVENT_TOKEN) {
            reply.logprobs[reply.count] = event->logprob;
            reply.ids[reply.count++] = event->token;
        }
    assert_no_error(&error);
    assert_int_equal(reply.count, REPLY);
    return reply;
}

static void start_nth(moe_session *session, const tokens *prompt, size_t n) {
    moe_sampling sampling = GREEDY;
    sampling.temperature = 1;
    sampling.seed = n;
    moe_request request = request_for(prompt->ids + n, 61 - 11 * n, &sampling);
    assert_true(moe_start(session, &request, NULL));
}

static void replies_in_a_batch_are_those_given_alone(void **state) {
    (void)state;
    for (size_t f = 0; f < MOE_COUNT(FIXTURES); f++) {
        tokens prompt = expected(FIXTURES[f], "ids"), alone[TOGETHER];
        moe_model *model = load(FIXTURES[f], (moe_options){0});
        moe_session *sessions[TOGETHER];
        for (size_t n = 0; n < TOGETHER; n++) {
            moe_session *session = moe_session_new(model, NULL);
            start_nth(session, &prompt, n);
            alone[n] = collect(session);
            moe_session_free(session);
        }
        moe_model_close(model);

        model = load(FIXTURES[f], (moe_options){.parallel = 3, .chunk = 7, .expert_cache = 8});
        for (size_t n = 0; n < TOGETHER; n++)
            start_nth(sessions[n] = moe_session_new(model, NULL), &prompt, n);
        for (size_t n = 0; n < TOGETHER; n++) {
            tokens batched = collect(sessions[n]);
            assert_memory_equal(&batched, &alone[n], sizeof batched);
            moe_session_free(sessions[n]);
        }
        moe_model_close(model);
    }
}

static void the_ram_tier_restores_the_same_bits(void **state) {
    (void)state;
    enum { LONG = 4200 };
    static const char *const families[] = {
        "deepseek_v2_lite", "deepseek_v3", "granitemoe", "llama",
        "mlx_deepseek_v41", "olmoe",       "qwen3",      "qwen3_5",
        "qwen3_5_moe",      "qwen3_moe",   "qwen4_exp"};
    static int32_t ids[LONG];
    for (size_t f = 0; f < MOE_COUNT(families); f++) {
        char fixture[64], cold[3][65];
        snprintf(fixture, sizeof fixture, "tests/fixtures/%s", families[f]);
        tokens known = expected(fixture, "ids");
        uint64_t seed = f;
        for (size_t i = 0; i < LONG; i++)
            ids[i] = known.ids[random_bits(&seed) % known.count];
        moe_model *model = load(
            fixture,
            (moe_options){.prompt_cache = "ram", .context = LONG, .chunk = f % 2 ? 2048 : 4096});
        for (size_t round = 0; round < 2; round++) {
            moe_session *session = moe_session_new(model, NULL);
            moe_score_request request = {.size = sizeof request, .ids = ids, .count = LONG};
            const moe_score_result *result = moe_score(session, &request, NULL);
            const char *hashes[] = {result->logits_sha256, result->hidden_sha256,
                                    result->state_sha256};
            assert_int_equal(result->stats->cached_tokens, round * LONG);
            for (size_t i = 0; i < MOE_COUNT(hashes); i++)
                if (round)
                    assert_string_equal(hashes[i], cold[i]);
                else
                    memcpy(cold[i], hashes[i], sizeof cold[i]);
            moe_session_free(session);
        }
        moe_model_close(model);
    }
}

static bool take_three(void *seen, int32_t token, const char *text, size_t length) {
    (void)token, (void)text, (void)length;
    return ++*(size_t *)seen < 3;
}

static void a_cancelled_reply_ends_where_the_caller_did(void **state) {
    (void)state;
    tokens prompt = expected(FIXTURES[1], "ids"), greedy = expected(FIXTURES[1], "greedy");
    moe_model *model = load(FIXTURES[1], (moe_options){.precision = "f32"});
    moe_session *session = moe_session_new(model, NULL);
    size_t seen = 0;
    moe_request request = request_for(prompt.ids, prompt.count, &GREEDY);
    request.on_token = take_three;
    request.user = &seen;
    const moe_completion *reply = moe_generate(session, &request, NULL);
    assert_string_equal(reply->finish_reason, "cancelled");
    assert_int_equal(reply->count, 3);
    assert_memory_equal(reply->ids, greedy.ids, 3 * sizeof(int32_t));
    moe_session_free(session);
    moe_model_close(model);
}

static void wrong_calls_are_errors(void **state) {
    (void)state;
    moe_error error;
    moe_model *model = moe_model_open(source_path(FIXTURES[0]), MOE_FOR_RUNNING, NULL, &error);
    assert_null(moe_session_new(model, &error));
    assert_int_equal(error.status, MOE_ERROR_ARGUMENT);
    assert_null(moe_model_load(model, &(moe_options){.threads = 1}, NULL, &error));
    assert_non_null(strstr(error.message, "size"));
    assert_null(
        moe_model_load(model, &(moe_options){sizeof(moe_options), .memory = 1}, NULL, &error));
    assert_int_equal(error.status, MOE_ERROR_MEMORY);

    // A program built with the header of another release.
    assert_null(
        moe_model_load(model, &(moe_options){.size = offsetof(moe_options, vram)}, NULL, &error));
    assert_int_equal(error.status, MOE_ERROR_ARGUMENT);
    assert_non_null(strstr(error.message, "size"));

    assert_non_null(moe_model_load(model, NULL, NULL, &error));
    moe_session *session = moe_session_new(model, &error);
    assert_null(moe_next(session, 0, &error));
    moe_request request = request_for((int32_t[]){1, -5}, 2, NULL);
    assert_null(moe_generate(session, &request, &error));
    assert_non_null(strstr(error.message, "-5"));
    request = request_for((int32_t[]){1}, 1, &(moe_sampling){.temperature = 1});
    assert_null(moe_generate(session, &request, &error));
    assert_non_null(strstr(error.message, "size"));
    request.sampling = NULL;
    assert_non_null(moe_generate(session, &request, &error));
    moe_session_free(session);
    moe_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_session_runs_only_what_is_new),
        cmocka_unit_test(replies_in_a_batch_are_those_given_alone),
        cmocka_unit_test(the_ram_tier_restores_the_same_bits),
        cmocka_unit_test(a_cancelled_reply_ends_where_the_caller_did),
        cmocka_unit_test(wrong_calls_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
