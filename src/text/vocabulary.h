// The vocabulary: the bytes of every token, by id and the other way round.
#pragma once

#include "base/buffer.h"
#include "text/hash_slots.h"
#include "text/spelling.h"
#include "text/tokenizer.h"

enum { MOE_MAX_TOKEN_BYTES = (1 << 16) - 1 };

// Tokens of different kinds may have the same bytes.
typedef enum {
    MOE_TOKEN_LITERAL,  // its bytes are its own text, not what that spells
    MOE_TOKEN_ORDINARY, // what words are made of
    MOE_TOKEN_FALLBACK, // one byte of a character that has no token
} moe_token_kind;

typedef struct {
    uint32_t offset;
    uint16_t length;
    bool present : 1;
    bool special : 1;
    uint8_t kind;
} moe_token;

typedef struct {
    moe_vocabulary_spelling spelling; // set before any token is added
    moe_buffer bytes;
    moe_token *tokens; // by id
    size_t count, capacity;
    size_t present; // ids may have gaps
    moe_hash_slots index;
    moe_buffer scratch; // for loading
} moe_vocabulary;

// Tokens are added as the vocabulary spells them, or as `literal` text.
bool moe_vocabulary_add(moe_vocabulary *vocabulary, int64_t id, const char *text, size_t length,
                        bool literal, moe_error *error);

// The same for an ordinary token whose bytes are known.
bool moe_vocabulary_add_bytes(moe_vocabulary *vocabulary, int64_t id, const char *bytes,
                              size_t length, moe_error *error);

// Makes the tokens added so far findable.
bool moe_vocabulary_index(moe_vocabulary *vocabulary, moe_error *error);

// Both give MOE_NO_TOKEN for a token that is not there. The second is for loading only.
int32_t moe_vocabulary_find(const moe_vocabulary *vocabulary, const char *bytes, size_t length,
                            moe_token_kind kind);
int32_t moe_vocabulary_find_spelled(moe_vocabulary *vocabulary, const char *text, size_t length);

void moe_vocabulary_free(moe_vocabulary *vocabulary);
