#include "grammar/matcher.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "grammar/checks.h"

// For one token. It bounds the time that a schema can take from the other replies.
enum { MAX_TRIMS = 256 };

struct moe_matcher {
    moe_automaton automaton;
    moe_index state;
    moe_checker checker;
    const moe_token_trie *trie;
    const int32_t *stops;
    size_t stop_count;
    size_t trims;
    uint64_t *mask; // the one last made
};

_Static_assert(sizeof(moe_matcher) + (128 << 10) <= MOE_MATCHER_BYTES,
               "a mask for a million tokens fits too");

static bool fail_full(moe_error *error) {
    return moe_fail(error, MOE_ERROR_MEMORY,
                    "following the schema takes too much memory; simplify "
                    "its patterns and alternatives");
}

moe_matcher *moe_matcher_create(const moe_grammar *grammar, const moe_token_trie *trie,
                                const int32_t *stops, size_t stop_count, moe_error *error) {
    moe_matcher *matcher = calloc(1, sizeof *matcher);
    if (!matcher) {
        moe_fail_memory(error);
        return NULL;
    }
    matcher->trie = trie;
    matcher->stops = stops;
    matcher->stop_count = stop_count;
    matcher->state = moe_automaton_start(&matcher->automaton, grammar);
    if (matcher->state != MOE_STATE_UNKNOWN || fail_full(error))
        return matcher;
    moe_matcher_destroy(matcher);
    return NULL;
}

void moe_matcher_destroy(moe_matcher *matcher) {
    if (!matcher)
        return;
    moe_checker_free(&matcher->checker);
    free(matcher->mask);
    free(matcher);
}

// Forgets all states but the matcher's own and `other`, unless that has been done too often.
static bool trim(moe_matcher *matcher, moe_index *other) {
    if (++matcher->trims > MAX_TRIMS)
        return false;
    moe_index kept[] = {matcher->state, *other};
    moe_automaton_trim(&matcher->automaton, kept);
    matcher->state = kept[0];
    *other = kept[1];
    return true;
}

// For a move that found the automaton full. Only the matcher's own state and the result stay valid.
static moe_index move_afresh(moe_matcher *matcher, moe_index state, uint8_t byte, bool special) {
    return trim(matcher, &state) ? moe_automaton_move(&matcher->automaton, state, byte, special)
                                 : MOE_STATE_UNKNOWN;
}

// Takes a token's bytes from `from` on, as far as the grammar allows, and returns how far that is.
// `after` holds the state after each count of bytes, or MOE_STATE_UNKNOWN where it was forgotten.
static size_t walk_token(moe_matcher *matcher, moe_token_trie_entry token, size_t from,
                         const uint8_t *bytes, moe_index *after) {
    moe_index state = after[from];
    for (; from < token.length; after[++from] = state, bytes++) {
        state = moe_automaton_move(&matcher->automaton, state, *bytes, token.special);
        if (state == MOE_STATE_UNKNOWN) {
            state = move_afresh(matcher, after[from], *bytes, token.special);
            memset(after, MOE_STATE_UNKNOWN, (from + 1) * sizeof *after);
            after[0] = matcher->state;
        }
        if (state <= MOE_STATE_DEAD)
            break;
    }
    return from;
}

static void walk_tokens(moe_matcher *matcher, uint64_t *allowed) {
    const moe_token_trie *trie = matcher->trie;
    const char *ending = trie->endings;
    moe_index after[MOE_LONGEST_TOKEN + 1] = {matcher->state};
    size_t good = 0; // bytes of the last token walked that the grammar took
    for (size_t i = 0; i < trie->count; i++) {
        moe_token_trie_entry token = trie->entries[i];
        if (token.shared <= good) {
            size_t from = after[token.shared] == MOE_STATE_UNKNOWN ? 0 : token.shared;
            const char *bytes =
                from == token.shared
                    ? ending
                    : trie->tokens.spell(trie->tokens.source, token.id, &(size_t){0}, &(bool){0});
            good = walk_token(matcher, token, from, (const uint8_t *)bytes, after);
            if (matcher->automaton.full)
                return;
            allowed[token.id / 64] |= (uint64_t)(good == token.length) << token.id % 64;
        }
        ending += token.length - token.shared;
    }
}

static void allow_stops(const moe_matcher *matcher, uint64_t *allowed, size_t vocabulary,
                        bool may_end) {
    for (size_t i = 0; i < matcher->stop_count; i++) {
        size_t stop = (size_t)matcher->stops[i];
        if (stop >= vocabulary)
            continue;
        allowed[stop / 64] &= ~((uint64_t)1 << stop % 64);
        allowed[stop / 64] |= (uint64_t)may_end << stop % 64;
    }
}

static bool passes_checks(moe_matcher *matcher, const char *bytes, size_t length, bool special) {
    moe_automaton *a = &matcher->automaton;
    bool passes;
    do
        passes = moe_checker_allows(&matcher->checker, a, matcher->state, (const uint8_t *)bytes,
                                    length, special);
    while (a->full && trim(matcher, &(moe_index){matcher->state}));
    return passes;
}

