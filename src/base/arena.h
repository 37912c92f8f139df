// Many small allocations that are freed together. A zeroed arena is ready to use.
#pragma once

#include <stddef.h>

typedef struct {
    struct moe_arena_block *blocks;
    size_t bytes; // taken from the system so far
} moe_arena;

// Zeroed and 16-byte aligned. All three return NULL when memory runs out.
void *moe_arena_alloc(moe_arena *arena, size_t count, size_t size);
char *moe_arena_text(moe_arena *arena, const char *text, size_t length);
char *moe_arena_printf(moe_arena *arena, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void moe_arena_free(moe_arena *arena);
