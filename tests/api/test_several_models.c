// Models that are loaded together share the process's budget and threads.
#include "support/library.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/session.h"

// Either model alone would fill it. No test here may exceed it, since the peak is the process's.
enum { BUDGET = 96 << 20, TOKENS = 48 };

static const moe_options BOUNDED = {.memory = BUDGET, .threads = 2, .chunk = TOKENS};

static void the_budget_holds_when_both_are_loaded_first(void **state) {
    (void)state;
    skip_under_sanitizer();
    moe_model *first = load_wide(BOUNDED), *second = load_wide(BOUNDED);
    fingerprint expected = score(first, TOKENS);
    for (int round = 0; round < 2; round++) {
        assert_same_bits(score(second, TOKENS), expected);
        assert_same_bits(score(first, TOKENS), expected);
    }
    assert_in_range(moe_peak_memory(), BUDGET / 2, BUDGET);
    moe_model_close(first);
    moe_model_close(second);
}

static void a_full_cache_gives_way_to_a_later_model_and_grows_back(void **state) {
    (void)state;
    skip_under_sanitizer();
    moe_model *first = load_wide(BOUNDED);
    fingerprint expected = score(first, TOKENS);
    size_t alone = experts_held(first, MOE_IN_RAM);
    // Without a budget of its own, it keeps to the first one's.
    moe_model *second = load_wide((moe_options){.threads = 2, .chunk = TOKENS});
    assert_int_equal(second->report.plan.ram->budget, BUDGET);
    first->engine->grant.last_used -= 60;
    for (int round = 0; round < 9; round++)
        assert_same_bits(score(second, TOKENS), expected);
    assert_in_range(experts_held(first, MOE_IN_RAM), 0, alone / 3);
    assert_in_range(experts_held(second, MOE_IN_RAM), alone / 2, alone);

    size_t before = moe_resident_memory();
    moe_model_unload(second);
    assert_in_range(moe_resident_memory(), 0, before - alone / 2 * WIDE_EXPERT_BYTES);
    assert_same_bits(score(first, TOKENS), expected);
    assert_in_range(experts_held(first, MOE_IN_RAM), alone * 3 / 4, alone);
    assert_in_range(moe_peak_memory(), 0, BUDGET);
    moe_model_close(first);
    moe_model_close(second);
}

typedef struct {
    moe_model *model;
    fingerprint found[3];
} scorer;

static void *score_often(void *context) {
    scorer *self = context;
    for (size_t i = 0; i < MOE_COUNT(self->found); i++)
        self->found[i] = score(self->model, TOKENS);
    return NULL;
}

static void models_at_work_together_share_the_threads_and_the_budget(void **state) {
    (void)state;
    moe_options options = BOUNDED;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    options.memory = 0;
#endif
    scorer first = {.model = load_wide(options)};
    fingerprint expected = score(first.model, TOKENS);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, score_often, &first), 0);
    scorer second = {.model = load_wide(options)};
    assert_ptr_equal(first.model->engine->machine.pool, second.model->engine->machine.pool);
    score_often(&second);
    pthread_join(thread, NULL);
    for (size_t i = 0; i < MOE_COUNT(first.found); i++) {
        assert_same_bits(first.found[i], expected);
        assert_same_bits(second.found[i], expected);
    }
    assert_true(!options.memory || moe_peak_memory() <= BUDGET);
    moe_model_close(first.model);
    moe_model_close(second.model);
}

static bool reserve(moe_session *session, size_t positions) {
    moe_scheduler_borrow(session->model->scheduler);
    moe_error failure = {0};
    moe_scheduler_make_room(session->model->scheduler, session->sequence, positions, &failure);
    moe_scheduler_return(session->model->scheduler);
    return !moe_failed(&failure);
}

static void an_idle_session_gives_its_state_to_another_model(void **state) {
    (void)state;
    skip_under_sanitizer();
    moe_model *first = load_wide(BOUNDED);
    moe_session *idle = moe_session_new(first, NULL);
    assert_true(reserve(idle, 6000));
    moe_model *second = load_wide(BOUNDED);
    assert_int_not_equal(idle->sequence->reserved, 0);
    moe_session *needy = moe_session_new(second, NULL);
    assert_true(reserve(needy, 8000));
    assert_int_equal(idle->sequence->reserved, 0);
    assert_true(reserve(idle, 6000));
    assert_int_equal(needy->sequence->reserved, 0);
    moe_session_free(idle);
    moe_session_free(needy);
    moe_model_close(first);
    moe_model_close(second);
}

