// Texts that a grammar must take and turn down, and the tokens that it allows.
#include "support/testing.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "grammar/matcher.h"
#include "support/chat_models.h"

// Each byte is a token, and these follow.
static const char *const WORDS[] = {"<eos>", "</think>", "\"}", "12", "\xC3\xA9\xC3"};
enum { STOP = 256, CONTROL, CLOSING, TWELVE, PARTIAL, VOCABULARY };

static const char *spell(const void *bytes, int32_t id, size_t *length, bool *special) {
    *special = id == STOP || id == CONTROL;
    *length = id < STOP ? 1 : strlen(WORDS[id - STOP]);
    return id < STOP ? (const char *)bytes + id : WORDS[id - STOP];
}

static moe_token_trie *token_trie;
static float logits[VOCABULARY];

static moe_grammar *compile(const char *schema, moe_strictness strictness, moe_error *error) {
    json_object *root = json_tokener_parse(requote("%s", schema));
    assert_non_null(root);
    moe_grammar *grammar = moe_grammar_create(error);
    moe_grammar_finish(grammar, moe_grammar_json(grammar, root, root, strictness));
    json_object_put(root);
    return grammar;
}

static bool allowed(int32_t token) {
    return !isinf(logits[token]);
}

// Leaves the mask that follows the text in `logits`. Masking fails at a dead end.
static bool follow(const moe_grammar *grammar, const char *text) {
    moe_error error = {0};
    static const int32_t stop = STOP;
    moe_matcher *matcher = moe_matcher_create(grammar, token_trie, &stop, 1, &error);
    for (bool complete;; text++) {
        memset(logits, 0, sizeof logits);
        assert_true(moe_matcher_mask(matcher, logits, VOCABULARY, &error));
        if (!*text || !allowed((uint8_t)*text))
            break;
        assert_true(moe_matcher_advance(matcher, (uint8_t)*text, &complete, &error));
    }
    moe_matcher_destroy(matcher);
    return !*text;
}

// clang-format off
typedef struct {
    const char *schema, *good[6], *bad[9];
} example;

