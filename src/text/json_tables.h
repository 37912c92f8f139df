// Reads a vocabulary and its merges straight from JSON text. As json-c trees they would take ten
// times the file's size, and most of the time to the first token.
#pragma once

#include "text/bpe.h"

// Where the member `key` has its value, in the object that starts `within`. The span is empty if
// there is no such member, or the text is damaged.
moe_text_span moe_json_locate(const char *text, moe_text_span within, const char *key);

// {"token": id, ...}. Also indexes the vocabulary.
bool moe_json_read_vocabulary(const char *text, moe_text_span span, moe_vocabulary *vocabulary,
                              moe_error *error);

// ["left right", ...] or [["left", "right"], ...]
bool moe_json_read_merges(const char *text, moe_text_span span, moe_bpe *bpe,
                          moe_vocabulary *vocabulary, moe_error *error);