// The checks depend on the text so far, so what they rule out is no part of a state's own mask.
static void apply_checks(moe_matcher *matcher, uint64_t *allowed) {
    const moe_token_trie *trie = matcher->trie;
    bool watched[256];
    bool watches = moe_checker_watches(&matcher->checker, &matcher->automaton, watched);
    for (size_t word = 0; word < moe_ceil_div(trie->tokens.count, 64); word++) {
        uint64_t always = trie->with_comma_or_digit[word];
        for (uint64_t left = allowed[word] & (watches ? UINT64_MAX : always);
             left && !matcher->automaton.full; left &= left - 1) {
            size_t bit = (size_t)__builtin_ctzll(left), length = 0;
            bool special = false;
            const char *bytes =
                64 * word + bit < trie->tokens.count
                    ? trie->tokens.spell(trie->tokens.source, (int32_t)(64 * word + bit), &length,
                                         &special)
                    : NULL;
            if (length && (always >> bit & 1 || watched[(uint8_t)*bytes]) &&
                !passes_checks(matcher, bytes, length, special))
                allowed[word] &= ~((uint64_t)1 << bit);
        }
    }
}

static const uint64_t *allowed_tokens(moe_matcher *matcher, size_t vocabulary) {
    moe_automaton *a = &matcher->automaton;
    moe_state state = a->states[matcher->state];
    if (state.mask && !a->grammar->has_checks)
        return a->pool + state.mask;
    size_t words = moe_ceil_div(moe_max(vocabulary, matcher->trie->tokens.count), 64);
    free(matcher->mask);
    uint64_t *allowed = matcher->mask = calloc(words, sizeof *allowed);
    if (!allowed)
        return NULL;
    matcher->trims = 0;
    if (state.mask) {
        memcpy(allowed, a->pool + state.mask, words * sizeof *allowed);
    } else {
        walk_tokens(matcher, allowed);
        allow_stops(matcher, allowed, vocabulary, state.complete);
        moe_automaton_keep_mask(a, matcher->state, allowed, words);
    }
    if (a->grammar->has_checks) {
        apply_checks(matcher, allowed);
        allow_stops(matcher, allowed, vocabulary,
                    state.complete && moe_checker_may_end(&matcher->checker, a->grammar));
    }
    return matcher->checker.failed ? NULL : allowed;
}

bool moe_matcher_mask(void *self, float *logits, size_t vocabulary, moe_error *error) {
    moe_matcher *matcher = self;
    const uint64_t *allowed = allowed_tokens(matcher, vocabulary);
    if (!allowed)
        return moe_fail_memory(error);
    uint64_t any = 0;
    for (size_t first = 0; first < vocabulary; first += 64) {
        uint64_t present = UINT64_MAX >> (64 - moe_min(vocabulary - first, 64));
        uint64_t word = allowed[first / 64] & present;
        any |= word;
        for (word ^= present; word; word &= word - 1)
            logits[first + (size_t)__builtin_ctzll(word)] = -INFINITY;
    }
    return (!matcher->automaton.full || fail_full(error)) &&
           (any || moe_fail(error, MOE_ERROR_UNSUPPORTED,
                            matcher->checker.cursor.length
                                ? "the schema asks for more distinct values, or exact multiples, "
                                  "than there are; loosen it"
                                : "the model has no token for a character that the schema needs"));
}

static bool take(moe_matcher *matcher, const char *text, size_t length, bool special,
                 moe_error *error) {
    matcher->trims = 0;
    for (const uint8_t *byte = (const uint8_t *)text; length-- && matcher->state != MOE_STATE_DEAD;
         byte++) {
        moe_index next = moe_automaton_move(&matcher->automaton, matcher->state, *byte, special);
        if (next == MOE_STATE_UNKNOWN &&
            (next = move_afresh(matcher, matcher->state, *byte, special)) == MOE_STATE_UNKNOWN)
            return fail_full(error);
        bool passes =
            !matcher->automaton.grammar->has_checks ||
            moe_checker_take(&matcher->checker, &matcher->automaton, matcher->state, *byte, next);
        matcher->state = passes ? next : MOE_STATE_DEAD;
    }
    if (matcher->checker.failed)
        return moe_fail_memory(error);
    return matcher->state != MOE_STATE_DEAD;
}

bool moe_matcher_take(moe_matcher *matcher, const char *text, size_t length, moe_error *error) {
    return take(matcher, text, length, false, error);
}

bool moe_matcher_advance(void *self, int32_t token, bool *complete, moe_error *error) {
    moe_matcher *matcher = self;
    size_t length;
    bool special;
    const char *bytes =
        matcher->trie->tokens.spell(matcher->trie->tokens.source, token, &length, &special);
    bool allowed = take(matcher, bytes, length, special, error);
    *complete = allowed && !matcher->automaton.states[matcher->state].count;
    return allowed ||
           moe_fail(error, MOE_ERROR_ARGUMENT, "token %d breaks the reply's grammar", token);
}
