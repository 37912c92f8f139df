#include "support/testing.h"

#include "base/numbers.h"
#include "base/size_text.h"

static void spellings_of_one_size_agree(void **state) {
    (void)state;
    const char *spellings[] = {"2.5G", "2.5GiB", "2.5gb", "2560M", "2.5 GB", "2684354560"};
    for (size_t i = 0; i < MOE_COUNT(spellings); i++) {
        size_t bytes = 0;
        assert_true(moe_size_parse(spellings[i], &bytes));
        assert_int_equal(bytes, 2684354560U);
    }
}

static void other_text_is_refused(void **state) {
    (void)state;
    const char *wrong[] = {"", "G", "-1G", "2,5G", "2.5X", "1e3", "inf", "2Gx", "99999999999T"};
    size_t bytes;
    for (size_t i = 0; i < MOE_COUNT(wrong); i++)
        assert_false(moe_size_parse(wrong[i], &bytes));
}

static void a_formatted_size_is_never_less(void **state) {
    (void)state;
    assert_string_equal(moe_size_format(2684354561U).text, "2.51G");
    for (size_t bytes = 1, parsed; bytes < 1000 * MOE_GIB; bytes = bytes * 3 + 1) {
        assert_true(moe_size_parse(moe_size_format(bytes).text, &parsed));
        assert_true(parsed >= bytes);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_of_one_size_agree),
        cmocka_unit_test(other_text_is_refused),
        cmocka_unit_test(a_formatted_size_is_never_less),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
