// What sequences and replies hold of the budget while they do not run.
#include "support/testing.h"

#include "api/session.h"

enum { CONTEXT = 8192 };

static const int32_t PROMPT[] = {5, 6, 7, 8};

static moe_model *load(void) {
    moe_error error;
    moe_options options = {sizeof options, .context = CONTEXT, .device = "cpu"};
    moe_model *model =
        moe_model_open(source_path("tests/fixtures/qwen3_moe"), MOE_FOR_RUNNING, NULL, &error);
    assert_no_error(&error);
    moe_model_load(model, &options, NULL, &error);
    assert_no_error(&error);
    return model;
}

static const moe_completion *generate(moe_session *session) {
    moe_request request = {sizeof request, PROMPT, MOE_COUNT(PROMPT), 2, .ignore_eos = true};
    const moe_completion *reply = moe_generate(session, &request, NULL);
    assert_non_null(reply);
    return reply;
}

static void a_sequence_that_finds_no_room_evicts_no_expert(void **state) {
    (void)state;
    moe_model *model = load();
    moe_session *session = moe_session_new(model, NULL);
    generate(session);
    moe_scheduler_borrow(model->scheduler);
    const moe_state_heap *heap = &model->engine->stage[MOE_TIER_HOST].heap;
    moe_sequence first = {.engine = model->engine}, second = first;
    moe_error failure = {0};
    assert_true(moe_sequence_reserve(&first, CONTEXT - MOE_PAGE_POSITIONS, &failure));
    size_t depth = heap->depth, keys = model->report.plan.experts;
    uint8_t before[256], after[256];
    assert_in_range(keys, 1, sizeof before);
    moe_expert_cache_snapshot(model->engine->expert_cache, before);

    assert_false(moe_sequence_reserve(&second, CONTEXT, &failure));
    moe_expert_cache_snapshot(model->engine->expert_cache, after);
    assert_memory_equal(before, after, keys);
    assert_int_equal(heap->depth, depth);
    moe_sequence_clear(&first);
    moe_scheduler_return(model->scheduler);
    moe_session_free(session);
    moe_model_close(model);
}

static void scoring_takes_the_room_of_idle_sessions(void **state) {
    (void)state;
    moe_model *model = load();
    moe_session *idle = moe_session_new(model, NULL), *scoring = moe_session_new(model, NULL);
    generate(idle);
    moe_scheduler_borrow(model->scheduler);
    moe_error failure = {0};
    assert_true(moe_sequence_reserve(idle->sequence, CONTEXT, &failure));
    moe_scheduler_return(model->scheduler);

    static const int32_t ids[8 * MOE_PAGE_POSITIONS];
    moe_error error;
    moe_score(scoring,
              &(moe_score_request){sizeof(moe_score_request), ids, .count = MOE_COUNT(ids)},
              &error);
    assert_no_error(&error);
    assert_int_equal(idle->sequence->length, 0);
    moe_session_free(idle);
    moe_session_free(scoring);
    moe_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sequence_that_finds_no_room_evicts_no_expert),
        cmocka_unit_test(scoring_takes_the_room_of_idle_sessions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
