// Keeps control characters, and so escape sequences, from reaching a terminal. Replies, templates,
// names and the errors that quote them all come from a model's files, and could otherwise retitle
// the window, write to the clipboard or redraw the screen.
#pragma once

#include <stdbool.h>
#include <stdio.h>

// From now on `stderr`, and `stdout` if it is a terminal, drop DEL and every C0 and C1 control but
// the tab and the line feed, and write U+FFFD for what is not UTF-8. Standard error is filtered
// even in a pipe, since mpirun and service managers pass it on. False when memory runs out.
bool filter_controls(void);

// The stream behind `stdout` or `stderr`, for the program's own escape sequences. Flush it before
// the filtered one is used again.
FILE *unfiltered(FILE *stream);

void send_escape(FILE *stream, const char *sequence);
