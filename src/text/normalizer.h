// The normalizer: a Unicode normal form, and SentencePiece's treatment of spaces.
#pragma once

#include "base/buffer.h"

// Which stretches of text between added tokens get a space in front.
typedef enum { MOE_PREPEND_NEVER, MOE_PREPEND_FIRST, MOE_PREPEND_ALWAYS } moe_prepend_scheme;

// Zeroed, it changes nothing. Any sequence of normal forms equals one of them.
typedef struct {
    bool decompose;
    bool compatibility; // the K of NFKC
    bool compose;
    bool escape_spaces;         // as "▁", after the normal form
    moe_prepend_scheme prepend; // left to the caller, who knows where a stretch begins
} moe_normalizer;

// Appends the normal form of valid UTF-8. Running out of memory shows in normal->failed.
void moe_normalize(moe_normalizer normalizer, const char *text, size_t length, moe_buffer *normal);
