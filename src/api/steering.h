// Steers a turn's reply while it is sampled: holds it to its grammar, holds calls to strict tools
// to their schemas, closes reasoning at its budget, and ends it with its one call.
#pragma once

#include "api/handle.h"
#include "chat/turn.h"
#include "grammar/matcher.h"

// Only the scheduler's thread uses one once it is attached.
typedef struct {
    const moe_chat_turn *turn;
    const moe_grammar *grammar; // of the whole reply if that is forced, else of strict calls
    const moe_token_trie *trie;
    moe_stop_tokens stops;

    moe_chat_reader chosen;   // reads each token as it is chosen
    moe_chat_reader accepted; // and as it is accepted, which with drafts is later
    moe_matcher *matcher;     // NULL while the reply is free

    // Where the last call began that was guided from its first mark, and from its arguments.
    size_t guided_call, held_call;
    size_t checked_calls;

    size_t reasoning_tokens, closings;
    moe_token_list closing; // the tokens that end the reasoning
    size_t closed;          // of them
} moe_steering;

// Set the first three members in a zeroed one. Fits the generation's stop tokens to the format.
bool moe_steering_attach(moe_steering *steering, moe_generation *generation, moe_error *error);
void moe_steering_free(moe_steering *steering);
