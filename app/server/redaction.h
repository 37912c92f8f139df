// Redaction: clients are not told where this machine keeps its files.
#pragma once

#include <stdbool.h>

// Notes a model's folder or file, or another whose last part may be shown. NULL will do. False
// without memory.
bool redact_path(const char *path);
// The same for the folders that the environment names as the places of models and caches.
bool redact_usual_folders(void);

// Cuts each such path in the message, and any other absolute one, to its last part. A file in a
// noted folder keeps that folder's name.
char *redact(char *message);
