// The vocabulary: the bytes of every token, by id and the other way round.
#pragma once

#include "base/buffer.h"
#include "text/hash_slots.h"
#include "text/tokenizer.h"

enum { MOE_MAX_TOKEN_BYTES = (1 << 16) - 1 };

typedef struct {
    uint32_t offset;
    uint16_t length;
    bool present : 1;
    bool literal : 1; // its bytes are its own text, not what that spells; merges never reach it
    bool special : 1;
} moe_token;

typedef struct {
    moe_buffer bytes;
    moe_token *tokens; // by id
    size_t count, capacity;
    size_t present; // ids may have gaps
    moe_hash_slots index;
    moe_buffer scratch; // for loading
} moe_vocabulary;

// Tokens are added as the vocabulary spells them, or as `literal` text.
bool moe_vocabulary_add(moe_vocabulary *vocabulary, int64_t id, const char *text, size_t length,
                        bool literal, moe_fault *fault);

// Makes the tokens added so far findable.
bool moe_vocabulary_index(moe_vocabulary *vocabulary, moe_fault *fault);

// Both give MOE_NO_TOKEN for a token that is not there. The second is for loading only.
int32_t moe_vocabulary_find(const moe_vocabulary *vocabulary, const char *bytes, size_t length,
                            bool literal);
int32_t moe_vocabulary_find_spelled(moe_vocabulary *vocabulary, const char *text, size_t length);

void moe_vocabulary_free(moe_vocabulary *vocabulary);
