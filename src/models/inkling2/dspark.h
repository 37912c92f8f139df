// Inkling's DSpark draft head. Dense layers turn the next token and some mask rows into a block of
// drafts at once, and a small RNN then links each draft to those before it.
#pragma once

#include "models/draft_head.h"

extern const moe_draft_head_kind moe_inkling_dspark;

// The head's part of the config. Its values are NULL if there is none.
moe_config moe_inkling_dspark_config(const moe_config *config);
