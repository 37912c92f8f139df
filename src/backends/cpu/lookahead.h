// Software prefetch, spread over the arithmetic: lines that are asked for all at once stall it.
#pragma once

#include <stdint.h>

#include "base/numbers.h"

enum { MOE_CACHE_LINE = 64 };

// Asks for bytes that need not exist, and will soon be used.
static inline void moe_prefetch(const void *from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += MOE_CACHE_LINE)
        __builtin_prefetch((const char *)from + done);
}

// Memory to bring into the second-level cache, an instalment at a time.
typedef struct {
    const char *next, *end;
    size_t instalment; // in bytes
} moe_lookahead;

static inline moe_lookahead moe_lookahead_of(const void *from, size_t bytes, size_t instalments) {
    if (!bytes)
        return (moe_lookahead){0};
    return (moe_lookahead){from, (const char *)from + bytes, moe_ceil_div(bytes, instalments)};
}

// What is left of it, in so many instalments.
static inline moe_lookahead moe_lookahead_in(moe_lookahead ahead, size_t instalments) {
    return moe_lookahead_of(ahead.next, (size_t)(ahead.end - ahead.next), instalments);
}

static inline __attribute__((always_inline)) void moe_fetch_instalment(moe_lookahead *ahead) {
    if (ahead->next >= ahead->end)
        return;
    uintptr_t line = moe_round_up((uintptr_t)ahead->next, MOE_CACHE_LINE);
    ahead->next += ahead->instalment;
    _Pragma("GCC unroll 1") for (; line < (uintptr_t)ahead->next; line += MOE_CACHE_LINE)
        __builtin_prefetch((const void *)line, 0, 2); // NOLINT(performance-no-int-to-ptr)
}
