// What stands behind a moe_turn.
#pragma once

#include "api/steering.h"
#include "api/turn_images.h"

struct moe_turn {
    moe_model *model;
    moe_chat_turn chat;
    moe_turn_images images;
    size_t lent; // for their files

    moe_grammar *grammar; // for a reply that must be JSON or a call, or has strict tools
    moe_steering steering;
    bool started;

    // How much of the reply has been handed over as deltas, and the last one.
    size_t told;
    moe_turn_delta delta;
    moe_buffer delta_text;
    char id[MOE_CALL_ID_SIZE];
};

// Gives the generation the turn's rules, and its prompt if it has none.
bool moe_turn_attach(moe_turn *turn, const moe_model *model, moe_generation *generation,
                     moe_error *error);
