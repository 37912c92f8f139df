#include "support/testing.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/buffer.h"
#include "base/json.h"

static void every_surrogate_pair_is_its_character(void **state) {
    (void)state;
    moe_buffer text = {0}, expected = {0};
    moe_buffer_text(&text, "{/* it's */ \"\\ud876\\udc00\": \"\\\\ud876\\\"");
    moe_buffer_text(&expected, "\\ud876\"");
    for (int offset = 0; offset < 1 << 20; offset += 61) {
        uint8_t bytes[4];
        moe_buffer_printf(&text, "\\u%04x\\u%04X", 0xD800 + offset / 1024, 0xDC00 + offset % 1024);
        moe_buffer_append(&expected, bytes, (size_t)utf8proc_encode_char(0x10000 + offset, bytes));
    }
    moe_buffer_text(&text, "\"}");
    moe_error error = {0};
    size_t used;
    json_object *roots[] = {moe_json_parse(text.data, text.length, "it", &error),
                            moe_json_take(text.data, text.length, &used, &(moe_error){0}), NULL};
    assert_true(moe_json_prepare(text.data, text.length, "it", &error));
    roots[2] = json_tokener_parse(text.data);
    assert_int_equal(used, text.length);
    for (size_t i = 0; i < 3; i++) {
        assert_string_equal(moe_json_text(roots[i], "\U0002D800"), expected.data);
        json_object_put(roots[i]);
    }
    moe_buffer_free(&text);
    moe_buffer_free(&expected);
}

static void a_value_is_taken_from_among_others(void **state) {
    (void)state;
    static const char text[] = " {\"a\": \"}\"}, [1]";
    size_t used;
    json_object *value = moe_json_take(text, sizeof text - 1, &used, &(moe_error){0});
    assert_string_equal(moe_json_text(value, "a"), "}");
    assert_string_equal(text + used, ", [1]");
    json_object_put(value);
    assert_null(moe_json_take(text, 9, &used, &(moe_error){0}));
    assert_null(moe_json_take("1, \"a\"", 6, &used, &(moe_error){0}));
}

static void a_mistake_is_located_and_has_a_remedy(void **state) {
    (void)state;
    moe_error error = {0};
    assert_null(moe_json_load(scratch_text("config.json", "{\r\n\"a\": 1\r\n\"b\": 2}"), &error));
    assert_error_says(&error, "config.json is not valid JSON at byte 11, in line 3");
    assert_error_says(&error, "correct it and save it as UTF-8, or download it again");
}

static bool takes(const char *item, size_t count) {
    moe_buffer text = {0};
    moe_buffer_text(&text, "{'\"': [");
    while (count--)
        moe_buffer_text(&text, item);
    moe_buffer_text(&text, "0]}");
    bool taken = moe_json_prepare(text.data, text.length, "it", &(moe_error){0});
    moe_buffer_free(&text);
    return taken;
}

static void the_limits_are_as_stated(void **state) {
    (void)state;
    assert_true(takes("{},", MOE_JSON_MAX_CONTAINERS - 2));
    assert_false(takes("{},", MOE_JSON_MAX_CONTAINERS - 1));
    assert_true(takes("0,", MOE_JSON_MAX_VALUES - 1));
    assert_false(takes("0,", MOE_JSON_MAX_VALUES));
    assert_true(takes("\"{[,\",", MOE_JSON_MAX_CONTAINERS));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_surrogate_pair_is_its_character),
        cmocka_unit_test(a_value_is_taken_from_among_others),
        cmocka_unit_test(a_mistake_is_located_and_has_a_remedy),
        cmocka_unit_test(the_limits_are_as_stated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
