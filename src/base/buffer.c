#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

bool moe_reserve(void *array, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return true;
    size_t grown = moe_max(moe_max(needed, *capacity * 2), 16), bytes;
    if (__builtin_mul_overflow(grown, item_size, &bytes))
        return false;
    void *items;
    memcpy(&items, array, sizeof items);
    items = realloc(items, bytes);
    if (!items)
        return false;
    memcpy(array, &items, sizeof items);
    *capacity = grown;
    return true;
}

void moe_buffer_append(moe_buffer *buffer, const void *bytes, size_t length) {
    if (buffer->failed ||
        !moe_reserve(&buffer->data, &buffer->capacity, buffer->length + length + 1, 1)) {
        buffer->failed = true;
        return;
    }
    if (length)
        memcpy(buffer->data + buffer->length, bytes, length);
    buffer->length += length;
    buffer->data[buffer->length] = '\0';
}

void moe_buffer_text(moe_buffer *buffer, const char *text) {
    moe_buffer_append(buffer, text, strlen(text));
}

void moe_buffer_printf(moe_buffer *buffer, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    moe_buffer_append(buffer, text, (size_t)length);
    free(text);
}

void moe_buffer_truncate(moe_buffer *buffer, size_t length) {
    if (length < buffer->length) {
        buffer->length = length;
        buffer->data[length] = '\0';
    }
}

void moe_buffer_free(moe_buffer *buffer) {
    free(buffer->data);
    *buffer = (moe_buffer){0};
}
