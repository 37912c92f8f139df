#include "buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void buffer_add(buffer *self, const void *bytes, size_t length) {
    if (self->failed)
        return;
    if (length >= self->capacity - self->length) {
        size_t capacity = self->length + length + self->capacity / 2 + 64;
        char *grown = realloc(self->data, capacity);
        self->failed = !grown;
        if (!grown)
            return;
        self->data = grown;
        self->capacity = capacity;
    }
    if (length)
        memcpy(self->data + self->length, bytes, length);
    self->length += length;
    self->data[self->length] = '\0';
}

void buffer_add_text(buffer *self, const char *text) {
    buffer_add(self, text, strlen(text));
}

void buffer_print(buffer *self, const char *format, ...) {
    char *text;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&text, format, values);
    va_end(values);
    if (length < 0) {
        self->failed = true;
        return;
    }
    buffer_add(self, text, (size_t)length);
    free(text);
}

void buffer_free(buffer *self) {
    free(self->data);
    *self = (buffer){0};
}
