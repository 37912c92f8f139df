// Byte-pair encoding (BPE): from the bytes of one word to its tokens.
#pragma once

#include "text/vocabulary.h"

typedef struct {
    int32_t left, right, merged;
} moe_merge;

typedef struct {
    moe_merge *merges; // by rank
    size_t count, capacity;
    moe_hash_slots index;
    int32_t byte_tokens[256]; // a vocabulary may lack some
    int32_t unknown;          // stands for a byte that it lacks; with no such token it is dropped
    bool fuse_unknown;
    bool ignore_merges; // a word that is a token is taken whole
} moe_bpe;

// Adds the next merge, whose two halves are the spelled `text` before and after `middle`.
bool moe_bpe_add(moe_bpe *bpe, moe_vocabulary *vocabulary, const char *text, size_t middle,
                 size_t length, moe_fault *fault);

// The same, from "left right". `joined` is scratch space.
bool moe_bpe_add_line(moe_bpe *bpe, moe_vocabulary *vocabulary, const char *line, size_t length,
                      moe_buffer *joined, moe_fault *fault);

bool moe_bpe_finish(moe_bpe *bpe, const moe_vocabulary *vocabulary, moe_fault *fault);
void moe_bpe_free(moe_bpe *bpe);

// One thread's space, kept from word to word. It starts zeroed.
typedef struct {
    struct moe_bpe_symbol *symbols;
    uint64_t *queue;
    size_t symbol_capacity, queue_capacity, queued;
} moe_bpe_work;

// For words under 2 GiB. Both are false when memory runs out.
bool moe_bpe_encode(const moe_bpe *bpe, const moe_vocabulary *vocabulary, moe_bpe_work *work,
                    const char *word, size_t length, moe_token_list *tokens);
bool moe_token_list_add(moe_token_list *tokens, int32_t id);

void moe_bpe_work_free(moe_bpe_work *work);
