// OpenAI's Harmony, for gpt-oss. The model names a call's recipient after the channel, and its
// template before. Reasoning cannot be turned off, only lowered.
#include "chat/format.h"

const moe_chat_format moe_harmony_format = {
    .signs = {{"<|channel|>analysis<|message|>"}, {"<|channel|>", "commentary"}},
    .message_start = "<|start|>assistant",
    .reasoning_open = "<|channel|>analysis<|message|>",
    .reasoning_close = "<|end|>",
    .answer_open = "<|channel|>final<|message|>",
    .answer_close = "<|end|>",
    // A preamble to calls, or an answer with a content type.
    .other_answer_open = "<|channel|>" MOE_ID MOE_ANY "<|message|>",
    .calls =
        {
            .form = MOE_CALL_JSON,
            .between = "<|end|><|start|>assistant",
            .head = "<|channel|>commentary to=functions." MOE_NAME " <|constrain|>json<|message|>",
            .other_heads = {"<|channel|>" MOE_ID " to=functions." MOE_NAME MOE_ANY "<|message|>",
                            " to=functions." MOE_NAME MOE_ANY "<|message|>"},
            .one_call = true,
        },
    .efforts = {"low", "medium", "high"},
    .end_tokens = {"<|return|>", "<|call|>"},
};
