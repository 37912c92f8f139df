// DSpark, DeepSeek V4.1's draft head. Its stages see a window of rows made from the trunk's
// auxiliary hidden states, and turn the next token and some noise tokens into a block of drafts at
// once. A low-rank Markov table of token pairs then links each draft to the one before.
#pragma once

#include "models/draft_head.h"

extern const moe_draft_head_kind moe_dspark;

// At the entry of a trunk's layer: if the head reads it, adds the mean of the streams to the
// carried numbers.
void moe_dspark_keep_aux_hidden(moe_step *step, moe_view hidden_states);
