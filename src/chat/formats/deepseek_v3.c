// DeepSeek V2.5, V3 and R1, whose templates drop or garble some past calls.
#include "chat/format.h"

const moe_chat_format moe_deepseek_v3_format = {
    .signs = {{"<｜tool▁calls▁begin｜>", "```json"}},
    .templates_garble_calls = true,
    .calls =
        {
            .form = MOE_CALL_JSON,
            .first = "<｜tool▁calls▁begin｜>",
            .between = "\n",
            .last = "<｜tool▁calls▁end｜>",
            .head = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>" MOE_NAME "\n```json\n",
            .tail = "\n```<｜tool▁call▁end｜>",
        },
};
