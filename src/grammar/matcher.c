#include "grammar/matcher.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "grammar/automaton.h"

// For one token. It bounds the time that a schema can take from the other replies.
enum { MAX_TRIMS = 256 };

struct moe_guide {
    moe_automaton automaton;
    moe_index state;
    const moe_lexicon *lexicon;
    const int32_t *stops;
    size_t stop_count;
    size_t trims;
    uint64_t *mask; // the one last made
};

_Static_assert(sizeof(moe_guide) + (128 << 10) <= MOE_GUIDE_BYTES,
               "a mask for a million tokens fits too");

static bool fail_full(moe_fault *fault) {
    return moe_fail(fault, MOE_FAULT_MEMORY,
                    "following the schema takes too much memory; simplify "
                    "its patterns and alternatives");
}

moe_guide *moe_guide_create(const moe_grammar *grammar, const moe_lexicon *lexicon,
                            const int32_t *stops, size_t stop_count, moe_fault *fault) {
    moe_guide *guide = calloc(1, sizeof *guide);
    if (!guide) {
        moe_fail_memory(fault);
        return NULL;
    }
    guide->lexicon = lexicon;
    guide->stops = stops;
    guide->stop_count = stop_count;
    guide->state = moe_automaton_start(&guide->automaton, grammar);
    if (guide->state != MOE_STATE_UNKNOWN || fail_full(fault))
        return guide;
    moe_guide_destroy(guide);
    return NULL;
}

void moe_guide_destroy(moe_guide *guide) {
    if (guide)
        free(guide->mask);
    free(guide);
}

// For a move that found the automaton full. Only the guide's own state and the result stay valid.
static moe_index move_afresh(moe_guide *guide, moe_index state, uint8_t byte, bool special) {
    if (++guide->trims > MAX_TRIMS)
        return MOE_STATE_UNKNOWN;
    moe_index kept[] = {guide->state, state};
    moe_automaton_trim(&guide->automaton, kept);
    guide->state = kept[0];
    return moe_automaton_move(&guide->automaton, kept[1], byte, special);
}

// Takes a token's bytes from `from` on, as far as the grammar allows, and returns how far that is.
// `after` holds the state after each count of bytes, or MOE_STATE_UNKNOWN where it was forgotten.
static size_t walk_token(moe_guide *guide, moe_lexicon_entry token, size_t from,
                         const uint8_t *bytes, moe_index *after) {
    moe_index state = after[from];
    for (; from < token.length; after[++from] = state, bytes++) {
        state = moe_automaton_move(&guide->automaton, state, *bytes, token.special);
        if (state == MOE_STATE_UNKNOWN) {
            state = move_afresh(guide, after[from], *bytes, token.special);
            memset(after, MOE_STATE_UNKNOWN, (from + 1) * sizeof *after);
            after[0] = guide->state;
        }
        if (state <= MOE_STATE_DEAD)
            break;
    }
    return from;
}

static void walk_tokens(moe_guide *guide, uint64_t *allowed) {
    const moe_lexicon *lexicon = guide->lexicon;
    const char *ending = lexicon->endings;
    moe_index after[MOE_LONGEST_TOKEN + 1] = {guide->state};
    size_t good = 0; // bytes of the last token walked that the grammar took
    for (size_t i = 0; i < lexicon->count; i++) {
        moe_lexicon_entry token = lexicon->entries[i];
        if (token.shared <= good) {
            size_t from = after[token.shared] == MOE_STATE_UNKNOWN ? 0 : token.shared;
            const char *bytes = from == token.shared
                                    ? ending
                                    : lexicon->tokens.spell(lexicon->tokens.source, token.id,
                                                            &(size_t){0}, &(bool){0});
            good = walk_token(guide, token, from, (const uint8_t *)bytes, after);
            if (guide->automaton.full)
                return;
            allowed[token.id / 64] |= (uint64_t)(good == token.length) << token.id % 64;
        }
        ending += token.length - token.shared;
    }
}

static const uint64_t *allowed_tokens(moe_guide *guide, size_t vocabulary) {
    moe_automaton *a = &guide->automaton;
    if (a->states[guide->state].mask)
        return a->pool + a->states[guide->state].mask;
    size_t words = moe_ceil_div(moe_max(vocabulary, guide->lexicon->tokens.count), 64);
    free(guide->mask);
    uint64_t *allowed = guide->mask = calloc(words, sizeof *allowed);
    if (!allowed)
        return NULL;
    guide->trims = 0;
    walk_tokens(guide, allowed);
    for (size_t i = 0; i < guide->stop_count; i++) {
        size_t stop = (size_t)guide->stops[i];
        if (stop >= vocabulary)
            continue;
        allowed[stop / 64] &= ~((uint64_t)1 << stop % 64);
        allowed[stop / 64] |= (uint64_t)a->states[guide->state].complete << stop % 64;
    }
    moe_automaton_keep_mask(a, guide->state, allowed, words);
    return allowed;
}

bool moe_guide_mask(void *self, float *logits, size_t vocabulary, moe_fault *fault) {
    moe_guide *guide = self;
    const uint64_t *allowed = allowed_tokens(guide, vocabulary);
    if (!allowed)
        return moe_fail_memory(fault);
    uint64_t any = 0;
    for (size_t first = 0; first < vocabulary; first += 64) {
        uint64_t present = UINT64_MAX >> (64 - moe_min(vocabulary - first, 64));
        uint64_t word = allowed[first / 64] & present;
        any |= word;
        for (word ^= present; word; word &= word - 1)
            logits[first + (size_t)__builtin_ctzll(word)] = -INFINITY;
    }
    return (!guide->automaton.full || fail_full(fault)) &&
           (any || moe_fail(fault, MOE_FAULT_UNSUPPORTED,
                            "the model has no token for a character that the schema needs"));
}

bool moe_guide_advance(void *self, int32_t token, bool *complete, moe_fault *fault) {
    moe_guide *guide = self;
    size_t length;
    bool special;
    const char *bytes =
        guide->lexicon->tokens.spell(guide->lexicon->tokens.source, token, &length, &special);
    guide->trims = 0;
    for (const uint8_t *byte = (const uint8_t *)bytes; length--; byte++) {
        moe_index next = moe_automaton_move(&guide->automaton, guide->state, *byte, special);
        if (next == MOE_STATE_UNKNOWN &&
            (next = move_afresh(guide, guide->state, *byte, special)) == MOE_STATE_UNKNOWN)
            return fail_full(fault);
        guide->state = next;
    }
    *complete = !guide->automaton.states[guide->state].count;
    return guide->state != MOE_STATE_DEAD ||
           moe_fail(fault, MOE_FAULT_ARGUMENT, "token %d breaks the reply's grammar", token);
}
