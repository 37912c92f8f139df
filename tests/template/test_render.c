#include "support/testing.h"

#include <string.h>

#include "base/numbers.h"
#include "template/template.h"

static bool render(const char *source, size_t length, json_object *variables, moe_buffer *text,
                   moe_error *error) {
    moe_template *template = moe_template_compile(source, length, error);
    bool rendered =
        template && moe_template_render(template, variables, MOE_TEMPLATE_AMPLE, text, error);
    moe_template_free(template);
    assert_int_equal(rendered, !moe_failed(error));
    return rendered;
}

static int load_cases(void **state) {
    moe_error error = {0};
    *state = moe_json_load(source_path("tests/template/cases.json"), &error);
    return *state ? 0 : 1;
}

static int free_cases(void **state) {
    json_object_put(*state);
    return 0;
}

// A case is a template and its text, which is null where jinja2 throws.
static const char *case_part(json_object *file, size_t index, size_t part) {
    json_object *pair = json_object_array_get_idx(moe_json_get(file, "cases"), index);
    return json_object_get_string(json_object_array_get_idx(pair, part));
}

static void renders_as_jinja2(void **state) {
    size_t count = moe_json_length(moe_json_get(*state, "cases")), wrong = 0;
    assert_true(count > 100);
    for (size_t i = 0; i < count; i++) {
        const char *source = case_part(*state, i, 0), *expected = case_part(*state, i, 1);
        moe_buffer text = {0};
        moe_error error = {0};
        bool rendered =
            render(source, strlen(source), moe_json_get(*state, "variables"), &text, &error);
        if (expected ? !rendered || strcmp(text.data, expected) != 0 : rendered) {
            print_error("%s\n  expected: %s\n  got:      %s\n", source,
                        expected ? expected : "an error", rendered ? text.data : error.message);
            wrong++;
        }
        moe_buffer_free(&text);
    }
    assert_int_equal(wrong, 0);
}

static void damaged_templates_render_or_name_a_line(void **state) {
    size_t count = moe_json_length(moe_json_get(*state, "cases"));
    uint64_t seed = 1;
    for (size_t round = 0; round < 5000; round++) {
        const char *head = case_part(*state, random_bits(&seed) % count, 0);
        const char *tail = case_part(*state, random_bits(&seed) % count, 0);
        moe_buffer source = {0}, text = {0};
        moe_buffer_append(&source, head, 1 + random_bits(&seed) % strlen(head));
        moe_buffer_text(&source, tail + random_bits(&seed) % strlen(tail));
        if (round % 4 == 0)
            source.data[random_bits(&seed) % source.length] = (char)random_bits(&seed);
        moe_error error = {0};
        if (!render(source.data, source.length, moe_json_get(*state, "variables"), &text, &error))
            assert_error_says(&error, "line ");
        moe_buffer_free(&source);
        moe_buffer_free(&text);
    }
}

static void assert_fails(const char *source, moe_status kind, const char *message) {
    moe_buffer text = {0};
    moe_error error = {0};
    assert_false(render(source, strlen(source), NULL, &text, &error));
    assert_error_says(&error, message);
    assert_int_equal(error.status, kind);
    assert_int_equal(text.length, 0);
}

static void errors_name_their_line(void **state) {
    (void)state;
    assert_fails("a\n\n{{ user.name }}", MOE_ERROR_INPUT, "line 3: 'user' is undefined");
    assert_fails("{# a\nb #}\r\n{{ 'c\n' }}{% if %}", MOE_ERROR_INPUT, "line 4: expected an expr");
    assert_fails("{% for a in b %}\n", MOE_ERROR_INPUT, "expected 'endfor'");
    assert_fails("\n{{ raise_exception('No\nway') }}", MOE_ERROR_ARGUMENT, "line 2: No way");
}

static void refuses_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\n{{ 'a' | wordwrap }}", "line 2: moestream does not support the filter 'wordwrap'"},
        {"{{ [1] | map('center') | list }}", "the filter 'center'"},
        {"{{ 1 is filter }}", "the test 'filter'"},
        {"{% include 'other' %}", "the tag 'include'"},
        {"{{ 'a'.zfill(3) }}", "'zfill'"},
        {"{% for a in b recursive %}{% endfor %}", "'recursive'"},
        {"{{ '%5s' % 1 }}", "the format '%5s'"},
        {"{{ 2 ** 64 }}", "past 64 bits"},
        {"{{ [1] | select }}", "printing a generator"},
    };
    for (size_t i = 0; i < MOE_COUNT(cases); i++)
        assert_fails(cases[i][0], MOE_ERROR_UNSUPPORTED, cases[i][1]);
}

