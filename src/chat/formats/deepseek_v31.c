// DeepSeek V3.1, whose template garbles some past calls.
#include "chat/format.h"

const moe_chat_format moe_deepseek_v31_format = {
    .signs = {{"<｜tool▁calls▁begin｜>"}},
    .templates_garble_calls = true,
    .calls =
        {
            .form = MOE_CALL_JSON,
            .first = "<｜tool▁calls▁begin｜>",
            .last = "<｜tool▁calls▁end｜>",
            .head = "<｜tool▁call▁begin｜>" MOE_NAME "<｜tool▁sep｜>",
            .tail = "<｜tool▁call▁end｜>",
        },
};
