// The files beside a model's weights that moestream reads: its config, tokenizer and templates.
// A download fetches just these, and a packed folder has copies of them.
#pragma once

#include <stdbool.h>

// The only subfolder that holds any.
#define MOE_TEMPLATES_FOLDER "additional_chat_templates"

// Their names, sorted, and then NULL.
extern const char *const moe_text_files[];

// The older form of a tokenizer counts only in a model that has no tokenizer.json.
bool moe_is_text_file(const char *name, bool has_tokenizer_json);
