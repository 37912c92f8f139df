#include "redaction.h"

#include <string.h>

// The folder that holds the model, with its slash. It may be relative or have blanks in it, so its
// looks would not give it away.
static struct {
    const char *text;
    size_t length;
} parent;

void redact_path(const char *path) {
    size_t length = strlen(path);
    while (length && path[length - 1] == '/')
        length--;
    while (length && path[length - 1] != '/')
        length--;
    parent.text = path;
    parent.length = length;
}

// Of the folders that a path at `at` begins with; 0 if there is no path.
static size_t folders_length(const char *at) {
    if (parent.length && strncmp(at, parent.text, parent.length) == 0)
        return parent.length;
    size_t length = *at == '/' ? strcspn(at, " ") : 0;
    while (length && at[length - 1] != '/')
        length--;
    return length > 1 ? length : 0;
}

char *redact(char *message) {
    char *out = message;
    for (const char *at = message; *at;) {
        if (out == message || strchr(" ('", out[-1]))
            at += folders_length(at);
        if (*at)
            *out++ = *at++;
    }
    *out = '\0';
    return message;
}
