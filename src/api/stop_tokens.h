// The end-of-turn and end-of-text tokens of a model, any of which ends a reply.
#pragma once

#include "api/handle.h"

// Those that its files list, the one with which its template ends a reply, and, unless a
// generation_config.json has the last word, those spelled as ends usually are. From any thread.
moe_stop_tokens moe_model_stops(moe_model *model, moe_error *error);
