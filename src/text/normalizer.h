// The four Unicode normal forms.
#pragma once

#include "base/buffer.h"

// Zeroed, it changes nothing. Any sequence of forms equals one of them.
typedef struct {
    bool decompose;
    bool compatibility; // the K of NFKC
    bool compose;
} moe_normalizer;

// Appends the normal form of valid UTF-8. Running out of memory shows in normal->failed.
void moe_normalize(moe_normalizer normalizer, const char *text, size_t length, moe_buffer *normal);
