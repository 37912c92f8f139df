// Teacher forcing: running given tokens for each one's logits or hidden state, and generating none.
#pragma once

#include "exchange.h"

// moe_score and moe_embed for an exchange. They end if the client leaves, and wait if replies or
// other models hold the memory.
bool score_for(exchange *asked, moe_session *session, moe_score_request *scoring);
float *embed_for(exchange *asked, moe_session *session, const int32_t *ids, size_t count);
