// Schemas whose automaton outgrows its block again and again, within one mask.
#include "support/testing.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "grammar/matcher.h"

#define STEM "a-long-shared-start-"

// Each token is a piece of this.
static const char PIECES[] = "\"" STEM "1234\"" STEM "40\"9";
enum { LENGTH = sizeof PIECES - 1, LONGEST = 24, VOCABULARY = LENGTH * LONGEST };

static const char *spell(const void *source, int32_t id, size_t *length, bool *special) {
    (void)source;
    *special = false;
    *length = moe_min((size_t)id % LONGEST + 1, LENGTH - (size_t)id / LONGEST);
    return PIECES + id / LONGEST;
}

// Whether the text begins one of "STEM0" to "STEM4095", with its quotes.
static bool begins_choice(const char *text) {
    static char choices[MOE_MAX_CHOICES][40];
    for (int i = 0; i < MOE_MAX_CHOICES; i++) {
        if (!choices[i][0])
            snprintf(choices[i], sizeof choices[i], "\"" STEM "%d\"", i);
        if (strncmp(choices[i], text, strlen(text)) == 0)
            return true;
    }
    return false;
}

static moe_grammar *compile(const char *start, const char *before, int count, const char *after) {
    moe_error error = {0};
    moe_buffer schema = {0};
    for (int i = 0; i < count; i++)
        moe_buffer_printf(&schema, "%s%s%d%s", i ? "," : start, before, i, after);
    moe_buffer_text(&schema, "]}");
    json_object *root = moe_json_parse(schema.data, schema.length, "the schema", &error);
    moe_grammar *grammar = moe_grammar_create(&error);
    assert_true(moe_grammar_finish(grammar, moe_grammar_json(grammar, root, root, MOE_STRICT)));
    json_object_put(root);
    moe_buffer_free(&schema);
    return grammar;
}

static moe_token_trie *token_trie;

static void masks_are_exact_when_states_are_forgotten(void **state) {
    (void)state;
    moe_error error = {0};
    moe_grammar *grammar = compile("{\"enum\": [", "\"" STEM, MOE_MAX_CHOICES, "\"");
    moe_matcher *matcher = moe_matcher_create(grammar, token_trie, NULL, 0, &error);
    bool complete = false, special;
    for (size_t done = 0, step = 2, length; !complete; done += step, step += 11) {
        float logits[VOCABULARY] = {0};
        assert_true(moe_matcher_mask(matcher, logits, VOCABULARY, &error));
        for (int32_t id = 0; id < VOCABULARY; id++) {
            char text[2 * LENGTH];
            const char *bytes = spell(NULL, id, &length, &special);
            snprintf(text, sizeof text, "%.*s%.*s", (int)done, PIECES, (int)length, bytes);
            assert_int_equal(!isinf(logits[id]), begins_choice(text));
        }
        step = moe_min(step, strlen("\"" STEM "1234\"") - done);
        assert_true(
            moe_matcher_advance(matcher, (int32_t)(done * LONGEST + step - 1), &complete, &error));
    }
    moe_matcher_destroy(matcher);
    moe_grammar_destroy(grammar);
}

static void a_mask_that_takes_too_long_is_given_up(void **state) {
    (void)state;
    moe_error error = {0};
    moe_grammar *grammar =
        compile("{\"anyOf\": [", "{\"type\": \"string\", \"maxLength\": 10", 1000, "}");
    moe_matcher *matcher = moe_matcher_create(grammar, token_trie, NULL, 0, &error);
    float logits[VOCABULARY] = {0};
    assert_true(moe_matcher_advance(matcher, 0, &(bool){0}, &error));
    assert_false(moe_matcher_mask(matcher, logits, VOCABULARY, &error));
    assert_error_says(&error, "simplify");
    moe_matcher_destroy(matcher);
    moe_grammar_destroy(grammar);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(masks_are_exact_when_states_are_forgotten),
        cmocka_unit_test(a_mask_that_takes_too_long_is_given_up),
    };
    token_trie =
        moe_token_trie_create((moe_token_source){spell, NULL, VOCABULARY}, &(moe_error){0});
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    moe_token_trie_destroy(token_trie);
    return failures;
}
