// The grammar of a reply that must be JSON or a call.
#pragma once

#include "chat/turn.h"
#include "grammar/grammar.h"

// `fault` is the grammar's.
moe_rule moe_chat_turn_rule(const moe_chat_turn *turn, moe_grammar *grammar, moe_fault *fault);
