#include "format/text_files.h"

#include <string.h>

#include "format/source.h"

static const char TOOL_TEMPLATE[] = MOE_TEMPLATES_FOLDER "/tool_use.jinja";
static const char POOLING[] = MOE_POOLING_FILE;
static const char ADDED[] = "added_tokens.json", MERGES[] = "merges.txt",
                  SENTENCEPIECE[] = "tokenizer.model", VOCABULARY[] = "vocab.json";

const char *const moe_text_files[] = {
    POOLING,
    ADDED,
    TOOL_TEMPLATE,
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "generation_config.json",
    MERGES,
    MOE_MODULES_FILE,
    MOE_INPUT_SETTINGS_FILE,
    "special_tokens_map.json",
    "tokenizer.json",
    SENTENCEPIECE,
    "tokenizer_config.json",
    VOCABULARY,
    NULL,
};

// Such a name cannot lead out of a folder.
static bool is_plain(const char *name) {
    return *name != '.' &&
           !name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.")];
}

bool moe_is_tiktoken_file(const char *name) {
    return strcmp(name, "tiktoken.model") == 0 ||
           (moe_name_ends(name, ".tiktoken") && is_plain(name));
}

bool moe_is_tokenizer_module(const char *name) {
    return moe_name_starts(name, "tokenization_") && moe_name_ends(name, ".py") &&
           !moe_name_ends(name, "_fast.py") && is_plain(name);
}

bool moe_is_vocabulary_file(const char *name) {
    return strcmp(name, "tokenizer.json") == 0 || strcmp(name, SENTENCEPIECE) == 0 ||
           moe_is_tiktoken_file(name);
}

bool moe_is_text_file(const char *name, bool has_tokenizer_json) {
    for (const char *const *file = moe_text_files; *file; file++)
        if (strcmp(name, *file) == 0)
            return !has_tokenizer_json || (*file != ADDED && *file != MERGES &&
                                           *file != SENTENCEPIECE && *file != VOCABULARY);
    return !has_tokenizer_json && (moe_is_tiktoken_file(name) || moe_is_tokenizer_module(name));
}

bool moe_is_image_settings(const char *name) {
    return strcmp(name, "preprocessor_config.json") == 0 ||
           strcmp(name, "processor_config.json") == 0 ||
           strcmp(name, "video_preprocessor_config.json") == 0;
}
