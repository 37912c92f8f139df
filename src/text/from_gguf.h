// The tokenizer that a GGUF file carries.
#pragma once

#include "format/gguf_vocabulary.h"
#include "text/tokenizer.h"

// Keeps nothing of `gguf`. `name` is for messages.
moe_tokenizer *moe_tokenizer_from_gguf(const moe_gguf_vocabulary *gguf, const char *name,
                                       moe_error *error);