static const example CASES[] = {
    {"{}", {"[1, {'a': null}, -0.5e+3]", "'\\ud83d\\ude00 é'", "{\n  'a': []\n}"},
     {"01", "1.", "[1,]", "'\\ud83d'", "'\\ude00'", "'\xED\xA0\x80'", "'\xC0\x80'", "'\n'",
      "[  1]"}},
    {"{'type': 'integer', 'minimum': -12, 'exclusiveMaximum': 305}", {"-12", "0", "99", "304"},
     {"-13", "305", "1000", "007", "1.5", "-"}},
    {"{'type': 'number', 'exclusiveMinimum': 0, 'maximum': 1.25}", {"1", "0.001", "1.250", "1.2"},
     {"0", "0.0", "1.251", "-0.1", "2", "1e1"}},
    {"{'minimum': 0.1, 'exclusiveMaximum': 1}", {"0.1", "0.999", "'s'"},
     {"0.09", "0.99999999999999999", "1"}},
    {"{'type': 'string', 'minLength': 2, 'maxLength': 3}", {"'é😀'", "'a\\ud83d\\ude00\\n'"},
     {"'é'", "'abcd'"}},
    {"{'pattern': '^[a-c]+(-\\\\d{2})?$'}", {"'abc'", "'a-12'"}, {"''", "'a-1'", "'d'"}},
    {"{'pattern': 'b[^a-y]'}", {"'xbzx'", "'b`'", "'bé'"}, {"'ba'", "'b'"}},
    {"{'pattern': '^x+$', 'minLength': 3, 'maxLength': 4}", {"'xxx'", "'xxxx'"},
     {"'xx'", "'xxxxx'"}},
    {"{'format': 'date'}", {"'2024-02-29'", "'2000-02-29'"}, {"'1900-02-29'", "'2023-04-31'"}},
    {"{'format': 'email', 'maxLength': 254}", {"'a.b@example.org'"}, {"'a@b'"}},
    {"{'properties': {'a': {}, 'ab': {'const': null}}, 'required': ['ab'], "
     "'additionalProperties': {'type': 'integer'}}",
     {"{'ab': null}", "{'a': [], 'ab': null, 'abc': 1, '': 2}"},
     {"{}", "{'ab': 1}", "{'ab': null, 'a': 1}", "{'ab': null, '\\u0061': 1}",
      "{'ab': null, 'c': ''}"}},
    {"{'prefixItems': [{'const': 1}, {'const': 2}], 'items': {'const': 3}, 'minItems': 1, "
     "'maxItems': 3}", {"[1]", "[1,2,3]"}, {"[]", "[2]", "[1,3]", "[1,2,3,3]"}},
    {"{'type': 'array', 'items': {'$ref': '#'}}", {"[[], [[]]]"}, {"[1]", "[[]"}},
    {"{'anyOf': [{'$ref': '#/$defs/a b'}, {'type': 'null'}], '$defs': {'a b': {'const': 2}}}",
     {"null", "2"}, {"1"}},
    {"{'enum': [1, 5, 'a', 'bc', [1]], 'minimum': 2, 'maxLength': 1}", {"5", "'a'", "[1]"},
     {"1", "'bc'"}},
    {"{'allOf': [{'properties': {'a': {'minimum': 1}}}, {'properties': {'a': {'maximum': 2}}, "
     "'required': ['a']}]}", {"{'a': 2}"}, {"{}", "{'a': 0}", "{'a': 3}"}},
    {"{'type': 'object', 'required': ['k'], 'oneOf': [{'properties': {'k': {'const': 1}}}, "
     "{'properties': {'k': {'const': 2}}}]}", {"{'k': 1}", "{'k': 2}"}, {"{'k': 3}"}},
    {"{'properties': {'a': false, 'b': {}}}", {"{}", "{'b': 1}"}, {"{'a': 1}"}},

    // Numbers that a double or a signed integer cannot hold.
    {"{'type': 'integer', 'minimum': 9223372036854775808}",
     {"9223372036854775808", "18446744073709551615"},
     {"9223372036854775807", "18446744073709551616"}},
    {"{'exclusiveMinimum': 9007199254740992, 'exclusiveMaximum': 9007199254740994}",
     {"9007199254740993"},
     {"9007199254740992", "9007199254740994", "9007199254740993.0", "9007199254740992.5"}},
    {"{'minimum': 9007199254740993}", {"9007199254740993"},
     {"9007199254740992", "9007199254740993.0"}},
    {"{'minimum': -100000000000000000000, 'maximum': 100000000000000000000}", {"-5", "7.5"},
     {NULL}},
    {"{'enum': [9007199254740993, 18446744073709551614, 1e30], 'minimum': 9007199254740993}",
     {"9007199254740993", "18446744073709551614", "1e30"}, {"9007199254740992"}},
    {"{'enum': [9007199254740993, 1], 'allOf': [{'enum': [9007199254740992.0, 1.0]}]}", {"1"},
     {"9007199254740993"}},

    {"{'type': 'integer', 'multipleOf': 7, 'maximum': 1001}", {"0", "-14", "994", "1001"},
     {"1", "995", "1008"}},
    {"{'multipleOf': 0.25}", {"3", "-0.75", "12.5"}, {"0.2", "0.26"}},
    // In doubles, 0.07 / 0.01 is 7.000000000000001.
    {"{'items': {'multipleOf': 0.01}}", {"[0.06, 12.5]", "[0.08]"},
     {"[0.07]", "[1, 0.07, 2]", "[0.061]"}},
    {"{'type': 'integer', 'oneOf': [{'multipleOf': 3}, {'multipleOf': 5}]}", {"9", "10", "123"},
     {"15", "0", "7", "120"}},
    {"{'oneOf': [{'type': 'number'}, {'type': 'integer'}]}", {"1.5", "-0.001"},
     {"1", "1.0", "1e1"}},
    {"{'not': {'enum': [2, 'a', null, true]}}", {"1", "2.5", "'ab'", "''", "false", "[]"},
     {"2", "2.0", "'a'", "'\\u0061'", "null", "true"}},

    {"{'pattern': '^(?![.])(?!.*[.][.])[a-z.]+$'}", {"'a.b.'"}, {"'.a'", "'a..b'", "''"}},
    {"{'pattern': '^(?=.*[0-9])(?=.*[a-z]).*$', 'minLength': 3, 'maxLength': 4}",
     {"'a-1'", "'1éa-'"}, {"'a1'", "'abc'", "'123'", "'a1234'"}},
    {"{'pattern': '^[a-z]+(-[a-z]+)*$', 'maxLength': 12}", {"'abcdefghijkl'", "'a-b-c-d-e-fg'"},
     {"'abcdefghijklm'", "'abcdefghijk-'"}},
    {"{'pattern': '(^a|b$)', 'allOf': [{'pattern': 'c'}]}", {"'ac'", "'cb'"}, {"'ab'", "'cab-'"}},
    // Python's \w takes é, and ECMAScript's does not.
    {"{'pattern': '^\\\\W\\\\p{Lu}$'}", {"'-É'", "'€A'"}, {"'éA'", "'-é'"}},
    {"{'format': 'ipv6'}", {"'::1'", "'fe80::1:2'", "'1:2:3:4:5:6:7:8'"},
     {"'1::2::3'", "'1:2:3:4:5:6:7'"}},
    {"{'enum': ['ab', 'b', [1], [1, 1], {'a': 1}], 'pattern': '^a', 'uniqueItems': true, "
     "'required': ['b']}", {"'ab'", "[1]"}, {"'b'", "[1,1]", "{'a':1}"}},

    {"{'items': {'type': 'string'}, 'uniqueItems': true}",
     {"['a', 'ab', '', 'b,', 'b']", "['a\\'', 'a']"},
     {"['a', 'a']", "['a', 'b','a']", "['a', '\\u0061']"}},
    {"{'uniqueItems': true}", {"[1, 12, 1.5, true, '1', [1, 1], [1]]"},
     {"[1, 1]", "[1, 1.0]", "[0, -0]", "[[1], [ 1]]", "[{'a': 1}, {'a':1}]"}},
    {"{'items': {'items': {'type': 'integer'}, 'uniqueItems': true}, 'uniqueItems': true}",
     {"[[1, 2], [2, 1], [1]]"}, {"[[1, 1]]", "[[1], [1]]"}},
    {"{'not': {'contains': {'const': 1}}}", {"[]", "[2, 3]"}, {"[2, 1]", "1"}},
    {"{'contains': {'const': 1}, 'maxContains': 1}", {"[1]", "[1, 2]"}, {"[]", "[2]", "[1, 1]"}},

    {"{'properties': {'xa': {'minimum': 5}}, 'patternProperties': {'^x': {'type': 'integer'}, "
     "'b$': {'maximum': 1}}, 'additionalProperties': false}",
     {"{'xa': 5, 'xc': 9, 'xb': 1, 'b': ''}"},
     {"{'xa': 5.5}", "{'xb': 2}", "{'xb': ''}", "{'c': 1}", "{'xc': 1, 'xa': 1}"}},
    {"{'properties': {'a': {}, 'b': {}, 'c': {}}, 'minProperties': 1, 'maxProperties': 2}",
     {"{'b': 1}", "{'a': 1, 'c': 1}"}, {"{}", "{'a': 1, 'b': 1, 'c': 1}"}},
    {"{'minProperties': 2}", {"{'a': {'a': 1, 'a': 1}, 'ab': 'a'}"},
     {"{'a': 1}", "{'a': 1, 'a': 2}", "{'a': 1, '\\u0061': 2}"}},
    {"{'properties': {'a': {}, 'b': {}, 'c': {}}, 'dependentRequired': {'a': ['c'], 'c': ['b']}}",
     {"{}", "{'b': 1}", "{'a': 1, 'b': 1, 'c': 1}"}, {"{'a': 1, 'b': 1}", "{'c': 1}"}},
    {"{'properties': {'a': {}, 'b': {}}, "
     "'dependencies': {'b': {'properties': {'a': {'const': 1}}}}}",
     {"{'a': 2}", "{'a': 1, 'b': 1}"}, {"{'a': 2, 'b': 1}"}},
    {"{'properties': {'a': {}, 'b': {}}, 'oneOf': [{'required': ['a']}, {'required': ['b']}]}",
     {"{'a': 1}", "{'b': 1}"}, {"{}", "{'a': 1, 'b': 1}", "1"}},
    {"{'properties': {'k': {'enum': [1, 2]}, 'v': {}}, 'required': ['k'], "
     "'if': {'properties': {'k': {'const': 1}}}, 'then': {'required': ['v']}, "
     "'else': {'properties': {'v': {'type': 'null'}}}}",
     {"{'k': 1, 'v': 3}", "{'k': 2}", "{'k': 2, 'v': null}"}, {"{'k': 1}", "{'k': 2, 'v': 3}"}},
    {"{'allOf': [{'properties': {'a': {}}}], 'unevaluatedProperties': {'type': 'null'}}",
     {"{'a': 1, 'b': null}"}, {"{'b': 1}"}},
    {"{'properties': {'a': {}, 'bb': {}}, 'propertyNames': {'maxLength': 1}}", {"{'a': 1}"},
     {"{'bb': 1}"}},
    {"{'$id': 'https://example.org/s', 'items': {'$ref': 's#n'}, "
     "'$defs': {'n': {'$anchor': 'n', 'const': 1}}}", {"[1]"}, {"[2]"}},
};

