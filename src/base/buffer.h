// Growing text and arrays.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// A zeroed buffer is empty. Once it holds anything, `data` also ends in a zero byte. Running out
// of memory sticks in `failed`, so a run of appends needs one check.
typedef struct {
    char *data;
    size_t length, capacity;
    bool failed;
} moe_buffer;

void moe_buffer_append(moe_buffer *buffer, const void *bytes, size_t length);
void moe_buffer_text(moe_buffer *buffer, const char *text);
void moe_buffer_printf(moe_buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void moe_buffer_truncate(moe_buffer *buffer, size_t length);
void moe_buffer_free(moe_buffer *buffer);

// Makes room for `needed` items in the heap array whose pointer is at `array`. On failure the
// array is as it was.
bool moe_reserve(void *array, size_t *capacity, size_t needed, size_t item_size);
