// The memory for preparing a prompt: its copies while it is read and rendered, and the tokenizer's.
// A plan sets some aside. A longer text borrows the rest from the cached experts, or is refused.
#pragma once

#include "base/error.h"
#include "base/numbers.h"

// What a plan sets aside for each position of the context, at a little over five bytes of text.
enum { MOE_PROMPT_BYTES_PER_POSITION = 128 };

typedef struct {
    const char *name; // for the message
    const char *text;
    size_t length;
    size_t set_aside;
    size_t memory; // the budget that is about to be asked for, or 0; it counts while none is loaded
    size_t bytes;  // in place of a text: what an image takes
} moe_text_claim;

// What parsing a request takes, `base64` bytes of which are images.
size_t moe_parsing_bytes(size_t length, size_t base64);

// `lent` is for moe_text_memory_return, once the text has been prepared.
bool moe_text_memory_borrow(const moe_text_claim *claim, size_t *lent, moe_error *error);
void moe_text_memory_return(size_t lent);
