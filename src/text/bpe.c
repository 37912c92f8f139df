#include "text/bpe.h"

#include <string.h>

#include "text/unicode.h"

// A token of the word; MOE_NO_TOKEN once merged into the one before.
typedef struct moe_bpe_symbol {
    int32_t id;
    int32_t previous, next; // or -1
    uint32_t offset;        // in the word
} symbol;

bool moe_bpe_add(moe_bpe *bpe, moe_vocabulary *vocabulary, const char *text, size_t middle,
                 size_t length, moe_error *error) {
    moe_merge merge = {moe_vocabulary_find_spelled(vocabulary, text, middle),
                       moe_vocabulary_find_spelled(vocabulary, text + middle, length - middle),
                       moe_vocabulary_find_spelled(vocabulary, text, length)};
    if (vocabulary->scratch.failed ||
        !moe_reserve(&bpe->merges, &bpe->capacity, bpe->count + 1, sizeof merge))
        return moe_fail_memory(error);
    if (merge.left < 0 || merge.right < 0 || merge.merged < 0)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "merge %zu needs a token that is not in the vocabulary", bpe->count + 1);
    if (bpe->count == MOE_MAX_TOKENS)
        return moe_fail(error, MOE_ERROR_INPUT, "there are more merges than the limit of %d",
                        MOE_MAX_TOKENS);
    bpe->merges[bpe->count++] = merge;
    return true;
}

bool moe_bpe_add_line(moe_bpe *bpe, moe_vocabulary *vocabulary, const char *line, size_t length,
                      moe_buffer *joined, moe_error *error) {
    static const char header[] = "#version";
    if (length >= strlen(header) && memcmp(line, header, strlen(header)) == 0)
        return true;
    const char *space = memchr(line, ' ', length);
    if (!space)
        return moe_fail(error, MOE_ERROR_INPUT, "merge %zu is not two tokens", bpe->count + 1);
    size_t middle = (size_t)(space - line);
    moe_buffer_truncate(joined, 0);
    moe_buffer_append(joined, line, middle);
    moe_buffer_append(joined, space + 1, length - middle - 1);
    if (joined->failed)
        return moe_fail_memory(error);
    return moe_bpe_add(bpe, vocabulary, joined->data, middle, joined->length, error);
}

static uint32_t *slot_of(const moe_bpe *bpe, int32_t left, int32_t right) {
    uint64_t key = (uint64_t)left * MOE_MAX_TOKENS + (uint64_t)right;
    for (size_t at = key * 0x9E3779B97F4A7C15U >> 40;; at++) {
        uint32_t *slot = &bpe->index.slots[at & bpe->index.mask];
        if (!*slot ||
            (bpe->merges[*slot - 1].left == left && bpe->merges[*slot - 1].right == right))
            return slot;
    }
}

bool moe_bpe_set_score(moe_bpe *bpe, size_t id, float score, moe_error *error) {
    if (!moe_reserve(&bpe->ranks, &bpe->rank_capacity, id + 1, sizeof *bpe->ranks))
        return moe_fail_memory(error);
    while (bpe->rank_count <= id)
        bpe->ranks[bpe->rank_count++] = UINT32_MAX;
    // The bits of negative floats rise as they fall, and those of the others are turned round.
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    bpe->ranks[id] = score < 0 ? bits : ~bits & INT32_MAX;
    return true;
}

static void find_neighbors(moe_bpe *bpe, const moe_vocabulary *vocabulary) {
    for (size_t id = 0; id < vocabulary->count; id++) {
        moe_token token = vocabulary->tokens[id];
        for (size_t i = 1; i < token.length; i++) {
            const uint8_t *byte = (const uint8_t *)vocabulary->bytes.data + token.offset + i;
            bpe->neighbors[byte[-1]][*byte / 64] |= (uint64_t)1 << *byte % 64;
        }
    }
}

bool moe_bpe_finish(moe_bpe *bpe, const moe_vocabulary *vocabulary, moe_error *error) {
    if (!moe_hash_slots_create(&bpe->index, bpe->count))
        return moe_fail_memory(error);
    for (size_t rank = 0; rank < bpe->count; rank++) // a repeated pair takes its last rank
        *slot_of(bpe, bpe->merges[rank].left, bpe->merges[rank].right) = (uint32_t)rank + 1;
    for (int byte = 0; byte < 256; byte++) {
        char text = (char)byte;
        bpe->byte_tokens[byte] = moe_vocabulary_find(vocabulary, &text, 1, MOE_TOKEN_ORDINARY);
        bpe->fallback_tokens[byte] =
            bpe->byte_fallback ? moe_vocabulary_find(vocabulary, &text, 1, MOE_TOKEN_FALLBACK)
                               : MOE_NO_TOKEN;
    }
    find_neighbors(bpe, vocabulary);
    return true;
}

