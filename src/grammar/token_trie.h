// A token trie, flattened for one pass: the tokens in the order of their bytes, each stored as what
// it adds to the one before. It never changes, so all of a model's replies share one.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

// A longer token is never allowed; shorter ones can spell the same.
enum { MOE_LONGEST_TOKEN = 255 };

typedef struct {
    int32_t id;
    uint8_t shared, length; // bytes in common with the entry before, and in all
    bool special;
} moe_token_trie_entry;

typedef struct {
    // The bytes of a token, which outlast the trie, and whether it is special.
    const char *(*spell)(const void *source, int32_t id, size_t *length, bool *special);
    const void *source;
    size_t count;
} moe_token_source;

typedef struct {
    moe_token_source tokens;
    moe_token_trie_entry *entries;
    size_t count;
    char *endings;                 // each entry's bytes past the shared ones
    uint64_t *with_comma_or_digit; // a bit for each id
} moe_token_trie;

moe_token_trie *moe_token_trie_create(moe_token_source tokens, moe_error *error);
void moe_token_trie_destroy(moe_token_trie *trie);
