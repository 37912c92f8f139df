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

    // tiktoken and SentencePiece list no merges: any two tokens that spell a third merge, lowest
    // rank first. `ranks` is by id; without it, the id is the rank.
    bool implicit_merges;
    uint32_t *ranks;
    size_t rank_count, rank_capacity;

    int32_t byte_tokens[256], fallback_tokens[256]; // a vocabulary may lack some
    uint64_t neighbors[256][256 / 64]; // a bit for each pair of bytes that some token holds
    int32_t unknown; // stands for what the vocabulary lacks; with no such token that is dropped
    bool fuse_unknown;
    bool byte_fallback; // a character without a token is spelled in <0xNN> tokens
    bool ignore_merges; // a word that is a token is taken whole
} moe_bpe;

// Adds the next merge, whose two halves are the spelled `text` before and after `middle`.
bool moe_bpe_add(moe_bpe *bpe, moe_vocabulary *vocabulary, const char *text, size_t middle,
                 size_t length, moe_error *error);

// The same, from "left right". `joined` is scratch space.
bool moe_bpe_add_line(moe_bpe *bpe, moe_vocabulary *vocabulary, const char *line, size_t length,
                      moe_buffer *joined, moe_error *error);

// Gives a token its rank among implicit merges, from SentencePiece's score: the highest is first.
bool moe_bpe_set_score(moe_bpe *bpe, size_t id, float score, moe_error *error);

bool moe_bpe_finish(moe_bpe *bpe, const moe_vocabulary *vocabulary, moe_error *error);
void moe_bpe_free(moe_bpe *bpe);

// One thread's space, kept from word to word. It starts zeroed.
typedef struct {
    struct moe_bpe_symbol *symbols;
    uint64_t *queue;
    size_t symbol_capacity, queue_capacity, queued;
} moe_bpe_work;

// For words under 2 GiB, which are UTF-8 if the vocabulary is of characters. Both are false when
// memory runs out.
bool moe_bpe_encode(const moe_bpe *bpe, const moe_vocabulary *vocabulary, moe_bpe_work *work,
                    const char *word, size_t length, moe_token_list *tokens);
bool moe_token_list_add(moe_token_list *tokens, int32_t id);

void moe_bpe_work_free(moe_bpe_work *work);
