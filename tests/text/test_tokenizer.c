// The expected ids are those of `tokenizers` for small/tokenizer.json.
#include "support/testing.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "text/tokenizer.h"

enum { BOS = 15, EOS = 16, PLAIN_ADDED = 17 };

static const char sentence[] = "ab ab aaa e\xCC\x81";
static const int32_t sentence_ids[] = {11, 12, 7, 14, 0, 7, 13};

static moe_buffer small_json(void) {
    moe_buffer json = {0};
    moe_error error = {0};
    moe_file_read(source_path("tests/text/small/tokenizer.json"), MOE_MIB, &json, &error);
    assert_no_error(&error);
    return json;
}

// The small tokenizer with the first `before` in its file changed to `after`.
static moe_tokenizer *open_changed(const char *before, const char *after, const char *config,
                                   moe_error *error) {
    moe_buffer json = small_json(), changed = {0};
    const char *at = strstr(json.data, before);
    assert_non_null(at);
    moe_buffer_printf(&changed, "%.*s%s%s", (int)(at - json.data), json.data, after,
                      at + strlen(before));
    scratch_text("model/tokenizer.json", changed.data);
    scratch_text("model/tokenizer_config.json", config);
    moe_buffer_free(&json);
    moe_buffer_free(&changed);
    return moe_tokenizer_open(scratch_path("model"), error);
}

static int open_small(void **state) {
    moe_error error = {0};
    *state = moe_tokenizer_open(source_path("tests/text/small"), &error);
    return *state == NULL;
}

static int close_small(void **state) {
    moe_tokenizer_close(*state);
    return 0;
}

static void check_ids(const moe_tokenizer *tokenizer, const char *text, size_t length,
                      const moe_encode_options *options, const int32_t *ids, size_t count) {
    moe_token_list tokens = {0};
    moe_error error = {0};
    assert_true(moe_tokenizer_encode(tokenizer, text, length, options, &tokens, &error));
    assert_int_equal(tokens.count, count);
    assert_memory_equal(tokens.ids, ids, count * sizeof *ids);
    free(tokens.ids);
}

#define assert_ids(tokenizer, text, options, ...)                                   \
    check_ids(tokenizer, text, sizeof(text) - 1, options, (int32_t[]){__VA_ARGS__}, \
              MOE_COUNT(((int32_t[]){__VA_ARGS__})))

static const moe_encode_options *const framed = &(moe_encode_options){.add_special = true};

static void text_becomes_ids(void **state) {
    check_ids(*state, sentence, strlen(sentence), NULL, sentence_ids, MOE_COUNT(sentence_ids));
    assert_ids(*state, "<s>a</s><c>", NULL, BOS, 0, EOS, PLAIN_ADDED);
    assert_ids(*state, "a\0b", NULL, 0, 10, 1);
    assert_ids(*state, "axb", NULL, 11); // x is not in the vocabulary
    assert_ids(*state, "ab", framed, BOS, 11);
}

#define PLAIN(...)                                                  \
    (&(moe_encode_options){.plain = (moe_text_span[]){__VA_ARGS__}, \
                           .plain_count = MOE_COUNT(((moe_text_span[]){__VA_ARGS__}))})

static void control_tokens_in_plain_spans_stay_text(void **state) {
    assert_ids(*state, "<s>a</s><c>", PLAIN({0, 11}), 4, 3, 5, 0, 4, 6, 3, 5, PLAIN_ADDED);
    assert_ids(*state, "<s>a</s>", PLAIN({3, 4}), BOS, 0, EOS);
    assert_ids(*state, "<s><s></s></s>", PLAIN({5, 6}, {10, 11}), BOS, 4, 3, 5, EOS, 4, 6, 3, 5);
    assert_ids(*state, "<s></s>", PLAIN({1, 1}, {4, 4}), BOS, EOS);
    // Normalization shortens the text before a token that is looked for after it.
    assert_ids(*state, "e\xCC\x81\x65\xCC\x81</s>", PLAIN({0, 6}), 13, 13, EOS);
    assert_ids(*state, "e\xCC\x81\x65\xCC\x81</s>", PLAIN({1, 3}, {9, 10}), 13, 13, 4, 6, 3, 5);

    moe_error error = {0};
    moe_tokenizer *tokenizer = open_changed("<c>", "<|c|>", "{}", &error);
    assert_ids(tokenizer, "<|c|><|c|>", PLAIN({5, 10}), PLAIN_ADDED, 4, 2, 5);
    moe_tokenizer_close(tokenizer);
}

