// Groups the tokens that differ only in case, accents, compatibility forms or white space.
#pragma once

#include "text/tokenizer.h"

// Writes the class of each id below `count`, numbered in order of first appearance, and returns
// how many classes there are; 0 on failure.
size_t moe_token_classes(const moe_tokenizer *tokenizer, uint32_t *classes, size_t count,
                         moe_error *error);
