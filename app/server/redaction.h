// Redaction: clients are not told where this machine keeps its files.
#pragma once

#include <stddef.h>

// Notes a folder or file, if there is one, before any request is answered. The string must last.
void redact_path(const char *path);

// Cuts each such path in the message, and any other absolute one, to its last part.
char *redact(char *message);
