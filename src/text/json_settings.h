// The members of tokenizer.json other than its vocabulary and merges.
#pragma once

#include "base/json.h"
#include "text/parts.h"

// Before the vocabulary is read: the model's options, the normalizer and the pre-tokenizer.
bool moe_tokenizer_read_pipeline(moe_tokenizer *tokenizer, const json_object *root,
                                 moe_error *error);

// After it: the unknown token, the added tokens and the post-processor.
bool moe_tokenizer_read_extras(moe_tokenizer *tokenizer, const json_object *root, moe_error *error);

// One entry of a list of added tokens, for moe_tokenizer_find_or_add.
bool moe_tokenizer_read_added(moe_tokenizer *tokenizer, const json_object *entry, int64_t new_id,
                              moe_error *error);
