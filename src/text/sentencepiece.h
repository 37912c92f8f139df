// SentencePiece's tokenizer.model: a protocol buffer that holds the tokens and their scores.
#pragma once

#include "base/json.h"
#include "text/parts.h"

// False for a tiktoken file, which may have the same name.
bool moe_is_sentencepiece(const char *bytes, size_t length);

// `config` is tokenizer_config.json, or NULL. Control tokens that it lists are left to the caller.
bool moe_tokenizer_read_sentencepiece(moe_tokenizer *tokenizer, const char *bytes, size_t length,
                                      const json_object *config, moe_error *error);
