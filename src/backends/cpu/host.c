#include "backends/cpu/host.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cpu/attention/plan.h"
#include "backends/cpu/matmul/matmul.h"
#include "backends/cpu/quantized_kv/block.h"
#include "base/numbers.h"
#include "base/platform.h"
#include "ops/selection.h"

void moe_cpu_destroy(moe_backend *backend) {
    free(backend);
}

void *moe_cpu_allocate(moe_backend *backend, size_t bytes) {
    (void)backend;
    return moe_map_pages(bytes);
}

void moe_cpu_release(moe_backend *backend, void *block, size_t bytes) {
    (void)backend;
    moe_unmap_pages(block, bytes);
}

size_t moe_cpu_workspace_bytes(const moe_backend *backend, const moe_limits *limits) {
    const moe_cpu *cpu = (const moe_cpu *)backend;
    if (cpu->integers_only)
        return moe_cpu_matmul_workspace(backend, limits);
    size_t threads = moe_pool_threads(cpu->pool);
    size_t quantized =
        threads * moe_quantized_thread_bytes(limits->quantized_heads, limits->quantized_width) +
        moe_selection_bytes(limits);
    return moe_max(moe_max(moe_cpu_matmul_workspace(backend, limits), quantized),
                   moe_max(moe_attention_workspace(limits, threads),
                           threads * moe_cpu_route_bytes(limits->experts)));
}

void moe_cpu_use_workspace(moe_backend *backend, const moe_limits *limits, void *workspace) {
    moe_cpu *cpu = moe_cpu_of(backend);
    cpu->limits = *limits;
    cpu->workspace = workspace;
    cpu->workspace_bytes = moe_cpu_workspace_bytes(backend, limits);
}

void moe_cpu_transfer(moe_backend *backend, void *to, const void *from, size_t bytes) {
    (void)backend;
    if (bytes)
        memcpy(to, from, bytes);
}

void moe_cpu_begin(moe_backend *backend, const moe_span *spans, size_t count) {
    moe_cpu_of(backend)->spans = spans;
    moe_cpu_of(backend)->span_count = count;
}

bool moe_cpu_join(moe_backend *backend, moe_error *error) {
    moe_error *first = &moe_cpu_of(backend)->error;
    if (!moe_failed(first))
        return true;
    moe_error_record(error, first->status, "%s", first->message);
    *first = (moe_error){0};
    return false;
}

bool moe_cpu_workspace_holds(moe_cpu *cpu, size_t bytes, const char *op) {
    return bytes <= cpu->workspace_bytes ||
           moe_fail(&cpu->error, MOE_ERROR_ARGUMENT,
                    "%s needs %zu bytes of workspace and has %zu; raise the back end's limits", op,
                    bytes, cpu->workspace_bytes);
}
