// Hermes' calls and DeepSeek R1's reasoning marks. Most models have seen both, so this is the
// default: it gives only what a template does not show.
#include "chat/format.h"

const moe_chat_format moe_hermes_format = {
    .signs = {{"<tool_call>"}},
    .reasoning_open = "<think>",
    .reasoning_close = "</think>",
    .calls =
        {
            .form = MOE_CALL_OBJECT,
            .gap = "\n",
            .between = "\n",
            .open = "<tool_call>\n",
            .head = "{\"name\": \"" MOE_NAME "\", \"arguments\": ",
            .tail = "}",
            .close = "\n</tool_call>",
        },
    .result_open = "<tool_response>\n",
    .result_close = "\n</tool_response>",
};

const moe_chat_format *const moe_default_chat_format = &moe_hermes_format;
