// The ops that are the same code on every instruction set.
#pragma once

#include "backends/cpu/backend.h"

void moe_cpu_destroy(moe_backend *backend);
void *moe_cpu_allocate(moe_backend *backend, size_t bytes);
void moe_cpu_release(moe_backend *backend, void *block, size_t bytes);
size_t moe_cpu_workspace_bytes(const moe_backend *backend, const moe_limits *limits);
void moe_cpu_use_workspace(moe_backend *backend, const moe_limits *limits, void *workspace);
void moe_cpu_transfer(moe_backend *backend, void *to, const void *from, size_t bytes);
void moe_cpu_begin(moe_backend *backend, const moe_span *spans, size_t count);
bool moe_cpu_join(moe_backend *backend, moe_error *error);

// The bytes of workspace that one thread needs in `route`.
static inline size_t moe_cpu_route_bytes(size_t experts) {
    return (experts + 15) / 16 * 16 * (sizeof(float) + 2 * sizeof(uint64_t));
}
