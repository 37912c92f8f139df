// Granite 3, whose templates describe calls and answers but never write one.
#include "chat/format.h"

const moe_chat_format moe_granite3_format = {
    .signs = {{"<|tool_call|>"}, {"<|start_of_role|>", "JSON list"}},
    .answer_open = "<response>",
    .answer_close = "</response>",
    .calls =
        {
            .form = MOE_CALL_OBJECT,
            .first = "<|tool_call|>[",
            .other_first = "<tool_call>[",
            .between = ", ",
            .last = "]",
            .head = "{\"name\": \"" MOE_NAME "\", \"arguments\": ",
            .tail = "}",
        },
};
