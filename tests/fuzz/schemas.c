// A schema, and a random walk through its grammar, which must meet no dead end and end in JSON.
#include <math.h>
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

static void walk(const moe_grammar *grammar, uint64_t random) {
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
    moe_buffer_text(&text, " ");
    if (complete)
        check_json(moe_slice_of(&text));
    moe_buffer_free(&text);
    moe_matcher_destroy(matcher);
}

static bool run(moe_slice input) {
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
        walk(grammar, XXH3_64bits(input.data, input.length));
    moe_grammar_destroy(grammar);
    return built;
}

static void seed(text_list *seeds) {
    add_written_seeds("schema", seeds);
}

const fuzz_target SCHEMA_TARGET = {"schema", {"src/grammar/*.c"}, seed, run, 500};
