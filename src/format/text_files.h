// The files beside a model's weights that moestream reads: its config, tokenizer and templates.
// A download fetches just these, and a packed folder has copies of them.
#pragma once

#include <stdbool.h>

// The only subfolders that hold any.
#define MOE_POOLING_FOLDER "1_Pooling"
#define MOE_TEMPLATES_FOLDER "additional_chat_templates"

// An embedding model's, as sentence-transformers writes them.
#define MOE_MODULES_FILE "modules.json"
#define MOE_INPUT_SETTINGS_FILE "sentence_bert_config.json"
#define MOE_POOLING_FILE MOE_POOLING_FOLDER "/config.json"

// Those that have fixed names, sorted, and then NULL.
extern const char *const moe_text_files[];

// Each publisher has its own names for these two. The module is only read, for its split pattern.
bool moe_is_tiktoken_file(const char *name);
bool moe_is_tokenizer_module(const char *name);

// Whether the file holds a tokenizer's whole vocabulary, merges and all.
bool moe_is_vocabulary_file(const char *name);

// The other forms of a tokenizer count only in a model that has no tokenizer.json.
bool moe_is_text_file(const char *name, bool has_tokenizer_json);

// How images are prepared for a vision tower.
bool moe_is_image_settings(const char *name);
