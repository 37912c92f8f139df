// Grammars for constrained decoding: of a reply that must be JSON or a call, and of strict calls.
#pragma once

#include "chat/turn.h"
#include "grammar/grammar.h"

// `error` is the grammar's, here and below.
moe_rule moe_chat_reply_rule(const moe_chat_turn *turn, moe_grammar *grammar, moe_error *error);

// For calls that the model is free to make. A text begins with this separator, and goes on from a
// call's first mark; or with the name of a strict tool and the separator, and goes on from its
// arguments. Whatever follows the arguments, or another tool's head, is free.
#define MOE_STRICT_SEPARATOR "\x1F"
moe_rule moe_chat_strict_rule(const moe_chat_turn *turn, moe_grammar *grammar, moe_error *error);
