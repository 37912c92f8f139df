// Replies that a turn holds to a schema or a call. The model's weights are random, so whatever
// structure a reply has was forced on it.
#include "support/testing.h"

#include <string.h>

#include "base/json.h"
#include "moestream.h"
#include "support/chat_formats.h"
#include "support/chat_models.h"

enum { SEEDS = 3 };

#define QUESTION "'think': false, 'messages': [{'role': 'user', 'content': 'Q'}]"
#define SCHEMA                                                                                   \
    "{'type': 'object', '$defs': {'n': {'type': 'integer', 'minimum': 3, 'maximum': 5}}, "       \
    "'properties': {'n': {'$ref': '#/$defs/n'}, 'e': {'type': 'string', 'enum': ['1', 'b c']}, " \
    "'s': {'type': 'string', 'maxLength': 2}, 'b': {'type': 'boolean'}}, 'required': ['n', "     \
    "'e', 's'], 'additionalProperties': false, 'x-order': ['n'], 'anyOf': null}"
#define TOOLS                                                                                 \
    "'tools': [{'function': {'name': 'f', 'parameters': " SCHEMA "}}, {'function': {'name': " \
    "'g'}}]"
#define FORMAT "'response_format': {'type': 'json_schema', 'json_schema': {'schema': " SCHEMA "}}"

static moe_model *load(const char *template) {
    moe_error error;
    moe_model *model = moe_model_open(chat_model_folder(template), MOE_FOR_RUNNING, NULL, &error);
    assert_no_error(&error);
    moe_model_load(model, &(moe_options){sizeof(moe_options), .threads = 1, .device = "cpu"}, NULL,
                   &error);
    assert_no_error(&error);
    return model;
}

static bool feed(void *turn, int32_t token, const char *text, size_t length) {
    return moe_turn_feed(turn, token, text, length, NULL);
}

// The message, or NULL if the reply ran out of tokens.
static json_object *reply(moe_model *model, const char *body, bool raw, uint64_t seed,
                          size_t most) {
    moe_error error;
    moe_turn *turn = (raw ? moe_turn_new_raw : moe_turn_new)(model, body, strlen(body), &error);
    assert_no_error(&error);
    moe_session *session = moe_session_new(model, &error);
    moe_sampling sampling = {sizeof sampling, .temperature = 1, .top_p = 1, .repetition_penalty = 1,
                             .seed = seed};
    moe_request request = {sizeof request,
                           raw ? (const int32_t[]){1} : NULL,
                           raw,
                           most,
                           &sampling,
                           .turn = turn,
                           .on_token = feed,
                           .user = turn};
    const moe_completion *done = moe_generate(session, &request, &error);
    assert_no_error(&error);
    json_object *message = strcmp(done->finish_reason, "stop") == 0
                               ? json_tokener_parse(moe_turn_end(turn, NULL))
                               : NULL;
    moe_session_free(session);
    moe_turn_free(turn);
    return message;
}

static void assert_fits_schema(const char *text) {
    moe_error failure = {0};
    assert_non_null(text);
    json_object *value = moe_json_parse(text, strlen(text), text, &failure);
    assert_no_error(&failure);
    int64_t n;
    assert_true(moe_json_integer(moe_json_get(value, "n"), &n));
    assert_in_range(n, 3, 5);
    const char *e = moe_json_text(value, "e");
    assert_true(e && (strcmp(e, "1") == 0 || strcmp(e, "b c") == 0));
    assert_non_null(moe_json_text(value, "s"));
    assert_in_range(strlen(moe_json_text(value, "s")), 0, 8);
    assert_int_equal(json_object_object_length(value),
                     3 + json_object_is_type(moe_json_get(value, "b"), json_type_boolean));
    json_object_put(value);
}

// Returns how many calls it has.
static size_t check_calls(json_object *message) {
    json_object *calls = moe_json_get(message, "tool_calls");
    assert_null(moe_json_get(message, "content"));
    for (size_t i = 0; i < moe_json_length(calls); i++) {
        json_object *function = moe_json_get(json_object_array_get_idx(calls, i), "function");
        if (strcmp(moe_json_text(function, "name"), "f") == 0)
            assert_fits_schema(moe_json_text(function, "arguments"));
        else
            assert_string_equal(moe_json_text(function, "arguments"), "{}");
    }
    return moe_json_length(calls);
}

static void calls_are_forced_in_every_syntax(void **state) {
    (void)state;
    for (sample_format i = HERMES; i < SAMPLE_FORMATS; i++) {
        moe_model *model = load(sample_chat_template(i));
        size_t finished = 0;
        for (uint64_t seed = 0; seed < SEEDS; seed++) {
            json_object *named = reply(
                model,
                requote("{" QUESTION "," TOOLS ", 'tool_choice': {'function': {'name': 'f'}}}"),
                false, seed, 0);
            assert_int_equal(check_calls(named), 1);
            assert_non_null(strstr(json_object_get_string(named), "\"f\""));
            json_object *any =
                reply(model, requote("{" QUESTION "," TOOLS ", 'tool_choice': 'required'}"), false,
                      seed, 400);
            finished += any && check_calls(any);
            assert_true(!any || moe_json_get(any, "tool_calls"));
            json_object_put(named);
            json_object_put(any);
        }
        assert_true(finished);
        moe_model_close(model);
    }
}

static void answers_fit_their_schema(void **state) {
    (void)state;
    moe_model *model = load(sample_chat_template(HERMES));
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        json_object *message =
            reply(model, requote("{" QUESTION "," FORMAT "}"), seed % 2, seed, 0);
        assert_fits_schema(moe_json_text(message, "content"));
        json_object_put(message);
        message = reply(
            model, requote("{" QUESTION "," FORMAT "," TOOLS ", 'parallel_tool_calls': false}"),
            false, seed, 0);
        if (moe_json_get(message, "tool_calls"))
            assert_int_equal(check_calls(message), 1);
        else
            assert_fits_schema(moe_json_text(message, "content"));
        json_object_put(message);
    }
    moe_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_are_forced_in_every_syntax),
        cmocka_unit_test(answers_fit_their_schema),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
