// Fits a client's conversation to a template, so that the template shows all of it.
#pragma once

#include "chat/probe.h"
#include "chat/special_token_escape.h"

// For a template that throws on a conversation although it has been fitted.
typedef enum {
    MOE_REPAIR_MEMBERS = 1,  // tools, calls and messages get what templates take for granted
    MOE_REPAIR_QUESTION = 2, // a user speaks first
    MOE_REPAIR_AS_TEXT = 4,  // tools, calls and results become text, in turns that alternate
} moe_repair;

typedef struct {
    moe_probe probe;
    const moe_reply_traits *traits;
    moe_token_escape escape;
    json_object *messages, *tools; // the client's own
    uint64_t key;                  // receives moe_chat_chain of all the messages
} moe_conversation;

// Sets `messages` and `tools` in an escaped copy of the request.
bool moe_conversation_fit(moe_conversation *conversation, unsigned repairs, json_object *body,
                          moe_error *error);