static void bad_text_leaves_the_list_alone(void **state) {
    moe_token_list tokens = {0};
    const char *texts[] = {"ab\xFF", "ab\xC3", "ab\xC0\x80", "ab\xED\xA0\x80",
                           "ab\xF4\x90\x80\x80"};
    for (size_t i = 0; i < MOE_COUNT(texts); i++) {
        moe_error error = {0};
        assert_false(
            moe_tokenizer_encode(*state, texts[i], strlen(texts[i]), framed, &tokens, &error));
        assert_error_says(&error, "UTF-8 at byte 2");
    }
    const moe_encode_options *spans[] = {PLAIN({0, 4}), PLAIN({0, 2}), PLAIN({1, 3}, {0, 1})};
    for (size_t i = 0; i < MOE_COUNT(spans); i++) {
        moe_error error = {0};
        assert_false(moe_tokenizer_encode(*state, "aé", 3, spans[i], &tokens, &error));
        assert_error_says(&error, "plain span");
    }
    assert_int_equal(tokens.count, 0);
}

static void tokens_are_found_both_ways(void **state) {
    const struct {
        int32_t id;
        const char *bytes;
    } tokens[] = {{12, " ab"}, {8, "\xC3"}, {13, "é"}, {EOS, "</s>"}, {PLAIN_ADDED, "<c>"}};
    size_t length;
    for (size_t i = 0; i < MOE_COUNT(tokens); i++) {
        const char *bytes = moe_tokenizer_bytes(*state, tokens[i].id, &length);
        assert_int_equal(length, strlen(tokens[i].bytes));
        assert_memory_equal(bytes, tokens[i].bytes, length);
        assert_int_equal(moe_tokenizer_find(*state, bytes, length), tokens[i].id);
        assert_int_equal(moe_tokenizer_is_special(*state, tokens[i].id), tokens[i].id == EOS);
    }
    assert_int_equal(moe_tokenizer_count(*state), 18);
    assert_int_equal(moe_tokenizer_find(*state, "abc", 3), MOE_NO_TOKEN);
    moe_tokenizer_bytes(*state, 18, &length);
    assert_int_equal(length, 0);
    assert_false(moe_tokenizer_is_special(*state, MOE_NO_TOKEN));
}

static void the_config_names_bos_and_eos(void **state) {
    assert_int_equal(moe_tokenizer_eos(*state), MOE_NO_TOKEN);
    const char *config = "{\"bos_token\": {\"content\": \"<s>\"}, \"eos_token\": \"</s>\","
                         " \"add_bos_token\": true, \"add_eos_token\": null}";
    const char *processors[] = {"TemplateProcessing", "ByteLevel"}; // one BOS with either
    moe_error error = {0};
    for (size_t i = 0; i < MOE_COUNT(processors); i++) {
        moe_tokenizer *tokenizer = open_changed(processors[0], processors[i], config, &error);
        assert_no_error(&error);
        assert_int_equal(moe_tokenizer_eos(tokenizer), EOS);
        assert_ids(tokenizer, "ab", framed, BOS, 11);
        assert_ids(tokenizer, "ab", NULL, 11);
        moe_tokenizer_close(tokenizer);
    }
}

