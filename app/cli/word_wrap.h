// Word wrap for text that arrives in pieces. A word is held back until it ends. Fenced code is left
// as it is, so that it can be copied.
#pragma once

#include <stdbool.h>
#include <stdio.h>

// Set `out` and `columns` in a zeroed one. With no columns, the text passes straight through.
typedef struct {
    FILE *out;
    size_t columns;
    size_t column;  // of the cursor
    size_t blanks;  // held back before the word
    char word[256]; // a longer one is written in parts
    size_t length, width;
    size_t backticks; // that the line has begun with
    bool line_begun;  // with anything but blanks and backticks
    bool in_code;
} word_wrap;

// Takes whole UTF-8 characters.
void wrap_text(word_wrap *self, const char *text, size_t length);
// Writes the word that is held back.
void wrap_flush(word_wrap *self);
