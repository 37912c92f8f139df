#include "redaction.h"

#include <string.h>

#include "base/numbers.h"

// The folders that hold the model, its mirrors and its chat template, each with its slash. They may
// be relative or have blanks in them, so their looks would not give them away.
static struct {
    const char *text;
    size_t length;
} parents[16];
static size_t parent_count;

void redact_path(const char *path) {
    if (!path || parent_count == MOE_COUNT(parents))
        return;
    size_t length = strlen(path);
    while (length && path[length - 1] == '/')
        length--;
    while (length && path[length - 1] != '/')
        length--;
    parents[parent_count].text = path;
    parents[parent_count++].length = length;
}

// Of the folders that a path at `at` begins with; 0 if there is no path.
static size_t folders_length(const char *at) {
    size_t known = 0;
    for (size_t i = 0; i < parent_count; i++)
        if (strncmp(at, parents[i].text, parents[i].length) == 0)
            known = moe_max(known, parents[i].length);
    if (known)
        return known;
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