static void a_model_that_cannot_fit_beside_another_names_a_budget_that_works(void **state) {
    (void)state;
    skip_under_sanitizer();
    moe_options options = {sizeof options, .memory = BUDGET, .context = 14000, .device = "cpu"};
    moe_model *first = load_wide(options), *second = open_wide();
    moe_error error;
    assert_null(moe_model_load(second, &options, NULL, &error));
    assert_error_says(&error, "beside the models that are loaded; unload one");
    moe_model_unload(first);
    assert_non_null(moe_model_load(second, &options, NULL, NULL));
    moe_model_unload(second);

    assert_true(moe_parse_size(strrchr(error.message, ' ') + 1, &options.memory));
    assert_non_null(moe_model_load(first, &options, NULL, NULL));
    assert_non_null(moe_model_load(second, &options, NULL, NULL));
    moe_model_close(first);
    moe_model_close(second);
}

static bool unload_once(void *user) {
    moe_model *model = user;
    bool was_loaded = model->engine;
    moe_model_unload(model);
    return was_loaded;
}

static void a_model_gets_the_layout_that_it_would_get_alone(void **state) {
    (void)state;
    skip_under_sanitizer();
    moe_options options = {sizeof options, .memory = BUDGET, .reserve = 30 << 20, .device = "cpu"};
    moe_model *first = load_wide(options), *second = load_wide(options);
    size_t context = first->report.plan.context;
    assert_in_range(second->report.plan.context, context / 10 * 9, context / 10 * 11);

    moe_model_unload(second);
    options.context = context / 10 * 9;
    assert_null(moe_model_load(second, &options, NULL, NULL));
    options.on_shortage = unload_once;
    options.user = first;
    assert_non_null(moe_model_load(second, &options, NULL, NULL));
    assert_null(first->engine);
    moe_model_close(first);
    moe_model_close(second);
}

static void borrowed_memory_comes_out_of_the_expert_cache(void **state) {
    (void)state;
    skip_under_sanitizer();
    assert_int_equal(moe_borrow_memory(BUDGET), 0);
    moe_model *model = load_wide(BOUNDED);
    fingerprint expected = score(model, TOKENS);
    size_t borrowed = moe_borrow_memory(BUDGET);
    assert_in_range(borrowed, BUDGET / 4, BUDGET / 2);
    assert_same_bits(score(model, TOKENS), expected);
    assert_in_range(moe_resident_memory(), 0, BUDGET - borrowed);
    moe_return_memory(borrowed);
    moe_model_close(model);
}

static void an_unloaded_model_refuses_sessions_until_it_is_loaded_again(void **state) {
    (void)state;
    moe_options options = {sizeof options, .expert_cache = 8, .device = "cpu"};
    moe_model *model = load_wide(options);
    fingerprint expected = score(model, 8);
    moe_model_unload(model);
    moe_model_unload(model);
    moe_error error;
    assert_null(moe_session_new(model, &error));
    assert_error_says(&error, "not loaded");
    assert_non_null(moe_model_load(model, &options, NULL, NULL));
    assert_same_bits(score(model, 8), expected);
    moe_model_close(model);
}

static bool run_another(void *model, size_t position, const float *logits, size_t vocabulary) {
    (void)position, (void)logits, (void)vocabulary;
    moe_session *session = moe_session_new(model, NULL);
    moe_request request = {sizeof request, varied_ids(), 2, .max_tokens = 1};
    bool ran = moe_generate(session, &request, NULL);
    moe_session_free(session);
    return ran;
}

static void a_callback_may_run_another_model(void **state) {
    (void)state;
    moe_options options = {.expert_cache = 8, .threads = 2};
    moe_model *first = load_wide(options), *second = load_wide(options);
    moe_session *session = moe_session_new(first, NULL);
    moe_score_request request = {sizeof request, varied_ids(), 2, run_another, .user = second};
    assert_non_null(moe_score(session, &request, NULL));
    moe_session_free(session);
    moe_model_close(first);
    moe_model_close(second);
}

static void a_forked_child_loads_a_model_of_its_own(void **state) {
    (void)state;
    skip_under_sanitizer();
    moe_options options = {.expert_cache = 8, .threads = 2};
    moe_model *model = load_wide(options);
    fingerprint expected = score(model, 8);
    pid_t child = fork();
    if (!child)
        _exit(strcmp(score(load_wide(options), 8).logits, expected.logits) != 0);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    moe_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_budget_holds_when_both_are_loaded_first),
        cmocka_unit_test(a_full_cache_gives_way_to_a_later_model_and_grows_back),
        cmocka_unit_test(models_at_work_together_share_the_threads_and_the_budget),
        cmocka_unit_test(an_idle_session_gives_its_state_to_another_model),
        cmocka_unit_test(a_model_that_cannot_fit_beside_another_names_a_budget_that_works),
        cmocka_unit_test(a_model_gets_the_layout_that_it_would_get_alone),
        cmocka_unit_test(borrowed_memory_comes_out_of_the_expert_cache),
        cmocka_unit_test(an_unloaded_model_refuses_sessions_until_it_is_loaded_again),
        cmocka_unit_test(a_callback_may_run_another_model),
        cmocka_unit_test(a_forked_child_loads_a_model_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
