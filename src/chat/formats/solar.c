// Solar Open, whose reply is several messages, each with a token for its kind.
#include "chat/format.h"

const moe_chat_format moe_solar_format = {
    .signs = {{"<|begin|>assistant<|think|>"}},
    .message_start = "<|begin|>assistant",
    .reasoning_open = "<|think|>",
    .reasoning_close = "<|end|>",
    .answer_open = "<|content|>",
    .answer_close = "<|end|>",
};
