// Kimi K3, whose every mark is a word between two tokens.
#include "chat/format.h"

const moe_chat_format moe_kimi_k3_format = {
    .signs = {{"<|open|>", "<|sep|>"}},
    .reasoning_open = "<|open|>think<|sep|>",
    .reasoning_close = "<|close|>think<|sep|>",
    .answer_open = "<|open|>response<|sep|>",
    .answer_close = "<|close|>response<|sep|>",
    .other_close = "<|close|>message<|sep|>",
    .effort_variable = "thinking_effort",
    .end_tokens = {"<|end_of_msg|>"},
};
