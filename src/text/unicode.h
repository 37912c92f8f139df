// Characters as `tokenizers` classes them, which depends on its Unicode version, not the system's.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

// The length of the longest start of `text` that is UTF-8.
size_t moe_utf8_valid_length(const char *text, size_t length);

// For valid UTF-8: the character at `*at`, or before it, moving `*at` over that character.
int32_t moe_utf8_next(const char *text, size_t *at);
int32_t moe_utf8_previous(const char *text, size_t *at);

void moe_utf8_append(moe_buffer *text, int32_t character);

bool moe_unicode_is_space(int32_t character);
bool moe_unicode_is_word(int32_t character);

// Appends, as ranges of a regular expression's class, the members of a general category such as
// "L" or "Nd" that the system's PCRE2 may be too old to know.
void moe_unicode_recent_members(const char *category, size_t length, moe_buffer *ranges);

// True for characters that normalization must leave alone, and never reach across.
bool moe_unicode_is_inert(int32_t character);