// What can be enforced still is.
static const example LENIENT_CASES[] = {
    {"{'type': 'string', 'pattern': '\\\\bx', 'maxLength': 1}", {"'y'"}, {"'xy'", "1"}},
    {"{'properties': {'a': {'$ref': '#/none'}, 'b': {'type': 'int', 'minimum': 1, "
     "'required': true}}, 'required': ['b']}", {"{'a': [], 'b': 1}"}, {"{}", "{'b': 0}"}},
    {"{'properties': {'a': {'type': 'string', 'enum': [1]}, 'b': false, 'c': {'const': 1}}}",
     {"{'a': 1}"}, {"{'b': 1}", "{'c': 2}"}},
    {"{'type': 'object', 'required': ['a'], 'oneOf': [{}, {}]}", {"{'a': 1}"}, {"{}"}},
    {"{'multipleOf': 0.01}", {"0.07"}, {"0.071"}},
};

static const char *const REFUSALS[][2] = {
    {"{'const': 100000000000000000000}", "'const'"},
    {"{'enum': [1, [-100000000000000000000]]}", "'enum'"},
    {"{'minimum': 100000000000000000000}", "'minimum'"},
    {"{'exclusiveMaximum': -100000000000000000000}", "'exclusiveMaximum'"},
    {"{'minimum': 1e30}", "'minimum'"},
    {"{'multipleOf': 1e-30}", "'multipleOf'"},
    {"{'items': {'$dynamicRef': '#a'}}", "'$dynamicRef'"},
    {"{'$ref': '#'}", "circle"},
    {"{'type': 'array', 'items': {'type': 'boolean'}, 'uniqueItems': true, 'minItems': 3}",
      "no value"},
    {"{'oneOf': [{'minimum': 1}, {'minimum': 1}]}", "'oneOf'"},
    {"{'pattern': '(?<=a)'}", "look-behind"},
    {"{'pattern': '[a'}", "unclosed"},
    {"{'pattern': 'a{1048577}'}", "a count above"},
    {"{'type': 'string', 'pattern': '^aaa$', 'maxLength': 2}", "no value"},
    {"{'$ref': '#/$defs/x'}", "#/$defs/x"},
    {"{'type': 'text'}", "'type'"},
    {"{'required': [1]}", "'required'"},
    {"{'type': 'integer', 'minimum': 0.2, 'maximum': 0.8}", "no value"},
    {"{'type': 'object', 'properties': {'a': {'$ref': '#'}}, 'required': ['a']}", "no value"},
    {"{'enum': []}", "no value"},
};
// clang-format on

