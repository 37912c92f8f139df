// Growing bytes. Zeroed, it is empty; a failure to grow is remembered, and checked once at the end.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char *data; // NULL while nothing was added; otherwise a zero follows the bytes
    size_t length, capacity;
    bool failed;
} buffer;

void buffer_add(buffer *self, const void *bytes, size_t length);
void buffer_add_text(buffer *self, const char *text);
void buffer_print(buffer *self, const char *format, ...) __attribute__((format(printf, 2, 3)));
void buffer_free(buffer *self);
