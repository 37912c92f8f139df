// Muse, whose reply is several messages, each to a recipient.
#include "chat/format.h"

const moe_chat_format moe_muse_format = {
    .signs = {{"to=self", "<|message|>"}},
    .message_start = "<|start|>assistant",
    .reasoning_open = " to=self<|message|>",
    .reasoning_close = "<|eom|>",
    .answer_open = " to=user<|message|>",
    .answer_close = "<|eom|>",
    .other_answer_open = "<|message|>",
};
