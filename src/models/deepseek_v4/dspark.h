// DSpark, the draft head of DeepSeek V4.1 and of V4's later releases. Its stages see a window of
// rows made from the trunk's auxiliary hidden states, and turn the next token and some noise tokens
// into a block of drafts at once. A low-rank Markov table of token pairs then links each draft to
// the one before.
#pragma once

#include "models/draft_head.h"

extern const moe_draft_head_kind moe_dspark;
