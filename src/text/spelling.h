// Byte-level vocabularies spell each byte as one printable character: a space is "Ġ".
#pragma once

#include "base/buffer.h"

void moe_spell(const char *bytes, size_t length, moe_buffer *spelling);

// Replaces the contents of `bytes`. False if some character spells no byte, or memory ran out.
bool moe_unspell(const char *spelling, size_t length, moe_buffer *bytes);
