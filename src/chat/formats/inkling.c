// Inkling, whose reply is several messages, each with a token for its kind.
#include "chat/format.h"

const moe_chat_format moe_inkling_format = {
    .signs = {{"<|content_thinking|>"}},
    .message_start = "<|message_model|>",
    .reasoning_open = "<|content_thinking|>",
    .reasoning_close = "<|end_message|>",
    .answer_open = "<|content_text|>",
    .answer_close = "<|end_message|>",
};
