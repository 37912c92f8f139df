// An open-addressed hash index into an array that its owner keeps, and compares keys in.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct {
    uint32_t *slots; // an index plus one, or zero
    size_t mask;
} moe_hash_slots;

// Empty, with room for `count` items at no more than two thirds full.
static inline bool moe_hash_slots_create(moe_hash_slots *index, size_t count) {
    size_t size = 2;
    while (size <= count + count / 2)
        size *= 2;
    *index = (moe_hash_slots){calloc(size, sizeof *index->slots), size - 1};
    return index->slots;
}
