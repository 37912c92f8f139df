// A schema or, after a slash, a regular expression. A random walk through its grammar must meet no
// dead end, and end in JSON or in a match.
#define PCRE2_CODE_UNIT_WIDTH 8
#include <math.h>
#include <pcre2.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "fuzz/fuzz.h"
#include "grammar/matcher.h"

// Each byte is a token, and these follow.
static const char *const WORDS[] = {"<eos>", "\"}", "\":", "[[", "\xC3\xA9\xC3", "null,\""};
enum { STOP = 256, VOCABULARY = STOP + MOE_COUNT(WORDS), LONGEST_WALK = 100 };

static const char *spell(const void *bytes, int32_t id, size_t *length, bool *special) {
    *special = id == STOP;
    *length = id < STOP ? 1 : strlen(WORDS[id - STOP]);
    return id < STOP ? (const char *)bytes + id : WORDS[id - STOP];
}

static const moe_token_trie *token_trie(void) {
    static char bytes[STOP];
    static moe_token_trie *made;
    for (int i = 0; !made && i < STOP; i++)
        bytes[i] = (char)i;
    if (!made)
        made = moe_token_trie_create((moe_token_source){spell, bytes, VOCABULARY}, &(moe_error){0});
    return made;
}

// Closing marks are preferred, or few walks would end.
static int32_t pick(const float *logits, uint64_t *random) {
    int32_t closing = (uint8_t) "\"]}"[random_bits(random) % 3];
    int32_t token = (int32_t)(random_bits(random) % VOCABULARY);
    while (isinf(logits[token]))
        token = (token + 1) % VOCABULARY;
    return !isinf(logits[STOP]) && token % 2 ? STOP : isinf(logits[closing]) ? token : closing;
}

// PCRE2 is the judge, where it has the same syntax and the text needs no Unicode tables.
static void check_match(moe_slice pattern, moe_slice text) {
    static const char *const OWN_SYNTAX[] = {"[:", "[]", "[^]", "\\v", "\\z", "(*"};
    for (size_t i = 0; i < MOE_COUNT(OWN_SYNTAX); i++)
        if (moe_slice_find(pattern, moe_slice_text(OWN_SYNTAX[i])))
            return;
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] & 0x80)
            return;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern.data, pattern.length,
                                     PCRE2_UTF | PCRE2_ANCHORED | PCRE2_ENDANCHORED, &(int){0},
                                     &(PCRE2_SIZE){0}, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    REQUIRE(!code || pcre2_match(code, (PCRE2_SPTR)text.data, text.length, 0, 0, match, NULL) !=
                         PCRE2_ERROR_NOMATCH);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
}

// `pattern` has no data for a schema.
static void walk(const moe_grammar *grammar, moe_slice pattern, uint64_t random) {
    static const int32_t stop = STOP;
    moe_error error = {0};
    moe_buffer text = {0};
    moe_matcher *matcher = moe_matcher_create(grammar, token_trie(), &stop, 1, &error);
    bool complete = false, special;
    for (size_t step = 0, length; matcher && !complete && step < LONGEST_WALK; step++) {
        float logits[VOCABULARY] = {0};
        if (!moe_matcher_mask(matcher, logits, VOCABULARY, &error))
            break;
        int32_t token = pick(logits, &random);
        if ((complete = token == STOP) || !moe_matcher_advance(matcher, token, &complete, &error))
            break;
        const char *bytes = spell(token_trie()->tokens.source, token, &length, &special);
        moe_buffer_append(&text, bytes, length);
    }
    REQUIRE(!moe_failed(&error) || strstr(error.message, "too much memory") ||
            strstr(error.message, "more distinct values"));
    if (complete && pattern.data)
        check_match(pattern, moe_slice_of(&text));
    moe_buffer_text(&text, " ");
    if (complete && !pattern.data)
        check_json(moe_slice_of(&text));
    moe_buffer_free(&text);
    moe_matcher_destroy(matcher);
}

static bool run_regex(moe_slice pattern) {
    moe_error error = {0};
    moe_grammar *grammar = moe_grammar_create(&error);
    bool built =
        moe_grammar_finish(grammar, moe_grammar_regex(grammar, pattern.data, pattern.length));
    if (check_outcome(built, &error))
        walk(grammar, pattern, XXH3_64bits(pattern.data, pattern.length));
    moe_grammar_destroy(grammar);
    return built;
}

static bool run(moe_slice input) {
    if (*input.data == '/')
        return run_regex((moe_slice){input.data + 1, input.length - 1});
    moe_error error = {0};
    json_object *schema = moe_json_parse(input.data, input.length, "the schema", &error);
    if (!check_outcome(schema, &error))
        return false;
    moe_grammar *grammar = moe_grammar_create(&error);
    bool built = moe_grammar_finish(grammar, moe_grammar_json(grammar, schema, schema, MOE_STRICT));
    moe_error none = {0};
    moe_grammar *lenient = moe_grammar_create(&none);
    REQUIRE(moe_grammar_finish(lenient, moe_grammar_json(lenient, schema, schema, MOE_LENIENT)));
    moe_grammar_destroy(lenient);
    json_object_put(schema);
    if (check_outcome(built, &error))
        walk(grammar, (moe_slice){0}, XXH3_64bits(input.data, input.length));
    moe_grammar_destroy(grammar);
    return built;
}

static void seed(slice_list *seeds) {
    add_written_seeds("schema", seeds);
}

const fuzz_target SCHEMA_TARGET = {"schema", {"src/grammar/*.c"}, seed, run, 500};
