#include "support/testing.h"

#include <math.h>

#include "runtime/sampler.h"

enum { TOKENS = 6, DRAWS = 40000 };

static const double CHANCES[TOKENS] = {0.05, 0.4, 0.1, 0.25, 0.02, 0.18};
static const moe_sampling_rules PLAIN = {.repetition_penalty = 1, .temperature = 1, .top_p = 1};

static moe_sampler *sampler_with(moe_sampling_rules rules) {
    moe_error error = {0};
    moe_sampler *sampler = moe_sampler_create(TOKENS, &error);
    assert_no_error(&error);
    moe_sampler_reset(sampler, &rules);
    return sampler;
}

static int32_t pick_at(moe_sampler *sampler, size_t position) {
    float logits[TOKENS];
    for (size_t i = 0; i < TOKENS; i++)
        logits[i] = (float)log(CHANCES[i]) + 3;
    return moe_sampler_pick(sampler, logits, position);
}

// Each token's share must be within four standard deviations of its weight's.
static void expect_shares(moe_sampling_rules rules, const double weights[TOKENS]) {
    moe_sampler *sampler = sampler_with(rules);
    double counts[TOKENS] = {0}, total = 0;
    for (size_t position = 0; position < DRAWS; position++)
        counts[pick_at(sampler, position)]++;
    for (size_t i = 0; i < TOKENS; i++)
        total += weights[i];
    for (size_t i = 0; i < TOKENS; i++) {
        double chance = weights[i] / total;
        assert_true(fabs(counts[i] / DRAWS - chance) <= 4 * sqrt(chance * (1 - chance) / DRAWS));
    }
    moe_sampler_destroy(sampler);
}

static void draws_follow_the_rules(void **state) {
    (void)state;
    moe_sampling_rules rules = PLAIN;
    expect_shares(rules, CHANCES);
    rules.temperature = 0.5F;
    expect_shares(rules, (double[]){0.0025, 0.16, 0.01, 0.0625, 0.0004, 0.0324});
    rules.temperature = 0;
    expect_shares(rules, (double[]){0, 1, 0, 0, 0, 0});

    rules = PLAIN;
    rules.top_k = 2;
    expect_shares(rules, (double[]){0, 0.4, 0, 0.25, 0, 0});
    rules.top_k = 0;
    rules.top_p = 0.7F;
    expect_shares(rules, (double[]){0, 0.4, 0, 0.25, 0, 0.18});
    // Among the best three, the first two hold 78%.
    rules.top_k = 3;
    expect_shares(rules, (double[]){0, 0.4, 0, 0.25, 0, 0});

    rules = PLAIN;
    rules.min_p = 0.2F;
    expect_shares(rules, (double[]){0, 0.4, 0.1, 0.25, 0, 0.18});

    // Squared, the chances would pass these two filters with three tokens and with two.
    rules.temperature = 0.5F;
    rules.temperature_last = true;
    expect_shares(rules, (double[]){0, 0.16, 0.01, 0.0625, 0, 0.0324});
    rules.min_p = 0;
    rules.top_p = 0.7F;
    expect_shares(rules, (double[]){0, 0.16, 0, 0.0625, 0, 0.0324});
}

static void a_draw_depends_only_on_seed_and_position(void **state) {
    (void)state;
    moe_sampling_rules other = PLAIN;
    other.seed = 1;
    moe_sampler *forwards = sampler_with(PLAIN), *backwards = sampler_with(PLAIN);
    moe_sampler *reseeded = sampler_with(other);
    int32_t picks[100];
    size_t differences = 0;
    for (size_t i = 0; i < MOE_COUNT(picks); i++)
        differences += (picks[i] = pick_at(forwards, i)) != pick_at(reseeded, i);
    for (size_t i = MOE_COUNT(picks); i--;)
        assert_int_equal(pick_at(backwards, i), picks[i]);
    assert_true(differences > 50);
    moe_sampler_destroy(forwards);
    moe_sampler_destroy(backwards);
    moe_sampler_destroy(reseeded);
}

static void penalties_tell_the_prompt_from_the_reply(void **state) {
    (void)state;
    moe_sampler *sampler = sampler_with((moe_sampling_rules){
        .repetition_penalty = 2, .presence_penalty = 0.5F, .frequency_penalty = 0.25F});
    moe_sampler_notice(sampler, 0, false);
    moe_sampler_notice(sampler, 1, false);
    moe_sampler_notice(sampler, 2, true);
    moe_sampler_notice(sampler, 2, true);
    float logits[TOKENS] = {4, -1, 6, 2.5F, 0, 0};
    assert_int_equal(moe_sampler_pick(sampler, logits, 0), 3);
    assert_memory_equal(logits, ((float[]){2, -2, 2, 2.5F, 0, 0}), sizeof logits);
    moe_sampler_destroy(sampler);
}

// With top-k, each candidate is listed and drawn for; without, whole stretches are ruled out.
static void ruling_out_stretches_changes_no_draw(void **state) {
    (void)state;
    enum { MANY = 1003 };
    moe_error error = {0};
    moe_sampler *sampler = moe_sampler_create(MANY, &error);
    assert_no_error(&error);
    uint64_t seed = 1;
    for (size_t position = 0; position < 300; position++) {
        float logits[MANY];
        size_t likeliest = 0;
        for (size_t i = 0; i < MANY; i++) {
            logits[i] = i % 200 < 70 ? -INFINITY : roundf(random_float(&seed) * 8) / 2;
            likeliest = logits[i] > logits[likeliest] ? i : likeliest;
        }
        moe_sampling_rules rules = PLAIN;
        rules.temperature = (float)(position % 4);
        rules.min_p = position % 3 ? 0 : 0.2F;
        moe_sampler_reset(sampler, &rules);
        moe_sampler_prefetch_noise(sampler, &rules, position + position % 5);
        int32_t quick = moe_sampler_pick(sampler, logits, position);
        rules.top_k = MANY - 1;
        moe_sampler_reset(sampler, &rules);
        assert_int_equal(quick, rules.temperature > 0 ? moe_sampler_pick(sampler, logits, position)
                                                      : (int32_t)likeliest);
    }
    moe_sampler_destroy(sampler);
}

// Many logits tie, also with the floor that the stretches' peaks give.
static void the_likeliest_of_many_are_all_found(void **state) {
    (void)state;
    enum { MANY = 3001, MOST = 60 };
    moe_error error = {0};
    moe_sampler *sampler = moe_sampler_create(MANY, &error);
    assert_no_error(&error);
    uint64_t seed = 1;
    for (size_t count = 1; count <= MOST; count++) {
        float logits[MANY];
        for (size_t i = 0; i < MANY; i++)
            logits[i] = i % 500 < count * 2 ? -INFINITY : roundf(random_float(&seed) * 100);
        moe_likely found[MOST];
        moe_sampler_survey(sampler, logits, found, count);
        for (size_t rank = 0; rank < count; rank++) {
            size_t best = 0;
            for (size_t i = 0; i < MANY; i++)
                best = logits[i] > logits[best] ? i : best;
            assert_int_equal(found[rank].token, best);
            logits[best] = -INFINITY;
        }
    }
    moe_sampler_destroy(sampler);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_rules),
        cmocka_unit_test(a_draw_depends_only_on_seed_and_position),
        cmocka_unit_test(ruling_out_stretches_changes_no_draw),
        cmocka_unit_test(the_likeliest_of_many_are_all_found),
        cmocka_unit_test(penalties_tell_the_prompt_from_the_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
