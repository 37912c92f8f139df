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

static moe_grammar *compile(const char *schema, moe_fault *fault) {
    json_object *root = json_tokener_parse(requote("%s", schema));
    assert_non_null(root);
    moe_grammar *grammar = moe_grammar_create(fault);
    moe_grammar_finish(grammar, moe_grammar_json(grammar, root, root));
    json_object_put(root);
    return grammar;
}

static bool allowed(int32_t token) {
    return !isinf(logits[token]);
}

// Leaves the mask that follows the text in `logits`. Masking fails at a dead end.
static bool follow(const moe_grammar *grammar, const char *text) {
    moe_fault fault = {0};
    static const int32_t stop = STOP;
    moe_matcher *matcher = moe_matcher_create(grammar, token_trie, &stop, 1, &fault);
    for (bool complete;; text++) {
        memset(logits, 0, sizeof logits);
        assert_true(moe_matcher_mask(matcher, logits, VOCABULARY, &fault));
        if (!*text || !allowed((uint8_t)*text))
            break;
        assert_true(moe_matcher_advance(matcher, (uint8_t)*text, &complete, &fault));
    }
    moe_matcher_destroy(matcher);
    return !*text;
}

// clang-format off
static const struct {
    const char *schema, *good[6], *bad[9];
} CASES[] = {
    {"{}", {"[1, {'a': null}, -0.5e+3]", "'\\ud83d\\ude00 é'", "{\n  'a': []\n}"},
     {"01", "1.", "[1,]", "'\\ud83d'", "'\\ude00'", "'\xED\xA0\x80'", "'\xC0\x80'", "'\n'", "[  1]"}},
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
     {"{}", "{'ab': 1}", "{'ab': null, 'a': 1}", "{'ab': null, '\\u0061': 1}", "{'ab': null, 'c': ''}"}},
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
};

static const char *const REFUSALS[][2] = {
    {"{'multipleOf': 2}", "'multipleOf'"},
    {"{'items': {'not': {}}}", "'not'"},
    {"{'uniqueItems': true}", "'uniqueItems'"},
    {"{'oneOf': [{'type': 'number'}, {'type': 'integer'}]}", "'oneOf'"},
    {"{'pattern': '(?=a)'}", "look-around"},
    {"{'pattern': '[a'}", "unclosed"},
    {"{'pattern': 'a{1048577}'}", "a count above"},
    {"{'pattern': '^aaa$', 'maxLength': 2}", "'maxLength'"},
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

static void schemas_sort_documents(void **state) {
    (void)state;
    for (size_t i = 0; i < MOE_COUNT(CASES); i++) {
        moe_fault fault = {0};
        moe_grammar *grammar = compile(CASES[i].schema, &fault);
        assert_no_fault(&fault);
        expect(grammar, CASES[i].good, MOE_COUNT(CASES[i].good), true);
        expect(grammar, CASES[i].bad, MOE_COUNT(CASES[i].bad), false);
        moe_grammar_destroy(grammar);
    }
}

static void what_cannot_be_enforced_is_named(void **state) {
    (void)state;
    for (size_t i = 0; i < MOE_COUNT(REFUSALS); i++) {
        moe_fault fault = {0};
        moe_grammar_destroy(compile(REFUSALS[i][0], &fault));
        assert_fault_says(&fault, REFUSALS[i][1]);
    }
}

static void control_tokens_stay_out_of_json(void **state) {
    (void)state;
    moe_fault fault = {0};
    moe_grammar *g = moe_grammar_create(&fault);
    moe_rule thought = moe_grammar_through(g, "</think>", strlen("</think>"));
    assert_true(
        moe_grammar_finish(g, moe_grammar_sequence(g, thought, moe_grammar_object(g, NULL, NULL))));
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
    moe_fault fault = {0};
    moe_grammar *grammar = compile("{'items': {'maxLength': 3000}}", &fault);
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
        moe_token_trie_create((moe_token_source){spell, bytes, VOCABULARY}, &(moe_fault){0});
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schemas_sort_documents),
        cmocka_unit_test(what_cannot_be_enforced_is_named),
        cmocka_unit_test(control_tokens_stay_out_of_json),
        cmocka_unit_test(a_long_count_is_exact),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    moe_token_trie_destroy(token_trie);
    return failed;
}
