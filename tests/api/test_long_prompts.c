// A layer-major prefill beside other requests, and when it is cancelled.
#include "support/library.h"

#include "api/session.h"

enum { PROMPT = 320, CHUNK = 16 };

static const moe_options STREAMING = {
    .expert_cache = WIDE_EXPERTS * 3 / 2, .chunk = CHUNK, .threads = 1, .parallel = 2};

static moe_request request_for(size_t prompt, size_t tokens) {
    return (moe_request){sizeof(moe_request), varied_ids(),    prompt, tokens,
                         .ignore_eos = true,  .logprobs = true};
}

static const moe_event *next_of(moe_session *session, moe_event_kind kind) {
    const moe_event *event;
    do
        assert_non_null(event = moe_next(session, -1, NULL));
    while (event->kind != kind);
    return event;
}

// Between two steps, once the span is under way.
static void borrow_in_mid_span(moe_model *model) {
    for (moe_scheduler_borrow(model->scheduler); !model->engine->layer_major;
         moe_scheduler_borrow(model->scheduler))
        moe_scheduler_return(model->scheduler);
}

static void others_go_on_decoding_and_nobody_gets_other_bits(void **state) {
    (void)state;
    enum { REPLY = 4 };
    moe_model *model = load_wide((moe_options){.threads = 1});
    moe_session *lengthy = moe_session_new(model, NULL), *brief = moe_session_new(model, NULL);
    moe_request long_request = request_for(PROMPT, 1), short_request = request_for(3, REPLY);
    float long_logprob, short_logprobs[REPLY];
    assert_true(moe_start(lengthy, &long_request, NULL) && moe_start(brief, &short_request, NULL));
    long_logprob = next_of(lengthy, MOE_EVENT_TOKEN)->logprob;
    for (size_t i = 0; i < REPLY; i++)
        short_logprobs[i] = next_of(brief, MOE_EVENT_TOKEN)->logprob;
    moe_session_free(lengthy);
    moe_session_free(brief);
    moe_model_close(model);

    moe_options options = STREAMING;
    options.streamed_layers = 3;
    model = load_wide(options);
    lengthy = moe_session_new(model, NULL);
    brief = moe_session_new(model, NULL);
    assert_true(moe_start(lengthy, &long_request, NULL));
    borrow_in_mid_span(model);
    assert_true(moe_start(brief, &short_request, NULL));
    moe_scheduler_return(model->scheduler);
    assert_true(next_of(lengthy, MOE_EVENT_TOKEN)->logprob == long_logprob);
    moe_scheduler_lock(model->scheduler);
    assert_int_equal(moe_reply_length(brief->reply), REPLY);
    moe_scheduler_unlock(model->scheduler);
    for (size_t i = 0; i < REPLY; i++)
        assert_true(next_of(brief, MOE_EVENT_TOKEN)->logprob == short_logprobs[i]);
    moe_session_free(lengthy);
    moe_session_free(brief);
    moe_model_close(model);
}

static void a_cancel_ends_the_span_and_returns_its_memory(void **state) {
    (void)state;
    moe_model *model = load_wide(STREAMING);
    moe_session *session = moe_session_new(model, NULL);
    fingerprint expected = score_in(session, CHUNK);
    moe_request request = request_for(PROMPT, 1);
    assert_true(moe_start(session, &request, NULL));
    borrow_in_mid_span(model);
    const moe_stage *host = &model->engine->stage[MOE_TIER_HOST];
    size_t depth = host->heap.depth;
    moe_cancel(session);
    moe_scheduler_return(model->scheduler);
    assert_string_equal(next_of(session, MOE_EVENT_END)->completion->finish_reason, "cancelled");
    assert_null(model->engine->layer_major);
    assert_in_range(host->heap.depth, 1, depth - 1);
    assert_int_equal(session->sequence->length, CHUNK);
    assert_same_bits(score_in(session, CHUNK), expected);
    moe_session_free(session);
    moe_model_close(model);
}

static void the_next_layer_is_read_while_this_one_computes(void **state) {
    (void)state;
    moe_options options = STREAMING;
    options.expert_cache = (size_t)3 * WIDE_EXPERTS;
    moe_model *model = load_wide(options);
    moe_session *session = moe_session_new(model, NULL);
    moe_request request = request_for(PROMPT, 1);
    const moe_completion *reply = moe_generate(session, &request, NULL);
    assert_non_null(reply);
    const moe_cost *cost = reply->stats->prefill;
    assert_in_range(cost->expert_misses, WIDE_EXPERTS, WIDE_LAYERS * WIDE_EXPERTS);
    assert_true(2 * cost->good_guesses > cost->expert_misses);
    moe_session_free(session);
    moe_model_close(model);
}

static bool note_progress(void *user, const char *what, uint64_t done, uint64_t total) {
    (void)what;
    uint64_t *last = user;
    assert_int_equal(total, 8 * CHUNK);
    assert_in_range(done, *last, *last + CHUNK / WIDE_LAYERS + 1);
    *last = done;
    return true;
}

static void progress_moves_evenly(void **state) {
    (void)state;
    moe_model *model = load_wide(STREAMING);
    moe_session *session = moe_session_new(model, NULL);
    uint64_t last = 0;
    moe_score_request request = {sizeof request, varied_ids(), (size_t)8 * CHUNK,
                                 .watcher = {note_progress, &last}};
    assert_non_null(moe_score(session, &request, NULL));
    assert_int_equal(last, request.count);
    moe_session_free(session);
    moe_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(others_go_on_decoding_and_nobody_gets_other_bits),
        cmocka_unit_test(a_cancel_ends_the_span_and_returns_its_memory),
        cmocka_unit_test(the_next_layer_is_read_while_this_one_computes),
        cmocka_unit_test(progress_moves_evenly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