static void runaway_templates_meet_a_limit(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "levels"},
        {"{% set n = namespace() %}{% set n.self = n %}{{ n }}", "levels"},
        {"{% set n = namespace(l=[]) %}{% for i in range(9999) %}{% set n.l = [n.l] %}{% endfor %}"
         "{{ n.l | tojson }}",
         "levels"},
        {"{% set n = namespace(s='x') %}{% for i in range(99) %}{% set n.s = n.s ~ n.s %}"
         "{% endfor %}",
         "MiB"},
        {"{% set s = 'x' * 999999 %}{% for i in range(99999) %}{{ 'y' in s }}{% endfor %}",
         "steps"},
    };
    for (size_t i = 0; i < MOE_COUNT(cases); i++)
        assert_fails(cases[i][0], MOE_ERROR_UNSUPPORTED, cases[i][1]);
}

static void deep_syntax_meets_a_limit(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"{{ ", "(", " }}"},
        {"{{ ", "-", " }}"},
        {"{{ ", "not ", " }}"},
        {"{{ 1", "|abs", " }}"},
        {"{{ ", "1 if 1 else ", " }}"},
        {"", "{% if 1 %}", ""},
        {"{% for ", "(", " %}"},
        {"{{ 1", " and 1", " }}"},
    };
    for (size_t i = 0; i < MOE_COUNT(cases); i++) {
        moe_buffer source = {0};
        moe_buffer_text(&source, cases[i][0]);
        for (int level = 0; level < 5000; level++)
            moe_buffer_text(&source, cases[i][1]);
        moe_buffer_text(&source, cases[i][2]);
        assert_fails(source.data, MOE_ERROR_UNSUPPORTED, "levels");
        moe_buffer_free(&source);
    }
}

// Copying the text at each turn would take 50 GB, far past the limit on memory.
static void gathering_text_and_lists_is_linear(void **state) {
    (void)state;
    const char *source = "{% set n = namespace(s='', l=[]) %}{% for i in range(100000) %}"
                         "{% set n.s = n.s + 'abcde' + 'fghij' %}{% set n.l = n.l + [i] %}"
                         "{% endfor %}{{ n.s | length }} {{ n.l[-1] }}";
    moe_buffer text = {0};
    moe_error error = {0};
    render(source, strlen(source), NULL, &text, &error);
    assert_no_error(&error);
    assert_string_equal(text.data, "1000000 99999");
    moe_buffer_free(&text);
}

static void the_frugal_allowance_grows_with_the_input(void **state) {
    (void)state;
    const char *source = "{% for n in numbers %}{{ n }}{% endfor %}";
    moe_error error = {0};
    moe_buffer text = {0};
    json_object *variables = json_object_new_object(), *numbers = json_object_new_array();
    json_object_object_add(variables, "numbers", numbers);
    for (int i = 0; i < 200000; i++)
        json_object_array_add(numbers, json_object_new_int(i % 10));
    moe_template *template = moe_template_compile(source, strlen(source), &error);
    moe_template_render(template, variables, MOE_TEMPLATE_FRUGAL, &text, &error);
    assert_no_error(&error);
    assert_int_equal(text.length, 200000);
    moe_template_free(template);
    json_object_put(variables);
    moe_buffer_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(renders_as_jinja2),
        cmocka_unit_test(damaged_templates_render_or_name_a_line),
        cmocka_unit_test(errors_name_their_line),
        cmocka_unit_test(refuses_by_name),
        cmocka_unit_test(runaway_templates_meet_a_limit),
        cmocka_unit_test(deep_syntax_meets_a_limit),
        cmocka_unit_test(gathering_text_and_lists_is_linear),
        cmocka_unit_test(the_frugal_allowance_grows_with_the_input),
    };
    return cmocka_run_group_tests(tests, load_cases, free_cases);
}
