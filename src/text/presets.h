// The normalizer and pre-tokenizer of well-known tokenizers, for files that only name them.
#pragma once

#include "text/parts.h"

// `name` is a value of GGUF's tokenizer.ggml.pre. Also tells whether such models expect BOS.
bool moe_tokenizer_use_preset(moe_tokenizer *tokenizer, const char *name, bool *add_bos,
                              moe_fault *fault);
