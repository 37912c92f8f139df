// Rewrites a client's conversation so that the model's template shows all of it.
#pragma once

#include "chat/probe.h"
#include "chat/special_token_escape.h"

typedef struct {
    moe_probe probe;
    const moe_call_syntax *syntax;
    bool own_syntax; // the model was trained on it
    moe_token_escape escape;
    uint64_t key; // receives moe_chat_chain of all the messages
} moe_conversation;

// Sets `messages` in a marked copy of the body, from the client's own.
bool moe_conversation_fit(moe_conversation *conversation, json_object *given, json_object *body,
                          moe_fault *fault);

// A new array of checked messages: content is a string, and a call's arguments are an object.
json_object *moe_conversation_plain(json_object *messages, moe_fault *fault);
