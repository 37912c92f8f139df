// What goes to standard error, and Ctrl-C.
#pragma once

#include "moestream.h"

enum { EXIT_WRONG_CALL = 2, EXIT_INTERRUPTED = 130 };

// Both print one line and return the exit status.
int fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
int fail_with(const moe_error *error);

// Prints one line and exits with EXIT_WRONG_CALL.
_Noreturn void wrong_call(const char *format, ...) __attribute__((format(printf, 1, 2)));

// From any thread: prints the line unless the program has fallen silent, and interrupts its work.
void fail_for_good(const char *message);
// No further line is printed.
void fall_silent(void);

void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Shows progress, and from its first use turns Ctrl-C and SIGTERM into a cancellation. A second
// signal ends the program at once.
const moe_watcher *watcher(void);
bool interrupted(void);
// Sets those handlers again.
void catch_signals(void);
// Goes on after Ctrl-C as if there had been none. False after SIGTERM.
bool forgive_interrupt(void);

// Removes the progress bar, before other output.
void clear_progress(void);

// A size as text that lasts to the end of the enclosing block.
#define SIZE_TEXT(bytes) moe_format_size((size_t)(bytes), (char[24]){0})
