// How ops find a row's sequence, and share rows among threads.
#pragma once

#include "backends/cpu/backend.h"
#include "ops/sliding_window.h"

const moe_span *moe_cpu_span_of(const moe_cpu *cpu, size_t row);

static inline size_t moe_span_position(const moe_span *span, size_t row) {
    return span->position + row - span->first_row;
}

// Where one head of one position lies in a sequence's KV cache.
static inline moe_kv_row moe_kv_at(const moe_span *span, moe_kv cache, moe_kv_type type,
                                   size_t head, size_t position) {
    return cache.window ? moe_window_row(span, &cache, type, (uint32_t)head, (uint32_t)position)
                        : moe_kv_page_row(span, &cache, type, head, position);
}

typedef void moe_head_task(const void *context, size_t row, size_t head);

// Runs `task` for every head of every row of `shape`: on the pool, unless the work is too little
// to repay waking it.
void moe_cpu_each_head(const moe_cpu *cpu, moe_view shape, moe_head_task *task,
                       const void *context);
