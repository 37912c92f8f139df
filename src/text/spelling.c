#include "text/spelling.h"

#include "text/unicode.h"

// Printable Latin-1 spells itself. The rest, in order, take the characters from U+0100 on:
// 0x00 to 0x20, 0x7F to 0xA0, and the soft hyphen.
enum { LOW = 0x100, HIGH = LOW + 0x21, SOFT_HYPHEN = HIGH + 0x22 };

static int character_of(int byte) {
    return byte <= 0x20                   ? LOW + byte
           : byte >= 0x7F && byte <= 0xA0 ? HIGH + byte - 0x7F
           : byte == 0xAD                 ? SOFT_HYPHEN
                                          : byte;
}

static int byte_of(int character) {
    return character < LOW            ? (character_of(character) == character ? character : -1)
           : character < HIGH         ? character - LOW
           : character < SOFT_HYPHEN  ? character - HIGH + 0x7F
           : character == SOFT_HYPHEN ? 0xAD
                                      : -1;
}

void moe_spell(const char *bytes, size_t length, moe_buffer *spelling) {
    for (size_t i = 0; i < length; i++)
        moe_utf8_append(spelling, character_of((uint8_t)bytes[i]));
}

bool moe_unspell(const char *spelling, size_t length, moe_buffer *bytes) {
    moe_buffer_truncate(bytes, 0);
    moe_buffer_append(bytes, spelling, length);
    if (bytes->failed)
        return false;
    size_t count = 0;
    for (size_t at = 0; at < length;) {
        int character = (uint8_t)spelling[at++];
        if (character >= 0x80) {
            if (character < 0xC2 || character > 0xC5 || at == length ||
                (spelling[at] & 0xC0) != 0x80)
                return false;
            character = (character & 0x1F) << 6 | (spelling[at++] & 0x3F);
        }
        int byte = byte_of(character);
        if (byte < 0)
            return false;
        bytes->data[count++] = (char)byte;
    }
    moe_buffer_truncate(bytes, count);
    return true;
}
