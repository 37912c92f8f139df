#include "grammar/token_trie.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"

typedef struct {
    const char *bytes;
    moe_token_trie_entry entry;
} spelled;

static int by_bytes(const void *left, const void *right) {
    const spelled *a = left, *b = right;
    if (a->entry.special != b->entry.special)
        return a->entry.special - b->entry.special;
    int order = memcmp(a->bytes, b->bytes, moe_min(a->entry.length, b->entry.length));
    return order ? order : a->entry.length - b->entry.length;
}

static uint8_t shared_bytes(const spelled *a, const spelled *b) {
    uint8_t count = 0;
    while (a->entry.special == b->entry.special && count < a->entry.length &&
           count < b->entry.length && a->bytes[count] == b->bytes[count])
        count++;
    return count;
}

static bool fill(moe_token_trie *trie, spelled *sorted) {
    for (int32_t id = 0; (size_t)id < trie->tokens.count; id++) {
        size_t length;
        bool special;
        const char *bytes = trie->tokens.spell(trie->tokens.source, id, &length, &special);
        for (size_t i = 0; i < length; i++)
            if (bytes[i] == ',' || (bytes[i] >= '0' && bytes[i] <= '9'))
                trie->with_comma_or_digit[id / 64] |= (uint64_t)1 << id % 64;
        if (length && length <= MOE_LONGEST_TOKEN)
            sorted[trie->count++] = (spelled){bytes, {id, 0, (uint8_t)length, special}};
    }
    qsort(sorted, trie->count, sizeof *sorted, by_bytes);
    moe_buffer endings = {0};
    for (size_t i = 0; i < trie->count; i++) {
        moe_token_trie_entry *entry = &trie->entries[i];
        *entry = sorted[i].entry;
        entry->shared = i ? shared_bytes(&sorted[i - 1], &sorted[i]) : 0;
        moe_buffer_append(&endings, sorted[i].bytes + entry->shared,
                          (size_t)(entry->length - entry->shared));
    }
    trie->endings = endings.data;
    return !endings.failed;
}

moe_token_trie *moe_token_trie_create(moe_token_source tokens, moe_error *error) {
    moe_token_trie *trie = malloc(sizeof *trie);
    spelled *sorted = calloc(tokens.count + 1, sizeof *sorted);
    if (trie)
        *trie = (moe_token_trie){.tokens = tokens,
                                 .entries = calloc(tokens.count + 1, sizeof(moe_token_trie_entry)),
                                 .with_comma_or_digit =
                                     calloc(tokens.count / 64 + 1, sizeof(uint64_t))};
    bool made = trie && sorted && trie->entries && trie->with_comma_or_digit && fill(trie, sorted);
    free(sorted);
    if (made)
        return trie;
    moe_token_trie_destroy(trie);
    moe_fail_memory(error);
    return NULL;
}

void moe_token_trie_destroy(moe_token_trie *trie) {
    if (!trie)
        return;
    free(trie->entries);
    free(trie->endings);
    free(trie->with_comma_or_digit);
    free(trie);
}
