// Opens the GPU, and holds the op table and the workspace.
#include <stdio.h>
#include <stdlib.h>

#include "backends/cuda/ops.cuh"
#include "ops/selection.h"

namespace moe {

bool check(gpu &g, cudaError_t result) {
    if (result == cudaSuccess)
        return true;
    if (result == cudaErrorMemoryAllocation)
        return moe_fail(
            &g.error, MOE_ERROR_DEVICE,
            "%s is out of memory; close other programs that use it, or lower moe_options.vram",
            g.base.name);
    return moe_fail(&g.error, MOE_ERROR_DEVICE, "%s failed: %s; try moe_options.device = cpu",
                    g.base.name, cudaGetErrorString(result));
}

bool fits(gpu &g, size_t needed, size_t most, const char *what) {
    return needed <= most ||
           moe_fail(&g.error, MOE_ERROR_UNSUPPORTED,
                    "%s: %zu, but the CUDA back end allows %zu; use moe_options.device = cpu", what,
                    needed, most);
}

bool supports(gpu &g, size_t needed, size_t most, const char *what) {
    return needed <= most ||
           moe_fail(&g.error, MOE_ERROR_UNSUPPORTED, "it needs %zu %s, and %s allows %zu", needed,
                    what, g.base.name, most);
}

void load_kernel(gpu &g, const void *kernel) {
    cudaFuncAttributes attributes;
    if (!check(g, cudaFuncGetAttributes(&attributes, kernel)))
        return;
    check(g, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  int(g.shared_limit - attributes.sharedSizeBytes)));
    // Code for an earlier GPU, which the driver may have compiled for this one, does not wait.
    g.queue.overlapping = attributes.ptxVersion >= 90;
}

namespace {

size_t page_table_bytes(size_t positions) {
    return moe_ceil_div(positions, MOE_PAGE_POSITIONS) * sizeof(void *);
}

size_t page_table_bytes(const moe_span &span) {
    return span.pages ? page_table_bytes(span.position + span.rows) : 0;
}

size_t span_table_bytes(const moe_limits &limits) {
    return moe_round_up(limits.spans * (sizeof(moe_span) + page_table_bytes(limits.positions)),
                        DEVICE_ALIGNMENT);
}

size_t scratch_bytes(const moe_backend *backend, const moe_limits &limits) {
    bool fast = backend->precision == MOE_PRECISION_FAST;
    size_t attention =
        moe_max(compressed_attention_scratch(limits), fast ? flash_attention_scratch(limits) : 0);
    size_t products = moe_max(product_scratch(limits), experts_scratch(limits));
    return moe_max(moe_max(products, moe_selection_bytes(&limits)), attention);
}

size_t workspace_bytes(const moe_backend *backend, const moe_limits *limits) {
    return span_table_bytes(*limits) + scratch_bytes(backend, *limits);
}

void use_workspace(moe_backend *backend, const moe_limits *limits, void *workspace) {
    gpu &g = enter(backend);
    g.span_memory = static_cast<char *>(workspace);
    g.span_bytes = span_table_bytes(*limits);
    g.scratch = g.span_memory + g.span_bytes;
    g.scratch_bytes = scratch_bytes(backend, *limits);
    g.queue.spare_bytes = limits->spare_bytes;
}

void begin(moe_backend *backend, const moe_span *spans, size_t count) {
    gpu &g = enter(backend);
    open_step(g, count ? spans[count - 1].first_row + spans[count - 1].rows : 0, count);
    g.step = {reinterpret_cast<const moe_span *>(g.span_memory), count};
    g.longest_span = g.positions = g.stale_slots = 0;
    size_t end = count * sizeof(moe_span);
    for (size_t i = 0; i < count; i++) {
        moe_span span = spans[i];
        g.longest_span = moe_max(g.longest_span, span.rows);
        g.positions = moe_max(g.positions, span.position + span.rows);
        g.stale_slots = moe_max(g.stale_slots, moe_window_stale_slots(&span, INT32_MAX));
        span.pages = reinterpret_cast<void *const *>(g.span_memory + end);
        end += page_table_bytes(spans[i]);
        moe_buffer_append(&g.tables, &span, sizeof span);
    }
    for (size_t i = 0; i < count; i++)
        if (spans[i].pages)
            moe_buffer_append(&g.tables, spans[i].pages, page_table_bytes(spans[i]));
    fits(g, end, g.span_bytes, "bytes of page tables");
    write_tables(g, g.span_memory);
}

void destroy(moe_backend *backend) {
    gpu &g = enter(backend);
    close_transfers(g);
    close_queue(g);
    moe_buffer_free(&g.tables);
    free(&g);
}

const moe_ops OPS = {
    .destroy = destroy,
    .allocate = allocate,
    .release = release,
    .workspace_bytes = workspace_bytes,
    .use_workspace = use_workspace,
    .write = write,
    .read = read,
    .begin = begin,
    .join = join,
    .copy = copy,
    .scale = scale,
    .clamp = clamp,
    .add = add,
    .add_bias = add_bias,
    .activate = activate,
    .gate = gate,
    .note_nonfinite = note_nonfinite,
    .norm = norm,
    .matmul = matmul,
    .matmul_heads = matmul_heads,
    .rope_angles = rope_angles,
    .rope = rope,
    .kv_store = kv_store,
    .attention = attention,
    .route = route,
    .experts = experts,
    .combine = combine,
    .scale_by_position = scale_by_position,
    .convolve = convolve,
    .delta_rule = delta_rule,
    .ssm_scan = ssm_scan,
    .pool_rows = pool_rows,
    .quantize_kv = quantize_kv,
    .compressed_kv_store = compressed_kv_store,
    .select_rows = select_rows,
    .compressed_attention = compressed_attention,
    .gather_streams = gather_streams,
    .inject_streams = inject_streams,
    .stream_shares = stream_shares,
    .mix_streams = mix_streams,
    .gate_streams = gate_streams,
    .attend_streams = attend_streams,
};

const moe_device_io DEVICE_IO = {
    .memory = memory,
    .pin = pin,
    .unpin = unpin,
    .write_each = write_each,
    .read_each = read_each,
    .mark = mark,
    .upload = upload,
    .uploaded = uploaded,
    .upload_seconds_per_byte = upload_seconds_per_byte,
    .await = await,
    .resident_experts = resident_experts,
};

bool count_devices(int *count, moe_error *error) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (!driver)
        return moe_fail(
            error, MOE_ERROR_DEVICE,
            "no NVIDIA driver is installed; install one, or use moe_options.device = cpu");
    cudaError_t result = cudaGetDeviceCount(count);
    if (result == cudaErrorInsufficientDriver)
        return moe_fail(error, MOE_ERROR_DEVICE,
                        "the NVIDIA driver supports CUDA %d, but this build needs CUDA %d; update "
                        "it, or use moe_options.device = cpu",
                        driver / 1000, CUDART_VERSION / 1000);
    if (result != cudaSuccess || !*count)
        return moe_fail(error, MOE_ERROR_DEVICE,
                        "no usable NVIDIA GPU: %s; use moe_options.device = cpu",
                        cudaGetErrorString(result ? result : cudaErrorNoDevice));
    return true;
}

