// The prompt cache's unit: what up to one page of tokens left, given all the tokens before them.
#pragma once

#include "base/numbers.h"
#include "ops/ops.h"

// Stands for a model, its numerics and a run of whole pages of tokens.
typedef struct {
    uint64_t high, low;
} moe_cache_key;

typedef enum {
    MOE_ENTRY_PAGE,       // a page of growing state; it also serves any prefix of its tokens
    MOE_ENTRY_HIDDEN,     // the final hidden states of a page's tokens; likewise
    MOE_ENTRY_CHECKPOINT, // the recurrent state after exactly its tokens
} moe_entry_kind;

typedef struct {
    moe_cache_key parent; // of the pages before
    moe_cache_key own;    // of those and its tokens
    uint32_t kind, count;
    int32_t tokens[MOE_PAGE_POSITIONS]; // zero after `count`
} moe_entry_label;

typedef struct {
    moe_entry_label label;
    bool tokens_known; // a file's name gives the rest of its label
    // Nanoseconds since 1970, less a penalty: the lowest is evicted first.
    int64_t worth;
    void *ram;
    size_t ram_bytes, disk_bytes; // 0 where that tier lacks it
} moe_entry;

// The bytes of an entry: a piece of each back end's memory, or of the host's with no back end.
typedef struct {
    struct {
        moe_backend *backend;
        char *memory;
        size_t bytes;
    } pieces[2];
} moe_body;

moe_entry_label moe_entry_label_of(moe_cache_key parent, moe_entry_kind kind, const int32_t *tokens,
                                   size_t count);

// How many of the label's tokens begin `tokens`.
size_t moe_entry_shares(const moe_entry_label *label, const int32_t *tokens, size_t count);

static inline size_t moe_body_bytes(const moe_body *body) {
    return body->pieces[0].bytes + body->pieces[1].bytes;
}

// Copies a range of the body from or, with `store`, to it.
void moe_body_copy(const moe_body *body, size_t offset, char *host, size_t bytes, bool store);
// False if a back end failed meanwhile.
bool moe_body_settle(const moe_body *body, moe_error *error);

// Every known entry of both tiers, sorted so that those of one parent and kind are neighbours.
typedef struct {
    moe_entry **entries;
    size_t count, capacity;
} moe_entry_index;

// The place of the first entry that does not sort before the label.
size_t moe_index_place(const moe_entry_index *index, const moe_entry_label *label);
moe_entry *moe_index_find(const moe_entry_index *index, const moe_entry_label *label);
// Finds or adds; NULL when memory runs out.
moe_entry *moe_index_add(moe_entry_index *index, const moe_entry_label *label);
// Forgets the entries that neither tier holds.
void moe_index_sweep(moe_entry_index *index);
