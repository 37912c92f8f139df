#include "grammar/guide.h"

#include <math.h>
#include <stdlib.h>

#include "grammar/automaton.h"

struct moe_guide {
    moe_automaton automaton;
    uint32_t state;
    const moe_lexicon *lexicon;
    const int32_t *stops;
    size_t stop_count;
};

static bool is_sound(const moe_guide *guide, moe_fault *fault) {
    return !guide->automaton.failed ||
           moe_fail(fault, MOE_FAULT_MEMORY,
                    "following the schema takes too much memory; simplify "
                    "its patterns and alternatives");
}

moe_guide *moe_guide_create(const moe_grammar *grammar, const moe_lexicon *lexicon,
                            const int32_t *stops, size_t stop_count, moe_fault *fault) {
    moe_guide *guide = malloc(sizeof *guide);
    if (!guide) {
        moe_fail_memory(fault);
        return NULL;
    }
    *guide = (moe_guide){.lexicon = lexicon, .stops = stops, .stop_count = stop_count};
    guide->state = moe_automaton_start(&guide->automaton, grammar);
    if (is_sound(guide, fault))
        return guide;
    moe_guide_destroy(guide);
    return NULL;
}

void moe_guide_destroy(moe_guide *guide) {
    if (guide)
        moe_automaton_free(&guide->automaton);
    free(guide);
}

static void walk_tokens(moe_guide *guide, uint64_t *allowed) {
    const moe_lexicon *lexicon = guide->lexicon;
    const uint8_t *ending = (const uint8_t *)lexicon->endings;
    uint32_t after[MOE_LONGEST_TOKEN + 1] = {guide->state};
    size_t good = 0; // bytes of the last token walked that the grammar took
    for (size_t i = 0; i < lexicon->count; i++) {
        moe_lexicon_entry token = lexicon->entries[i];
        if (token.shared <= good) {
            uint32_t state = after[token.shared];
            for (good = token.shared; good < token.length; after[++good] = state) {
                state = moe_automaton_move(&guide->automaton, state, ending[good - token.shared],
                                           token.special);
                if (state == MOE_STATE_DEAD)
                    break;
            }
            allowed[token.id / 64] |= (uint64_t)(good == token.length) << token.id % 64;
        }
        ending += token.length - token.shared;
    }
}

static const uint64_t *allowed_tokens(moe_guide *guide, size_t vocabulary) {
    moe_automaton *a = &guide->automaton;
    if (a->states[guide->state].allowed)
        return a->states[guide->state].allowed;
    size_t words = moe_ceil_div(moe_max(vocabulary, guide->lexicon->tokens.count), 64);
    uint64_t *allowed = calloc(words, sizeof *allowed);
    if (!allowed)
        return NULL;
    walk_tokens(guide, allowed);
    for (size_t i = 0; i < guide->stop_count; i++) {
        size_t stop = (size_t)guide->stops[i];
        if (stop >= vocabulary)
            continue;
        allowed[stop / 64] &= ~((uint64_t)1 << stop % 64);
        allowed[stop / 64] |= (uint64_t)a->states[guide->state].complete << stop % 64;
    }
    a->mask_bytes += words * sizeof *allowed;
    a->states[guide->state].allowed = allowed;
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
    return is_sound(guide, fault) &&
           (any || moe_fail(fault, MOE_FAULT_UNSUPPORTED,
                            "the model has no token for a character that the schema needs"));
}

bool moe_guide_advance(void *self, int32_t token, bool *complete, moe_fault *fault) {
    moe_guide *guide = self;
    size_t length;
    bool special;
    const char *bytes =
        guide->lexicon->tokens.spell(guide->lexicon->tokens.source, token, &length, &special);
    for (size_t i = 0; i < length; i++)
        guide->state =
            moe_automaton_move(&guide->automaton, guide->state, (uint8_t)bytes[i], special);
    guide->state = moe_automaton_trim(&guide->automaton, guide->state);
    if (!is_sound(guide, fault))
        return false;
    *complete = !guide->automaton.states[guide->state].count;
    return guide->state != MOE_STATE_DEAD ||
           moe_fail(fault, MOE_FAULT_ARGUMENT, "token %d breaks the reply's grammar", token);
}
