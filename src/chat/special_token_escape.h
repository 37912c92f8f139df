// Special-token escaping. A template gives only text, so what the tokenizer must know of its parts
// travels through it as sentinels: which spellings of control tokens came from the client, and
// which messages follow a remembered reply. A sentinel is a random run of digits, which no filter
// alters and no client can guess. Text without such spellings renders exactly as it would have.
#pragma once

#include "chat/format.h"
#include "chat/tool_call_cache.h"
#include "text/tokenizer.h"

typedef struct {
    moe_past_reply *reply;
    bool current; // no user has spoken since, so it keeps its reasoning whatever the template does
} moe_recalled_reply;

typedef struct {
    const moe_tokenizer *tokenizer;
    const moe_call_syntax *syntax;
    char secret[25];
    moe_recalled_reply *replies;
    size_t reply_count, reply_capacity;
} moe_token_escape;

// Fills `text` with random letters from `alphabet`, and a zero.
bool moe_random_text(char *text, size_t size, const char *alphabet, moe_error *error);

bool moe_token_escape_begin(moe_token_escape *escape, const moe_tokenizer *tokenizer,
                            const moe_call_syntax *syntax, moe_error *error);
void moe_token_escape_free(moe_token_escape *escape);

// A copy of a client's object or list, with its strings escaped.
json_object *moe_token_escape_protect(const moe_token_escape *escape, json_object *value,
                                      moe_error *error);

// Takes over the reply, and appends a sentinel for the start of the message that follows it.
void moe_token_escape_follow_reply(moe_token_escape *escape, moe_recalled_reply reply,
                                   moe_buffer *content);

// The prompt's text and ids, from what the template made of escaped messages.
bool moe_token_escape_resolve(const moe_token_escape *escape, const moe_buffer *rendered,
                              moe_buffer *text, moe_token_list *tokens, moe_error *error);
