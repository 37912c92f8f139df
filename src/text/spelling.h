// How a vocabulary spells the bytes of its tokens.
#pragma once

#include "base/buffer.h"

#define MOE_METASPACE "\xE2\x96\x81" // ▁

typedef enum {
    MOE_BYTE_LEVEL, // each byte is one printable character: a space is "Ġ"
    MOE_CHARACTERS, // as in SentencePiece: text is itself, but for "▁", which is a space
} moe_vocabulary_spelling;

void moe_spell_bytes(const char *bytes, size_t length, moe_buffer *spelling);

// These replace the contents of `bytes`. False if some character spells no byte, or memory ran out.
bool moe_unspell_bytes(const char *spelling, size_t length, moe_buffer *bytes);
bool moe_unspell_characters(const char *spelling, size_t length, moe_buffer *bytes);

// Puts "▁" in place of each space from byte `from` on.
void moe_escape_spaces(moe_buffer *text, size_t from);

// The byte that a token such as <0x0A> stands for, or -1.
int moe_fallback_byte(const char *spelling, size_t length);