static void expect(const moe_grammar *grammar, const char *const *texts, size_t count, bool fits) {
    for (size_t i = 0; i < count && texts[i]; i++)
        if ((follow(grammar, requote("%s", texts[i])) && allowed(STOP)) != fits)
            fail_msg("%s is wrongly %s", texts[i], fits ? "turned down" : "taken");
}

static void check_examples(const example *examples, size_t count, moe_strictness strictness) {
    for (const example *e = examples; e < examples + count; e++) {
        moe_error error = {0};
        moe_grammar *grammar = compile(e->schema, strictness, &error);
        assert_no_error(&error);
        expect(grammar, e->good, MOE_COUNT(e->good), true);
        expect(grammar, e->bad, MOE_COUNT(e->bad), false);
        moe_grammar_destroy(grammar);
    }
}

static void schemas_sort_documents(void **state) {
    (void)state;
    check_examples(CASES, MOE_COUNT(CASES), MOE_STRICT);
}

static void what_cannot_be_enforced_is_named(void **state) {
    (void)state;
    for (size_t i = 0; i < MOE_COUNT(REFUSALS); i++) {
        moe_error error = {0};
        moe_grammar_destroy(compile(REFUSALS[i][0], MOE_STRICT, &error));
        assert_error_says(&error, REFUSALS[i][1]);
    }
}

