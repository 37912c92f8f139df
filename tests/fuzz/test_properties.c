// Every harness on its seeds, on the inputs that once broke it, and on seeded mutations.
#include <stdio.h>

#include "base/numbers.h"
#include "fuzz/fuzz.h"

static void keeps_its_properties(void **state) {
    const fuzz_target *target = *state;
    slice_list seeds = {0}, words = {0};
    target->seed(&seeds);
    gather_words(target, &words);
    size_t accepted = 0;
    for (size_t i = 0; i < seeds.count; i++)
        accepted += fuzz_run(target, seeds.items[i].data, seeds.items[i].length);
    assert_true(2 * accepted > seeds.count);

    uint64_t random = 1;
    accepted = 0;
    for (size_t round = 0; seeds.count && round < target->quick_rounds; round++) {
        moe_buffer input = {0};
        moe_slice seed = seeds.items[round % seeds.count];
        moe_buffer_append(&input, seed.data, seed.length);
        for (size_t changes = 1 + random_bits(&random) % 3; changes--;)
            mutate(&input, &seeds, &words, &random);
        accepted += fuzz_run(target, input.data, input.length);
        moe_buffer_free(&input);
    }
    // Mutations that all fail at the first check, or change nothing, would test nothing.
    assert_in_range(accepted, target->quick_rounds / 50 + 1, target->quick_rounds - 1);
    list_free(&seeds);
    list_free(&words);
}

int main(void) {
    static const fuzz_target *const targets[] = {FUZZ_TARGETS};
    struct CMUnitTest tests[MOE_COUNT(targets)];
    for (size_t i = 0; i < MOE_COUNT(targets); i++)
        tests[i] = (struct CMUnitTest){.name = targets[i]->name,
                                       .test_func = keeps_its_properties,
                                       .initial_state = (void *)targets[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
