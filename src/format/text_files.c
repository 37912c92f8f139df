#include "format/text_files.h"

#include <string.h>

static const char TOOL_TEMPLATE[] = MOE_TEMPLATES_FOLDER "/tool_use.jinja";
static const char MERGES[] = "merges.txt", VOCABULARY[] = "vocab.json";

const char *const moe_text_files[] = {
    TOOL_TEMPLATE,
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "generation_config.json",
    MERGES,
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    VOCABULARY,
    NULL,
};

bool moe_is_text_file(const char *name, bool has_tokenizer_json) {
    for (const char *const *file = moe_text_files; *file; file++)
        if (strcmp(name, *file) == 0)
            return !has_tokenizer_json || (*file != MERGES && *file != VOCABULARY);
    return false;
}
