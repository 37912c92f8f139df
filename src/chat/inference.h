// Format inference: works out a model's marks from its own template, by having it write replies
// whose every word is known.
#pragma once

#include "chat/templates.h"

// The traits of the template that serves a request with tools, or without. They are inferred once.
// NULL if memory runs out.
const moe_reply_traits *moe_chat_infer(moe_chat_templates *templates, bool tools, moe_error *error);
