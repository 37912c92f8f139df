// Constrained decoding: holds one reply to a grammar, by masking the logits of each token.
#pragma once

#include "grammar/grammar.h"
#include "grammar/token_trie.h"

typedef struct moe_matcher moe_matcher;

// The most that one takes, whatever the grammar, besides a copy of any array that must not repeat.
enum { MOE_MATCHER_BYTES = 2 << 20 };

// The finished grammar, the trie and the stop tokens must outlive it.
moe_matcher *moe_matcher_create(const moe_grammar *grammar, const moe_token_trie *trie,
                                const int32_t *stops, size_t stop_count, moe_error *error);
void moe_matcher_destroy(moe_matcher *matcher);

// Moves past text that was written without the mask. False if the grammar does not allow it, or
// with an error, if it could not be followed.
bool moe_matcher_take(moe_matcher *matcher, const char *text, size_t length, moe_error *error);

// These two are a moe_constraint's. Stop tokens are allowed only where the text may end.
bool moe_matcher_mask(void *self, float *logits, size_t vocabulary, moe_error *error);
bool moe_matcher_advance(void *self, int32_t token, bool *complete, moe_error *error);
