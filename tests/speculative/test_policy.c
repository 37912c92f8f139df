// The choice of a draft's length, and what lookup drafts, on made-up measurements and texts.
#include "support/testing.h"

#include "speculative/policy.h"

enum { MOST = 7 };

static moe_proposal look_up(const int32_t *tokens, size_t count) {
    moe_proposal proposal;
    moe_lookup_drafter.propose(&(moe_draft_context){.tokens = tokens, .count = count}, 3,
                               &proposal);
    return proposal;
}

#define LOOK_UP(...) look_up((int32_t[]){__VA_ARGS__}, MOE_COUNT(((int32_t[]){__VA_ARGS__})))

static void assert_drafts(moe_proposal proposal, int32_t first, int32_t second, int32_t third) {
    assert_int_equal(proposal.count, 3);
    assert_memory_equal(proposal.tokens, ((int32_t[]){first, second, third}), 3 * sizeof first);
}

static void lookup_follows_the_longest_and_then_the_latest_match(void **state) {
    (void)state;
    assert_int_equal(LOOK_UP(1).count, 0);
    assert_int_equal(LOOK_UP(1, 2, 3).count, 0);
    assert_drafts(LOOK_UP(1, 2, 3, 4, 5, 9, 2, 6, 7, 8, 1, 2), 3, 4, 5);
    assert_drafts(LOOK_UP(2, 3, 4, 5, 2, 6, 7, 8, 2), 6, 7, 8);
    assert_drafts(LOOK_UP(1, 2, 1, 2), 1, 2, 1);
    assert_drafts(LOOK_UP(4, 4), 4, 4, 4);
}

// Plain steps take a second, and each draft adds `row` seconds.
static moe_step_costs measured(double row) {
    moe_step_costs costs = {0};
    while (moe_plain_step_is_due(&costs))
        moe_record_step(&costs, 1, 0.5, 0);
    for (size_t i = 0; i < 30; i++)
        moe_record_step(&costs, 1 + 2 * row, 0.5, 2);
    return costs;
}

// One draft in every `period` is wrong.
static size_t length_for(size_t period, double row) {
    moe_draft_record record = {0};
    moe_proposal one = {.count = 1}, long_one = {.count = MOST};
    for (size_t i = 1; i <= 200; i++)
        moe_record_outcome(&record, &one, &(int32_t){i % period == 1 % period}, 1);
    moe_step_costs costs = measured(row);
    return moe_best_offer(&moe_lookup_drafter, &record, &costs, &long_one, 0).length;
}

static void the_length_follows_acceptance_and_cost(void **state) {
    (void)state;
    // With a chance p and a cost c, k drafts give (1 + p + ... + p^k) / (1 + k c) tokens a second.
    assert_int_equal(length_for(1, 0.05), 0);
    assert_int_equal(length_for(2, 0.3), 1);
    assert_int_equal(length_for(2, 0.6), 0);
    assert_int_equal(length_for(5, 0.9), 0);
    assert_int_equal(length_for(5, 0.01), MOST);
    assert_int_equal(length_for(200, 0.1), MOST);
}

static void streaming_is_expected_to_make_drafts_dear_before_any_is_tried(void **state) {
    (void)state;
    moe_proposal short_match = LOOK_UP(1, 2, 3, 4, 5, 1, 2, 3);
    moe_draft_record record = {0};
    moe_step_costs streaming = {0}, dense = {0};
    moe_record_step(&streaming, 1, 0.85, 0);
    moe_record_step(&dense, 1, 0, 0);
    assert_int_equal(
        moe_best_offer(&moe_lookup_drafter, &record, &streaming, &short_match, 0).length, 0);
    assert_true(moe_best_offer(&moe_lookup_drafter, &record, &dense, &short_match, 0).length > 0);
    assert_int_equal(
        moe_best_offer(&moe_lookup_drafter, &record, &streaming, &short_match, 1).length, 1);
}

static void a_plain_step_is_timed_now_and_then(void **state) {
    (void)state;
    moe_step_costs costs = measured(0.1);
    assert_false(moe_plain_step_is_due(&costs));
    moe_record_step(&costs, 1.2, 0.5, 2);
    moe_record_step(&costs, 1.2, 0.5, 2);
    assert_true(moe_plain_step_is_due(&costs));
}

static void one_slow_timing_does_not_end_drafting(void **state) {
    (void)state;
    moe_step_costs costs = measured(0.2);
    moe_draft_record record = {0};
    moe_record_drafting(&record, &costs, 0, 50);
    moe_record_step(&costs, 50, 0.5, 2);
    moe_proposal one = {.count = 1};
    assert_int_equal(moe_best_offer(&moe_head_drafter, &record, &costs, &one, 0).length, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lookup_follows_the_longest_and_then_the_latest_match),
        cmocka_unit_test(the_length_follows_acceptance_and_cost),
        cmocka_unit_test(streaming_is_expected_to_make_drafts_dear_before_any_is_tried),
        cmocka_unit_test(a_plain_step_is_timed_now_and_then),
        cmocka_unit_test(one_slow_timing_does_not_end_drafting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
