// Llama 3, whose models write more kinds of call than its template does.
#include "chat/format.h"

const moe_chat_format moe_llama3_format = {
    .signs = {{"<|start_header_id|>", "ipython"}},
    .calls = {.other_first = "<|python_tag|>", .between = "; "},
};
