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
        {"hf.co/a/b:Q4_K_M", "a/b", "Q4_K_M", "main"},
        {"hf.co/a/b:latest", "a/b", "", "main"},
        {"https://huggingface.co/a/b/", "a/b", "", "main"},
        {"https://huggingface.co/a/b?library=mlx#usage", "a/b", "", "main"},
        {"https://huggingface.co/a/b?show_file_info=Q8%2Fm.gguf", "a/b", "Q8/m.gguf", "main"},
        {"https://huggingface.co/a/b/tree/refs%2Fpr%2F1/UD-Q4_K_M", "a/b", "UD-Q4_K_M",
         "refs/pr/1"},
        {"https://huggingface.co/a/b/blob/v1/config.json", "a/b", "", "v1"},
        {"huggingface.co/a/b/resolve/main/m%20x.gguf?download=true", "a/b", "m x.gguf", "main"},
        {"hf://a/b/Q8/m-00002-of-00003.gguf", "a/b", "Q8/m", "main"},
    };
    for (size_t i = 0; i < MOE_COUNT(cases); i++) {
        moe_hub_id id;
        moe_error error = {0};
        assert_true(moe_hub_id_parse(cases[i][0], &id, &error));
        assert_string_equal(id.repository, cases[i][1]);
        assert_string_equal(id.tag, cases[i][2]);
        assert_string_equal(id.revision, cases[i][3]);
    }
}

static void other_text_is_no_id(void **state) {
    (void)state;
    const char *wrong[] = {"",
                           "name",
                           "/a/b",
                           "./a",
                           "../a",
                           "a/..",
                           "a/",
                           "a/b/c",
                           "a/b:",
                           "a/b@",
                           "a/b:x:y",
                           "a/b@../x",
                           "a/b@/x",
                           "a b/c",
                           "a/b?x=1",
                           "a--b/c",
                           "-a/b",
                           "~/a",
                           "a/b@x/",
                           "a/b@x\n",
                           "a/b@x/./y",
                           "dir/m.gguf",
                           "https://example.org/a/b",
                           "hf.co/a",
                           "hf.co/a/b/tree/..",
                           "hf.co/a/b/blob/main/%2E%2E/m.gguf"};
    for (size_t i = 0; i < MOE_COUNT(wrong); i++)
        if (moe_hub_id_parse(wrong[i], &(moe_hub_id){0}, &(moe_error){0}))
            fail_msg("took \"%s\"", wrong[i]);

    char text[600];
    snprintf(text, sizeof text, "a/b@%0500d", 1);
    assert_false(moe_hub_id_parse(text, &(moe_hub_id){0}, &(moe_error){0}));
    snprintf(text, sizeof text, "a/%0500d", 1);
    moe_error error = {0};
    assert_null(moe_hub_open(text, NULL, MOE_HUB_MODEL, NULL, &error));
    assert_error_says(&error, "is not a hub id");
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