void moe_bpe_free(moe_bpe *bpe) {
    free(bpe->merges);
    free(bpe->ranks);
    free(bpe->index.slots);
}

bool moe_token_list_add(moe_token_list *tokens, int32_t id) {
    if (!moe_reserve(&tokens->ids, &tokens->capacity, tokens->count + 1, sizeof id))
        return false;
    tokens->ids[tokens->count++] = id;
    return true;
}

// The merging of one word.
typedef struct {
    const moe_bpe *bpe;
    const moe_vocabulary *vocabulary;
    moe_bpe_work *work;
    const char *word;
    moe_token_list *tokens;
    int32_t count;     // of symbols
    uint8_t last_byte; // of the last one's token
} merger;

typedef struct {
    int32_t merged; // or MOE_NO_TOKEN
    uint32_t rank;
} pairing;

static pairing implicit_pairing(const merger *m, const symbol *left, const symbol *right) {
    const moe_token *tokens = m->vocabulary->tokens, *a = &tokens[left->id],
                    *b = &tokens[right->id];
    if (a->kind != MOE_TOKEN_ORDINARY || b->kind != MOE_TOKEN_ORDINARY || a->special ||
        b->special || left->offset + a->length != right->offset)
        return (pairing){MOE_NO_TOKEN, 0};
    int32_t id = moe_vocabulary_find(m->vocabulary, m->word + left->offset,
                                     (size_t)a->length + b->length, MOE_TOKEN_ORDINARY);
    if (id == MOE_NO_TOKEN || tokens[id].special)
        return (pairing){MOE_NO_TOKEN, 0};
    return (pairing){id, !m->bpe->ranks                    ? (uint32_t)id
                         : (size_t)id < m->bpe->rank_count ? m->bpe->ranks[id]
                                                           : UINT32_MAX};
}

// What the symbol at `position` makes with the next one.
static pairing pairing_at(const merger *m, int32_t position) {
    const symbol *symbols = m->work->symbols;
    if (position < 0 || symbols[position].id == MOE_NO_TOKEN || symbols[position].next < 0)
        return (pairing){MOE_NO_TOKEN, 0};
    const symbol *left = &symbols[position], *right = &symbols[left->next];
    if (m->bpe->implicit_merges)
        return implicit_pairing(m, left, right);
    uint32_t slot = *slot_of(m->bpe, left->id, right->id);
    return (pairing){slot ? m->bpe->merges[slot - 1].merged : MOE_NO_TOKEN, slot - 1};
}

// The queue is a binary heap of rank and position, so the best merge comes first, leftmost first.
static void enqueue_pair(const merger *m, int32_t position) {
    pairing pair = pairing_at(m, position);
    if (pair.merged == MOE_NO_TOKEN)
        return;
    moe_bpe_work *work = m->work;
    uint64_t entry = (uint64_t)pair.rank << 32 | (uint64_t)position;
    size_t at = work->queued++;
    for (; at > 0 && work->queue[(at - 1) / 2] > entry; at = (at - 1) / 2)
        work->queue[at] = work->queue[(at - 1) / 2];
    work->queue[at] = entry;
}

static uint64_t dequeue(moe_bpe_work *work) {
    uint64_t *queue = work->queue, first = queue[0], last = queue[--work->queued];
    size_t at = 0;
    for (size_t child = 1; child < work->queued; at = child, child = 2 * at + 1) {
        child += child + 1 < work->queued && queue[child + 1] < queue[child];
        if (queue[child] >= last)
            break;
        queue[at] = queue[child];
    }
    queue[at] = last;
    return first;
}

