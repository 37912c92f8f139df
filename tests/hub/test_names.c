#include "support/testing.h"

#include <stdio.h>

#include "base/numbers.h"
#include "hub/hub.h"
#include "hub/id.h"

static void ids_come_apart(void **state) {
    (void)state;
    const char *cases[][4] = {
        {"mlx-community/Qwen3.5-35B-A3B-4bit", "mlx-community/Qwen3.5-35B-A3B-4bit", "", "main"},
        {"a/b:Q4_K_M", "a/b", "Q4_K_M", "main"},
        {"a/b@refs/pr/3", "a/b", "", "refs/pr/3"},
        {"a/b:q8_0@v1.0", "a/b", "q8_0", "v1.0"},
        {"a/b@v1.0:sub/file.gguf", "a/b", "sub/file.gguf", "v1.0"},
        {"a/b.gguf@main", "a/b.gguf", "", "main"},
    };
    for (size_t i = 0; i < MOE_COUNT(cases); i++) {
        moe_hub_id id;
        moe_fault fault = {0};
        assert_true(moe_hub_id_parse(cases[i][0], &id, &fault));
        assert_string_equal(id.repository, cases[i][1]);
        assert_string_equal(id.tag, cases[i][2]);
        assert_string_equal(id.revision, cases[i][3]);
    }
}

static void other_text_is_no_id(void **state) {
    (void)state;
    const char *wrong[] = {"",       "name",    "/a/b",      "./a",       "../a",    "a/..",
                           "a/",     "a/b/c",   "a/b:",      "a/b@",      "a/b:x:y", "a/b@../x",
                           "a/b@/x", "a b/c",   "a/b?x=1",   "a--b/c",    "-a/b",    "~/a",
                           "a/b@x/", "a/b@x\n", "a/b@x/./y", "dir/m.gguf"};
    for (size_t i = 0; i < MOE_COUNT(wrong); i++)
        if (moe_is_hub_id(wrong[i]))
            fail_msg("took \"%s\"", wrong[i]);

    char text[600];
    snprintf(text, sizeof text, "a/b@%0500d", 1);
    assert_false(moe_is_hub_id(text));
    snprintf(text, sizeof text, "a/%0500d", 1);
    moe_fault fault = {0};
    assert_null(moe_hub_open(text, NULL, &fault));
    assert_fault_says(&fault, "is not a hub id");
}

static void names_stay_inside_a_folder(void **state) {
    (void)state;
    const char *safe[] = {"config.json", ".gitattributes", "a/b c/d", "a..b", "..."};
    const char *unsafe[] = {"", ".", "..", "../a", "a/../../b", "/etc/a", "a//b", "a/", "..\\a"};
    for (size_t i = 0; i < MOE_COUNT(safe); i++)
        assert_true(moe_hub_name_is_safe(safe[i]));
    for (size_t i = 0; i < MOE_COUNT(unsafe); i++)
        assert_false(moe_hub_name_is_safe(unsafe[i]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_come_apart),
        cmocka_unit_test(other_text_is_no_id),
        cmocka_unit_test(names_stay_inside_a_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
