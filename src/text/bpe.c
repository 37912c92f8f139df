#include "text/bpe.h"

#include <string.h>

// A token of the word, at the position of its first byte; MOE_NO_TOKEN once merged into another.
typedef struct moe_bpe_symbol {
    int32_t id;
    int32_t previous, next; // or -1
} symbol;

bool moe_bpe_add(moe_bpe *bpe, moe_vocabulary *vocabulary, const char *text, size_t middle,
                 size_t length, moe_fault *fault) {
    moe_merge merge = {moe_vocabulary_find_spelled(vocabulary, text, middle),
                       moe_vocabulary_find_spelled(vocabulary, text + middle, length - middle),
                       moe_vocabulary_find_spelled(vocabulary, text, length)};
    if (vocabulary->scratch.failed ||
        !moe_reserve(&bpe->merges, &bpe->capacity, bpe->count + 1, sizeof merge))
        return moe_fail_memory(fault);
    if (merge.left < 0 || merge.right < 0 || merge.merged < 0)
        return moe_fail(fault, MOE_FAULT_INPUT,
                        "merge %zu needs a token that is not in the vocabulary", bpe->count + 1);
    if (bpe->count == MOE_MAX_TOKENS)
        return moe_fail(fault, MOE_FAULT_INPUT, "there are more merges than the limit of %d",
                        MOE_MAX_TOKENS);
    bpe->merges[bpe->count++] = merge;
    return true;
}

bool moe_bpe_add_line(moe_bpe *bpe, moe_vocabulary *vocabulary, const char *line, size_t length,
                      moe_buffer *joined, moe_fault *fault) {
    static const char header[] = "#version";
    if (length >= strlen(header) && memcmp(line, header, strlen(header)) == 0)
        return true;
    const char *space = memchr(line, ' ', length);
    if (!space)
        return moe_fail(fault, MOE_FAULT_INPUT, "merge %zu is not two tokens", bpe->count + 1);
    size_t middle = (size_t)(space - line);
    moe_buffer_truncate(joined, 0);
    moe_buffer_append(joined, line, middle);
    moe_buffer_append(joined, space + 1, length - middle - 1);
    if (joined->failed)
        return moe_fail_memory(fault);
    return moe_bpe_add(bpe, vocabulary, joined->data, middle, joined->length, fault);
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

bool moe_bpe_finish(moe_bpe *bpe, const moe_vocabulary *vocabulary, moe_fault *fault) {
    if (!moe_hash_slots_create(&bpe->index, bpe->count))
        return moe_fail_memory(fault);
    for (size_t rank = 0; rank < bpe->count; rank++) // a repeated pair takes its last rank
        *slot_of(bpe, bpe->merges[rank].left, bpe->merges[rank].right) = (uint32_t)rank + 1;
    for (int byte = 0; byte < 256; byte++)
        bpe->byte_tokens[byte] = moe_vocabulary_find(vocabulary, &(char){(char)byte}, 1, false);
    return true;
}

void moe_bpe_free(moe_bpe *bpe) {
    free(bpe->merges);
    free(bpe->index.slots);
}

bool moe_token_list_add(moe_token_list *tokens, int32_t id) {
    if (!moe_reserve(&tokens->ids, &tokens->capacity, tokens->count + 1, sizeof id))
        return false;
    tokens->ids[tokens->count++] = id;
    return true;
}

// The queue is a binary heap of rank and position, so the best merge comes first, leftmost first.
static void enqueue_pair(const moe_bpe *bpe, moe_bpe_work *work, int32_t position) {
    if (position < 0 || work->symbols[position].next < 0)
        return;
    const symbol *left = &work->symbols[position];
    uint32_t slot = *slot_of(bpe, left->id, work->symbols[left->next].id);
    if (!slot)
        return;
    uint64_t entry = (uint64_t)(slot - 1) << 32 | (uint64_t)position;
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

static int32_t seed_symbols(const moe_bpe *bpe, const char *word, size_t length, symbol *symbols) {
    int32_t count = 0;
    bool after_unknown = false;
    for (size_t i = 0; i < length; i++) {
        int32_t id = bpe->byte_tokens[(uint8_t)word[i]];
        bool unknown = id == MOE_NO_TOKEN;
        if (unknown && !(after_unknown && bpe->fuse_unknown))
            id = bpe->unknown;
        after_unknown = unknown;
        if (id != MOE_NO_TOKEN) {
            symbols[count] = (symbol){id, count - 1, count + 1};
            count++;
        }
    }
    if (count)
        symbols[count - 1].next = -1;
    return count;
}

static void merge_all(const moe_bpe *bpe, moe_bpe_work *work) {
    symbol *symbols = work->symbols;
    while (work->queued) {
        uint64_t entry = dequeue(work);
        const moe_merge *merge = &bpe->merges[entry >> 32];
        int32_t position = (int32_t)(entry & INT32_MAX);
        symbol *left = &symbols[position];
        if (left->id != merge->left || left->next < 0 || symbols[left->next].id != merge->right)
            continue; // one of the two has been merged since
        symbol *right = &symbols[left->next];
        left->id = merge->merged;
        left->next = right->next;
        right->id = MOE_NO_TOKEN;
        if (left->next >= 0)
            symbols[left->next].previous = position;
        enqueue_pair(bpe, work, left->previous);
        enqueue_pair(bpe, work, position);
    }
}

bool moe_bpe_encode(const moe_bpe *bpe, const moe_vocabulary *vocabulary, moe_bpe_work *work,
                    const char *word, size_t length, moe_token_list *tokens) {
    if (bpe->ignore_merges) {
        int32_t whole = moe_vocabulary_find(vocabulary, word, length, false);
        if (whole != MOE_NO_TOKEN)
            return moe_token_list_add(tokens, whole);
    }
    // Each merge takes one entry from the queue and adds at most two.
    if (!moe_reserve(&work->symbols, &work->symbol_capacity, length, sizeof *work->symbols) ||
        !moe_reserve(&work->queue, &work->queue_capacity, 2 * length, sizeof *work->queue))
        return false;
    int32_t count = seed_symbols(bpe, word, length, work->symbols);
    for (int32_t position = 0; position < count; position++)
        enqueue_pair(bpe, work, position);
    merge_all(bpe, work);
    for (int32_t at = count ? 0 : -1; at >= 0; at = work->symbols[at].next)
        if (!moe_token_list_add(tokens, work->symbols[at].id))
            return false;
    return true;
}

void moe_bpe_work_free(moe_bpe_work *work) {
    free(work->symbols);
    free(work->queue);
}