static void merge_all(const merger *m) {
    symbol *symbols = m->work->symbols;
    for (int32_t position = 0; position < m->count; position++)
        enqueue_pair(m, position);
    while (m->work->queued) {
        uint64_t entry = dequeue(m->work);
        int32_t position = (int32_t)(entry & INT32_MAX);
        pairing pair = pairing_at(m, position);
        if (pair.merged == MOE_NO_TOKEN || pair.rank != entry >> 32)
            continue; // one of the two has been merged since
        symbol *left = &symbols[position], *right = &symbols[left->next];
        left->id = pair.merged;
        left->next = right->next;
        right->id = MOE_NO_TOKEN;
        if (left->next >= 0)
            symbols[left->next].previous = position;
        enqueue_pair(m, left->previous);
        enqueue_pair(m, position);
    }
}

// Merges the symbols so far, and hands them over as tokens.
static bool flush(merger *m) {
    if (!m->count)
        return true;
    moe_bpe_work *work = m->work;
    // Each merge takes one entry from the queue and adds at most two.
    if (!moe_reserve(&work->queue, &work->queue_capacity, 2 * (size_t)m->count,
                     sizeof *work->queue))
        return false;
    work->symbols[m->count - 1].next = -1;
    merge_all(m);
    m->count = 0;
    for (int32_t at = 0; at >= 0; at = work->symbols[at].next)
        if (!moe_token_list_add(m->tokens, work->symbols[at].id))
            return false;
    return true;
}

// No merge joins two bytes that no token holds side by side, so what precedes them is finished.
// That keeps the work small where a whole text is one word, as with SentencePiece.
static bool add_symbol(merger *m, int32_t id, size_t offset) {
    moe_token token = m->vocabulary->tokens[id];
    if (token.length) {
        const uint8_t *bytes = (const uint8_t *)m->vocabulary->bytes.data + token.offset;
        if (!(m->bpe->neighbors[m->last_byte][*bytes / 64] >> *bytes % 64 & 1) && !flush(m))
            return false;
        m->last_byte = bytes[token.length - 1];
    }
    moe_bpe_work *work = m->work;
    if (!moe_reserve(&work->symbols, &work->symbol_capacity, (size_t)m->count + 1, sizeof(symbol)))
        return false;
    work->symbols[m->count] = (symbol){id, m->count - 1, m->count + 1, (uint32_t)offset};
    m->count++;
    return true;
}

static bool has_fallback(const merger *m, size_t start, size_t end) {
    while (start < end && m->bpe->fallback_tokens[(uint8_t)m->word[start]] != MOE_NO_TOKEN)
        start++;
    return start == end;
}

// A word starts as one symbol for each byte or character.
static bool add_symbols(merger *m, size_t length) {
    const moe_bpe *bpe = m->bpe;
    bool ok = true, after_unknown = false;
    for (size_t start = 0, end = 0; ok && start < length; start = end) {
        if (m->vocabulary->spelling == MOE_CHARACTERS)
            moe_utf8_next(m->word, &end);
        else
            end++;
        int32_t id = end - start == 1 ? bpe->byte_tokens[(uint8_t)m->word[start]]
                                      : moe_vocabulary_find(m->vocabulary, m->word + start,
                                                            end - start, MOE_TOKEN_ORDINARY);
        bool unknown = id == MOE_NO_TOKEN && !has_fallback(m, start, end);
        if (id != MOE_NO_TOKEN)
            ok = add_symbol(m, id, start);
        else if (!unknown)
            for (size_t at = start; ok && at < end; at++)
                ok = add_symbol(m, bpe->fallback_tokens[(uint8_t)m->word[at]], at);
        else if (bpe->unknown != MOE_NO_TOKEN && !(after_unknown && bpe->fuse_unknown))
            ok = add_symbol(m, bpe->unknown, start);
        after_unknown = unknown;
    }
    return ok;
}

bool moe_bpe_encode(const moe_bpe *bpe, const moe_vocabulary *vocabulary, moe_bpe_work *work,
                    const char *word, size_t length, moe_token_list *tokens) {
    if (bpe->ignore_merges) {
        int32_t whole = moe_vocabulary_find(vocabulary, word, length, MOE_TOKEN_ORDINARY);
        if (whole != MOE_NO_TOKEN)
            return moe_token_list_add(tokens, whole);
    }
    merger m = {.bpe = bpe, .vocabulary = vocabulary, .work = work, .word = word, .tokens = tokens};
    return add_symbols(&m, length) && flush(&m);
}

void moe_bpe_work_free(moe_bpe_work *work) {
    free(work->symbols);
    free(work->queue);
}
