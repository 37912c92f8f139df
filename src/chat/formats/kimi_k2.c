// Kimi K2 to K2.5. A call's id holds its name, and Moonshot's templates print only the id.
#include "chat/format.h"

const moe_chat_format moe_kimi_k2_format = {
    .signs = {{"<|tool_calls_section_begin|>"}},
    .call_id = "functions." MOE_NAME ":" MOE_INDEX,
    .calls =
        {
            .form = MOE_CALL_JSON,
            .first = "<|tool_calls_section_begin|>",
            .last = "<|tool_calls_section_end|>",
            .head = "<|tool_call_begin|>functions." MOE_NAME ":" MOE_INDEX
                    "<|tool_call_argument_begin|>",
            .other_heads = {"<|tool_call_begin|>" MOE_NAME ":" MOE_INDEX
                            "<|tool_call_argument_begin|>"},
            .tail = "<|tool_call_end|>",
        },
};
