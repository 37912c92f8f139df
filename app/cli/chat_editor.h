// The lines of a chat: edited at a terminal, with history, or else as they come.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct editor editor;

// NULL when memory runs out.
editor *editor_open(void);
void editor_close(editor *lines);

// The next line without its end, valid until the next call; a paste may hold several. Empty after
// Ctrl-C, and NULL at the end of the input. A line that is `continued` from the last has another
// prompt.
const char *editor_read(editor *lines, bool continued);

// How many lines were too long for the budget, and came empty after an error.
size_t editor_refusals(const editor *lines);
