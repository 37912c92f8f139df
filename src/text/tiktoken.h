// tiktoken's files: a token in base64 and its rank on each line. The split pattern is not there,
// but in the Python module that a model ships beside it.
#pragma once

#include "text/parts.h"

// Also indexes the vocabulary.
bool moe_tokenizer_read_tiktoken(moe_tokenizer *tokenizer, const char *text, moe_text_span all,
                                 moe_error *error);

// Reads the pattern from a module's source, which ends in a zero byte and is never run. False
// unless it is assigned as raw strings, one after another or joined by "|".
bool moe_tiktoken_find_pattern(const char *source, moe_buffer *pattern);

// Whether the module normalizes a text before it splits it.
bool moe_tiktoken_uses_nfc(const char *source);