#define BYTE_LEVEL "\"pre_tokenizer\":{\"type\":\"ByteLevel\""
#define SPLIT(regex)                                                                               \
    "\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":[{\"type\":\"Split\",\"pattern\":" \
    "{\"Regex\":\"" regex "\"}},{\"type\":\"ByteLevel\"}]"

static void other_tokenizers_are_refused_by_name(void **state) {
    (void)state;
    const char *changes[][3] = {
        {"\"BPE\"", "\"Unigram\"", "model 'Unigram'"},
        {"\"dropout\":null", "\"dropout\":0.1", "'dropout'"},
        {"prefix\":null", "prefix\":\"##\"", "'continuing_subword_prefix'"},
        {"NFC", "Lowercase", "normalizer 'Lowercase'"},
        {"ByteLevel", "Whitespace", "pre-tokenizer 'Whitespace'"},
        {"ByteLevel", "Metaspace", "Metaspace replacement"},
        {"ByteLevel", "Digits", "no ByteLevel step"},
        {BYTE_LEVEL, SPLIT("a|[a&&b]"), "'&&b]'"},
        {BYTE_LEVEL, SPLIT("(a"), "pattern is not valid"},
        {"\"b\":1", "\"b\":0", "two tokens have the id 0"},
        {"\"b\":1", "\"b\":2000000000", "2000000000"},
        {"\"b\":1", "\"b\":-1", "vocabulary is damaged"},
        {"[\"a\",\"a\"]", "[\"a\",\"c\"]", "merge 4 needs a token"},
        {"[\"a\",\"a\"]", "\"aa\"", "merge 4 is not two tokens"},
        {"\"merges\"", "\"other\"", "\"merges\""},
        {"[15]", "[18]", "post-processor"},
        {"]]}}", "]", "not valid JSON"},
    };
    for (size_t i = 0; i < MOE_COUNT(changes); i++) {
        moe_error error = {0};
        assert_null(open_changed(changes[i][0], changes[i][1], "{}", &error));
        assert_error_says(&error, "model/tokenizer.json: ");
        assert_error_says(&error, changes[i][2]);
    }
    moe_error error = {0};
    assert_null(moe_tokenizer_open(source_path("tests/text"), &error));
    assert_error_says(&error, "has no tokenizer.json");
}

static void a_pattern_cannot_backtrack_forever(void **state) {
    (void)state;
    moe_error error = {0};
    moe_tokenizer *tokenizer = open_changed(BYTE_LEVEL, SPLIT("(a|aa)+$"), "{}", &error);
    char text[100];
    memset(text, 'a', sizeof text);
    text[sizeof text - 1] = 'b';
    moe_token_list tokens = {0};
    assert_false(moe_tokenizer_encode(tokenizer, text, sizeof text, framed, &tokens, &error));
    assert_error_says(&error, "cannot split");
    assert_int_equal(tokens.count, 0);
    free(tokens.ids);
    moe_tokenizer_close(tokenizer);
}

static void a_damaged_file_opens_or_says_why(void **state) {
    (void)state;
    static const char marks[] = "{}[]\",:\\0 9-a\xC4\xFF";
    uint64_t seed = 1;
    for (int round = 0; round < 500; round++) {
        moe_buffer json = small_json();
        size_t at = random_bits(&seed) % json.length;
        json.data[at] = marks[random_bits(&seed) % sizeof marks];
        scratch_file("damaged/tokenizer.json", json.data, round % 8 ? json.length : at);
        moe_error error = {0};
        moe_token_list tokens = {0};
        moe_tokenizer *tokenizer = moe_tokenizer_open(scratch_path("damaged"), &error);
        assert_int_equal(tokenizer == NULL, moe_failed(&error));
        if (tokenizer)
            assert_true(moe_tokenizer_encode(tokenizer, sentence, strlen(sentence), framed, &tokens,
                                             &error));
        free(tokens.ids);
        moe_tokenizer_close(tokenizer);
        moe_buffer_free(&json);
    }
}

// Gives the tokenizer back if every result was right.
static void *encode_often(void *tokenizer) {
    moe_token_list tokens = {0};
    moe_error error = {0};
    bool right = true;
    for (int round = 0; right && round < 1000; round++) {
        tokens.count = 0;
        right =
            moe_tokenizer_encode(tokenizer, sentence, strlen(sentence), NULL, &tokens, &error) &&
            tokens.count == MOE_COUNT(sentence_ids) &&
            memcmp(tokens.ids, sentence_ids, sizeof sentence_ids) == 0;
    }
    free(tokens.ids);
    return right ? tokenizer : NULL;
}

static void threads_share_a_tokenizer(void **state) {
    pthread_t threads[4];
    for (size_t i = 0; i < MOE_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, encode_often, *state), 0);
    for (size_t i = 0; i < MOE_COUNT(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_ptr_equal(result, *state);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_becomes_ids),
        cmocka_unit_test(control_tokens_in_plain_spans_stay_text),
        cmocka_unit_test(bad_text_leaves_the_list_alone),
        cmocka_unit_test(tokens_are_found_both_ways),
        cmocka_unit_test(the_config_names_bos_and_eos),
        cmocka_unit_test(other_tokenizers_are_refused_by_name),
        cmocka_unit_test(a_pattern_cannot_backtrack_forever),
        cmocka_unit_test(a_damaged_file_opens_or_says_why),
        cmocka_unit_test(threads_share_a_tokenizer),
    };
    return cmocka_run_group_tests(tests, open_small, close_small);
}
