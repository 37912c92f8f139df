#include "text/spelling.h"

#include <stdlib.h>
#include <string.h>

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

void moe_spell_bytes(const char *bytes, size_t length, moe_buffer *spelling) {
    for (size_t i = 0; i < length; i++)
        moe_utf8_append(spelling, character_of((uint8_t)bytes[i]));
}

bool moe_unspell_bytes(const char *spelling, size_t length, moe_buffer *bytes) {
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

enum { METASPACE_BYTES = sizeof MOE_METASPACE - 1 };

bool moe_unspell_characters(const char *spelling, size_t length, moe_buffer *bytes) {
    moe_buffer_truncate(bytes, 0);
    moe_buffer_append(bytes, spelling, length);
    if (bytes->failed)
        return false;
    size_t count = 0;
    for (size_t at = 0; at < length; count++) {
        bool space = length - at >= METASPACE_BYTES &&
                     memcmp(spelling + at, MOE_METASPACE, METASPACE_BYTES) == 0;
        bytes->data[count] = (char)(space ? ' ' : spelling[at]);
        at += space ? METASPACE_BYTES : 1;
    }
    moe_buffer_truncate(bytes, count);
    return true;
}

void moe_escape_spaces(moe_buffer *text, size_t from) {
    size_t unread = text->length;
    for (size_t at = from; at < unread; at++)
        if (text->data[at] == ' ')
            moe_buffer_append(text, MOE_METASPACE, METASPACE_BYTES - 1); // only for the room
    for (size_t written = text->length; !text->failed && written > unread;) {
        char byte = text->data[--unread];
        size_t size = byte == ' ' ? METASPACE_BYTES : 1;
        written -= size;
        memcpy(text->data + written, byte == ' ' ? MOE_METASPACE : &byte, size);
    }
}

int moe_fallback_byte(const char *spelling, size_t length) {
    if (length != strlen("<0x00>") || memcmp(spelling, "<0x", 3) != 0 || spelling[5] != '>')
        return -1;
    char digits[] = {spelling[3], spelling[4], 0};
    return strspn(digits, "0123456789ABCDEF") == 2 ? (int)strtol(digits, NULL, 16) : -1;
}
