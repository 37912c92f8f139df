// The tokenizer: BPE over bytes or characters, with the ids of `tokenizers`, tiktoken or
// SentencePiece. An open tokenizer never changes, so any number of threads may use it at once.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { MOE_NO_TOKEN = -1, MOE_MAX_TOKENS = 1 << 22 };

typedef struct moe_tokenizer moe_tokenizer;

// A zeroed list is empty. Release it with free(list.ids).
typedef struct {
    int32_t *ids;
    size_t count, capacity;
} moe_token_list;

// The bytes from `start` up to `end` of some text.
typedef struct {
    size_t start, end;
} moe_text_span;

typedef struct {
    // Add what `tokenizers` adds with add_special_tokens=True, or the BOS and EOS that
    // tokenizer_config.json asks for: for raw prompts, not for a chat template's output.
    bool add_special;
    // The text goes on from one that was encoded before, and so gets no space in front.
    bool continues;
    // Sorted, disjoint parts of the text that came from a user or a tool. A control token
    // (one that is special, or written like <|this|>) that touches one is ordinary text; the ids
    // are otherwise as without them.
    const moe_text_span *plain;
    size_t plain_count;
} moe_encode_options;

// Reads tokenizer.json, or else vocab.json and merges.txt, SentencePiece's tokenizer.model or a
// tiktoken file; and tokenizer_config.json if it is there.
moe_tokenizer *moe_tokenizer_open(const char *folder, moe_error *error);
void moe_tokenizer_close(moe_tokenizer *tokenizer);

// Appends the ids of UTF-8 `text`, in which zero bytes are text too. `options` may be NULL. On
// failure the list holds what it held before.
bool moe_tokenizer_encode(const moe_tokenizer *tokenizer, const char *text, size_t length,
                          const moe_encode_options *options, moe_token_list *tokens,
                          moe_error *error);

// What a token decodes to, which may be part of a character; no zero byte follows. Special tokens
// give their spelling. An id without a token (models have more logits than tokens) gives no bytes.
const char *moe_tokenizer_bytes(const moe_tokenizer *tokenizer, int32_t id, size_t *length);

// Whether encoding puts a space before a text, as SentencePiece does. Decoding a whole text drops
// it.
bool moe_tokenizer_prepends_space(const moe_tokenizer *tokenizer);

// The one token that decodes to `bytes`, or MOE_NO_TOKEN.
int32_t moe_tokenizer_find(const moe_tokenizer *tokenizer, const char *bytes, size_t length);

bool moe_tokenizer_is_special(const moe_tokenizer *tokenizer, int32_t id);

// Whether the text, which is not empty, begins with the spelling of a control token.
bool moe_tokenizer_begins_control(const moe_tokenizer *tokenizer, const char *text, size_t length);

// One more than the highest id.
size_t moe_tokenizer_count(const moe_tokenizer *tokenizer);

// MOE_NO_TOKEN when the tokenizer names none.
int32_t moe_tokenizer_eos(const moe_tokenizer *tokenizer);
