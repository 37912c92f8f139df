// How ops find a row's sequence, and share rows among threads.
#pragma once

#include "backends/cpu/backend.h"
#include "ops/sliding_window.h"

const moe_span *moe_cpu_span_of(const moe_cpu *cpu, size_t row);

static inline size_t moe_span_position(const moe_span *span, size_t row) {
    return span->position + row - span->first_row;
}

// Where one head of one position lies in a sequence's KV cache.
static inline char *moe_kv_at(const moe_span *span, moe_kv cache, size_t value_bytes, size_t head,
                              size_t position) {
    if (cache.window)
        return moe_window_row(span, &cache, value_bytes, (uint32_t)head, (uint32_t)position);
    size_t row = head * MOE_PAGE_POSITIONS + position % MOE_PAGE_POSITIONS;
    return (char *)span->pages[position / MOE_PAGE_POSITIONS] + cache.offset +
           row * cache.width * value_bytes;
}

typedef void moe_head_task(const void *context, size_t row, size_t head);

// Runs `task` for every head of every row of `shape`: on the pool, unless the work is too little
// to repay waking it.
void moe_cpu_each_head(const moe_cpu *cpu, moe_view shape, moe_head_task *task,
                       const void *context);
