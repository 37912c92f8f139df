// What rank 0 must know of all the layers, wherever they run.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    bool recurrent; // some state cannot be cut back
    bool streams;   // some experts do not fit in memory

    size_t head_drafts; // the most that the draft head gives in a row; 0 without one
    size_t head_block;  // positions past a sequence's end that it may write
    bool has_noise_token;
    size_t noise_token;
} moe_traits;

// Adds those of the next rank, of which only the last has a head.
static inline void moe_traits_merge(moe_traits *all, const moe_traits *next) {
    moe_traits merged = *next;
    merged.recurrent |= all->recurrent;
    merged.streams |= all->streams;
    *all = merged;
}
