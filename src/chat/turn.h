// One turn of a chat: from a request to its prompt, and from the reply to the assistant's message.
#pragma once

#include "chat/images.h"
#include "chat/prompt.h"
#include "chat/reader.h"
#include "chat/reply_options.h"
#include "chat/thinking.h"
#include "text/tokenizer.h"

typedef struct {
    const moe_chat_templates *templates; // NULL for a raw prompt
    const moe_tokenizer *tokenizer;
    json_object *request;
    moe_chat_images *images; // taken from it already; or NULL
    moe_reply_options options;
    moe_thinking_options thinking;

    moe_token_list prompt;
    size_t *boundaries; // where messages begin in the prompt, ascending
    size_t boundary_count, boundary_capacity;
    int32_t end_tokens[MOE_MAX_END_TOKENS]; // of the format; MOE_NO_TOKEN where it has fewer
    bool starts_message;     // the prompt leaves even the format's message_start to the model
    bool may_open_reasoning; // reasoning is asked for, and the prompt leaves its start to the model

    moe_chat_reader reader;
    moe_token_list reply;
    char id_stem[24]; // a call's id is "call_", this and its index
    moe_buffer message;

    // For moe_tool_call_cache: the key of the conversation, and the prompt's stem and opening.
    bool continues;
    uint64_t key, stem_hash;
    size_t stem_length;
    moe_buffer opening;
} moe_chat_turn;

// Both take over `request`. Free the turn even if they fail.
bool moe_chat_turn_begin(moe_chat_turn *turn, moe_chat_templates *templates,
                         const moe_tokenizer *tokenizer, json_object *request,
                         moe_chat_images *images, moe_error *error);
bool moe_chat_turn_begin_raw(moe_chat_turn *turn, const moe_tokenizer *tokenizer,
                             json_object *request, moe_error *error);
void moe_chat_turn_free(moe_chat_turn *turn);

// Adds to the reader's pieces. `token` may be MOE_NO_TOKEN; `stops` if it ends the model's turn.
bool moe_chat_turn_feed(moe_chat_turn *turn, int32_t token, bool stops, const char *text,
                        size_t length, moe_error *error);

// Adds the last pieces and writes `message`. Doing so again changes nothing.
bool moe_chat_turn_end(moe_chat_turn *turn, moe_error *error);

enum { MOE_CALL_ID_SIZE = 56 };
void moe_chat_turn_call_id(const moe_chat_turn *turn, size_t index, char id[MOE_CALL_ID_SIZE]);