unsigned attribute(gpu &g, cudaDeviceAttr which) {
    int value = 0;
    check(g, cudaDeviceGetAttribute(&value, which, g.device));
    return unsigned(value);
}

bool open_device(gpu &g) {
    cudaDeviceProp properties;
    snprintf(g.base.name, sizeof g.base.name, "GPU %d", g.device);
    if (!check(g, cudaGetDeviceProperties(&properties, g.device)))
        return false;
    snprintf(g.base.name, sizeof g.base.name, "%.95s", properties.name);
    if (properties.major < 8)
        return moe_fail(
            &g.error, MOE_ERROR_DEVICE,
            "%s has compute capability %d.%d, but 8.0 is needed; use moe_options.device = cpu",
            g.base.name, properties.major, properties.minor);
    g.multiprocessors = attribute(g, cudaDevAttrMultiProcessorCount);
    g.shared_limit = attribute(g, cudaDevAttrMaxSharedMemoryPerBlockOptin);
    g.shares_addresses = attribute(g, cudaDevAttrCanUseHostPointerForRegisteredMem);

    size_t free_before = free_without_context(g.device);
    if (!check(g, cudaSetDevice(g.device)))
        return false;
    // By default the context holds 1 KiB of stack for every thread that the GPU can run.
    // It is set only once, since another model's kernels may be using theirs.
    static const cudaError_t stack_freed = cudaDeviceSetLimit(cudaLimitStackSize, 0);
    check(g, stack_freed);
    for (auto open :
         {open_transfers, load_chains, load_rope, load_products, load_experts, load_attention,
          load_flash_attention, load_prefill_attention, load_convolve, load_delta_rule,
          load_segment_attention, load_compressed, load_selection, load_compressed_attention,
          load_hyper_connections, load_sliding_window, load_expert_activation})
        open(g);
    measure_context(g, free_before);
    if (moe_failed(&g.error))
        close_transfers(g);
    return !moe_failed(&g.error);
}

} // namespace
} // namespace moe

moe_backend *moe_cuda_create(moe_precision precision, moe_error *error) {
    int count = 0;
    if (!moe::count_devices(&count, error))
        return nullptr;
    auto *g = static_cast<moe::gpu *>(malloc(sizeof(moe::gpu)));
    if (!g) {
        (void)moe_fail_memory(error);
        return nullptr;
    }
    for (int device = 0; device < count; device++) {
        *g = {};
        g->base.ops = &moe::OPS;
        g->base.io = &moe::DEVICE_IO;
        g->base.precision = precision;
        g->base.shape_checks = moe::shape_checks();
        g->base.queues_ops = true;
        g->device = device;
        if (moe::open_device(*g))
            return &g->base;
    }
    moe_error_record(error, MOE_ERROR_DEVICE, "%s", g->error.message);
    free(g);
    return nullptr;
}
