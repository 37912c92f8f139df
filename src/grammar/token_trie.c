#include "grammar/token_trie.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"

typedef struct {
    const char *bytes;
    moe_lexicon_entry entry;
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

static bool fill(moe_lexicon *lexicon, spelled *sorted) {
    for (int32_t id = 0; (size_t)id < lexicon->tokens.count; id++) {
        size_t length;
        bool special;
        const char *bytes = lexicon->tokens.spell(lexicon->tokens.source, id, &length, &special);
        if (length && length <= MOE_LONGEST_TOKEN)
            sorted[lexicon->count++] = (spelled){bytes, {id, 0, (uint8_t)length, special}};
    }
    qsort(sorted, lexicon->count, sizeof *sorted, by_bytes);
    moe_buffer endings = {0};
    for (size_t i = 0; i < lexicon->count; i++) {
        moe_lexicon_entry *entry = &lexicon->entries[i];
        *entry = sorted[i].entry;
        entry->shared = i ? shared_bytes(&sorted[i - 1], &sorted[i]) : 0;
        moe_buffer_append(&endings, sorted[i].bytes + entry->shared,
                          (size_t)(entry->length - entry->shared));
    }
    lexicon->endings = endings.data;
    return !endings.failed;
}

moe_lexicon *moe_lexicon_create(moe_token_source tokens, moe_fault *fault) {
    moe_lexicon *lexicon = malloc(sizeof *lexicon);
    spelled *sorted = calloc(tokens.count + 1, sizeof *sorted);
    if (lexicon)
        *lexicon = (moe_lexicon){.tokens = tokens,
                                 .entries = calloc(tokens.count + 1, sizeof(moe_lexicon_entry))};
    bool made = lexicon && sorted && lexicon->entries && fill(lexicon, sorted);
    free(sorted);
    if (made)
        return lexicon;
    moe_lexicon_destroy(lexicon);
    moe_fail_memory(fault);
    return NULL;
}

void moe_lexicon_destroy(moe_lexicon *lexicon) {
    if (!lexicon)
        return;
    free(lexicon->entries);
    free(lexicon->endings);
    free(lexicon);
}
