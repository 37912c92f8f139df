// Teacher forcing: running given tokens for each one's logits or hidden state, and generating none.
#pragma once

#include "exchange.h"

// moe_score for an exchange. It ends if the client leaves, and waits if replies hold the memory.
bool score_for(exchange *asked, moe_session *session, moe_score_request *scoring);