static void a_lenient_grammar_refuses_nothing(void **state) {
    (void)state;
    check_examples(LENIENT_CASES, MOE_COUNT(LENIENT_CASES), MOE_LENIENT);
    for (size_t i = 0; i < MOE_COUNT(REFUSALS); i++) {
        moe_error error = {0};
        moe_grammar_destroy(compile(REFUSALS[i][0], MOE_LENIENT, &error));
        assert_no_error(&error);
    }
}

static void a_repeat_is_ruled_out_before_it_is_begun(void **state) {
    (void)state;
    moe_error error = {0};
    moe_grammar *g =
        compile("{'items': {'enum': ['red', 'rose', 'blue', 12]}, 'uniqueItems': true}", MOE_STRICT,
                &error);
    assert_true(follow(g, "[\"red\", \"blue\", \""));
    assert_true(allowed('r') && !allowed('b'));
    assert_true(follow(g, "[12, \"red\", \"r"));
    assert_true(allowed('o') && !allowed('e'));
    assert_true(follow(g, "[12, "));
    assert_true(allowed('"') && !allowed('1') && !allowed(TWELVE));
    assert_true(follow(g, "[12, \"red\", \"blue\", \"rose\""));
    assert_true(allowed(']') && !allowed(','));
    moe_grammar_destroy(g);
}

static void a_regular_expression_holds_plain_text(void **state) {
    (void)state;
    static const char pattern[] = "(?!0)\\d+ \"[a-z\\n]{2}\"|no";
    moe_error error = {0};
    moe_grammar *g = moe_grammar_create(&error);
    assert_true(moe_grammar_finish(g, moe_grammar_regex(g, pattern, strlen(pattern))));
    expect(g, (const char *[]){"10 'a\n'", "no"}, 2, true);
    expect(g, (const char *[]){"01 'ab'", "1 'a\\n'", "not", " no"}, 4, false);
    moe_grammar_destroy(g);
}

static void control_tokens_stay_out_of_json(void **state) {
    (void)state;
    moe_error error = {0};
    moe_grammar *g = moe_grammar_create(&error);
    moe_rule thought = moe_grammar_through(g, "</think>", strlen("</think>"));
    assert_true(moe_grammar_finish(
        g, moe_grammar_sequence(g, thought, moe_grammar_object(g, NULL, NULL, MOE_STRICT))));
    assert_true(follow(g, "so </thin<"));
    assert_true(allowed(CONTROL) && allowed(PARTIAL) && !allowed(STOP) && !allowed(0xA9));
    assert_true(follow(g, "<</think>{\"a\":\""));
    assert_true(allowed(CLOSING) && allowed(TWELVE) && !allowed(CONTROL) && !allowed(STOP));
    assert_true(follow(g, "</think>{}"));
    assert_true(allowed(STOP) && !allowed(' '));
    moe_grammar_destroy(g);
}

// Each character makes new states, so the automaton is trimmed several times.
static void a_long_count_is_exact(void **state) {
    (void)state;
    static char text[3100] = "[\"";
    moe_error error = {0};
    moe_grammar *grammar = compile("{'items': {'maxLength': 3000}}", MOE_STRICT, &error);
    memset(text + 2, 'a', 2999);
    assert_true(follow(grammar, text));
    assert_true(allowed('a') && allowed('"') && !allowed(TWELVE));
    memcpy(text + 3001, "a\"]", 4);
    assert_true(follow(grammar, text) && allowed(STOP));
    moe_grammar_destroy(grammar);
}

int main(void) {
    uint8_t bytes[256];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)i;
    token_trie =
        moe_token_trie_create((moe_token_source){spell, bytes, VOCABULARY}, &(moe_error){0});
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schemas_sort_documents),
        cmocka_unit_test(what_cannot_be_enforced_is_named),
        cmocka_unit_test(a_lenient_grammar_refuses_nothing),
        cmocka_unit_test(a_repeat_is_ruled_out_before_it_is_begun),
        cmocka_unit_test(a_regular_expression_holds_plain_text),
        cmocka_unit_test(control_tokens_stay_out_of_json),
        cmocka_unit_test(a_long_count_is_exact),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    moe_token_trie_destroy(token_trie);
    return failed;
}
