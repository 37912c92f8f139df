// Apertus, whose template takes reasoning only in a list of blocks of its own.
#include "chat/format.h"

const moe_chat_format moe_apertus_format = {
    .signs = {{"<|inner_prefix|>"}},
    .reasoning_open = "<|inner_prefix|>",
    .reasoning_close = "<|inner_suffix|>",
};
