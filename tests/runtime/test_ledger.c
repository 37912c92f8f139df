// What a model can count on when it sizes a prompt's span, before its cache has filled.
#include "support/testing.h"

#include "runtime/pressure.h"

static const size_t BUDGET = 4 * MOE_GIB, FIXED = MOE_GIB / 2, FLOOR = 64 * MOE_MIB;
static const size_t SLACK = 32 * MOE_MIB; // page tables, and the edges of rooms

// A grant's owner is the count of bytes that its cache holds.
static size_t in_use(moe_grant *grant, moe_tier tier) {
    return moe_min(*(const size_t *)grant->owner, grant->account[tier].granted);
}

static size_t fit(moe_grant *grant, moe_tier tier, size_t bytes, bool own) {
    (void)grant, (void)tier, (void)own;
    return bytes;
}

static const moe_grant_ops OPS = {.in_use = in_use, .fit = fit};

static void work(moe_ledger *ledger, moe_grant *grant, double now) {
    moe_ledger_note_use(ledger, grant, now);
    assert_true(moe_ledger_balance(ledger, grant, now));
}

static void load(moe_ledger *ledger, moe_grant *grant, void *cached, double now) {
    *grant = (moe_grant){.ops = &OPS, .owner = cached};
    grant->account[MOE_TIER_HOST] = (moe_account){
        .budget = BUDGET, .fixed = FIXED, .least = FLOOR, .floor = FLOOR, .most = BUDGET - FIXED};
    moe_ledger_add(ledger, grant);
    work(ledger, grant, now);
}

static void assert_attainable(const moe_ledger *ledger, const moe_grant *grant, double now,
                              size_t bytes) {
    assert_in_range(moe_ledger_attainable(ledger, grant, MOE_TIER_HOST, now), bytes - SLACK, bytes);
}

static void an_empty_cache_counts_on_all_that_is_free_but_the_margin(void **state) {
    (void)state;
    moe_ledger ledger;
    moe_grant grant;
    size_t cached = 0, free = 2 * MOE_GIB;
    moe_ledger_init(&ledger);
    moe_pressure_verdict verdict =
        moe_pressure_judge(&(moe_pressure){0}, (moe_memory_reading){.free = free, .held = FIXED});
    ledger.host_cap = verdict.cap;
    ledger.host_limit = verdict.limit;
    load(&ledger, &grant, &cached, 0);
    assert_in_range(grant.account[MOE_TIER_HOST].granted, FLOOR, free / 3);
    assert_attainable(&ledger, &grant, 0, free - (free + FIXED) / 10);
}

static void a_model_counts_on_the_cache_of_one_that_is_idle(void **state) {
    (void)state;
    moe_ledger ledger;
    moe_grant first, second;
    size_t full = SIZE_MAX, empty = 0, rooms = BUDGET - 2 * FIXED;
    moe_ledger_init(&ledger);
    load(&ledger, &first, &full, 0);
    load(&ledger, &second, &empty, 60);
    assert_in_range(second.account[MOE_TIER_HOST].granted, FLOOR, rooms / 4);
    assert_attainable(&ledger, &second, 60, rooms - FLOOR);

    work(&ledger, &first, 61);
    assert_attainable(&ledger, &second, 61, rooms / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_cache_counts_on_all_that_is_free_but_the_margin),
        cmocka_unit_test(a_model_counts_on_the_cache_of_one_that_is_idle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
