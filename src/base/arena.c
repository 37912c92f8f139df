#include "base/arena.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { ALIGNMENT = 16, BLOCK_BYTES = 65536 };

struct moe_arena_block {
    struct moe_arena_block *next;
    size_t used, capacity;
    _Alignas(ALIGNMENT) unsigned char data[];
};

void *moe_arena_alloc(moe_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    bytes = moe_round_up(bytes, ALIGNMENT);
    struct moe_arena_block *block = arena->blocks;
    if (!block || block->capacity - block->used < bytes) {
        // A large request gets a block of its own behind the open one, whose rest stays usable.
        int alone = block && bytes > BLOCK_BYTES / 4;
        struct moe_arena_block **link = alone ? &block->next : &arena->blocks;
        size_t capacity = alone ? bytes : moe_max(bytes, BLOCK_BYTES);
        block = calloc(1, sizeof *block + capacity);
        if (!block)
            return NULL;
        block->capacity = capacity;
        block->next = *link;
        *link = block;
        arena->bytes += sizeof *block + capacity;
    }
    block->used += bytes;
    return block->data + block->used - bytes;
}

char *moe_arena_text(moe_arena *arena, const char *text, size_t length) {
    char *copy = moe_arena_alloc(arena, length + 1, 1);
    if (copy && length)
        memcpy(copy, text, length);
    return copy;
}

char *moe_arena_printf(moe_arena *arena, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return NULL;
    char *copy = moe_arena_text(arena, text, (size_t)length);
    free(text);
    return copy;
}

void moe_arena_free(moe_arena *arena) {
    while (arena->blocks) {
        struct moe_arena_block *next = arena->blocks->next;
        free(arena->blocks);
        arena->blocks = next;
    }
    arena->bytes = 0;
}
