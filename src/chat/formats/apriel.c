// Apriel, whose reasoning opens with a sentence.
#include "chat/format.h"

const moe_chat_format moe_apriel_format = {
    .signs = {{"[BEGIN FINAL RESPONSE]"}},
    .reasoning_open = "Here are my reasoning steps:\n",
    .reasoning_close = "\n[BEGIN FINAL RESPONSE]",
    .other_close = "[END FINAL RESPONSE]",
};
