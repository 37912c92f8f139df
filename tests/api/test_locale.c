// A program that has chosen a locale with a decimal comma gets the same results from the library.
#include "support/testing.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "moestream.h"
#include "support/chat_models.h"

static void use_decimal_comma(void) {
    if (setlocale(LC_NUMERIC, "de_DE.UTF-8"))
        return;
    moe_buffer command = {0};
    moe_buffer_printf(
        &command, "localedef -c -f '%s' -i '%s' '%s' >/dev/null 2>&1",
        scratch_text("charmap", "<code_set_name> ANSI_X3.4-1968\nCHARMAP\n<U002C> \\x2c\n"
                                "<U002E> \\x2e\nEND CHARMAP\n"),
        scratch_text("source", "LC_NUMERIC\ndecimal_point \"<U002C>\"\nthousands_sep \"<U002E>\"\n"
                               "grouping 3;3\nEND LC_NUMERIC\n"),
        scratch_path("comma"));
    // It fails for the categories that are left out, and writes this one all the same.
    int status = system(command.data); // NOLINT(cert-env33-c)
    moe_buffer_free(&command);
    setenv("LOCPATH", scratch_path(""), 1);
    if (status < 0 || !setlocale(LC_NUMERIC, "comma"))
        skip();
    unsetenv("LOCPATH"); // while it is set, glibc's newlocale leaks a copy of it
}

static void numbers_keep_their_point(void **state) {
    (void)state;
    use_decimal_comma();
    assert_string_equal(localeconv()->decimal_point, ",");
    size_t bytes, count;
    char size[24];
    assert_true(moe_parse_size("2.5G", &bytes));
    assert_string_equal(moe_format_size(bytes, size), "2.50G");

    const char *folder = chat_model_folder("{{ x }} {{ x * 1.5 }} {{ [x] | tojson }} "
                                           "{{ '%.2f' % x }} {{ '0.25' | float }}");
    moe_model *model = moe_model_open(folder, MOE_FOR_RUNNING, NULL, NULL);
    const char *body = requote(
        "{'messages': [{'role': 'user', 'content': ''}], 'chat_template_kwargs': {'x': 0.5}, "
        "'response_format': {'type': 'json_schema', 'json_schema': {'schema': {'type': 'number', "
        "'minimum': 1.25, 'maximum': 1.25}}}}");
    char *prompt = moe_render_chat(model, body, strlen(body), NULL, NULL);
    assert_string_equal(prompt, "0.5 0.75 [0.5] 0.50 0.25");
    moe_free(prompt);

    assert_non_null(moe_model_load(model, NULL, NULL, NULL));
    moe_session *session = moe_session_new(model, NULL);
    moe_turn *turn = moe_turn_new(model, body, strlen(body), NULL);
    assert_non_null(moe_turn_prompt(turn, &count));
    const moe_completion *reply = moe_generate(
        session, &(moe_request){.size = sizeof(moe_request), .turn = turn, .max_tokens = 6}, NULL);
    assert_memory_equal(reply->text, "1.25", 4);
    moe_session_free(session);
    moe_turn_free(turn);
    moe_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(numbers_keep_their_point)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
