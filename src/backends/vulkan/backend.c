// The op table, the back end's life cycle, and the tables of a step.
#include <stdio.h>
#include <stdlib.h>

#include "backends/vulkan/ops.h"
#include "backends/vulkan/product.h"
#include "ops/selection.h"

bool moe_vk_check(moe_vk_gpu *gpu, VkResult result) {
    const char *name = gpu->base.name;
    switch (result) {
    case VK_SUCCESS:
        return true;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return moe_fail_memory(&gpu->error);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return moe_fail(
            &gpu->error, MOE_ERROR_DEVICE,
            "%s is out of memory; close other programs that use it, or lower moe_options.vram",
            name);
    case VK_ERROR_DEVICE_LOST:
        gpu->lost = true;
        return moe_fail(&gpu->error, MOE_ERROR_DEVICE,
                        "%s was lost: its driver reset it, or it was unplugged; load the model "
                        "again with a smaller moe_options.chunk, or with moe_options.device = cpu",
                        name);
    default:
        return moe_fail(&gpu->error, MOE_ERROR_DEVICE,
                        "%s failed with VkResult %d; try moe_options.device = cpu", name, result);
    }
}

bool moe_vk_supports(moe_vk_gpu *gpu, size_t needed, size_t most, const char *what) {
    return needed <= most ||
           moe_fail(&gpu->error, MOE_ERROR_UNSUPPORTED, "it needs %zu %s, and %s allows %zu",
                    needed, what, gpu->base.name, most);
}

bool moe_vk_scratch_holds(moe_vk_gpu *gpu, size_t bytes, const char *op) {
    return bytes <= gpu->scratch_bytes ||
           moe_fail(&gpu->error, MOE_ERROR_DEVICE,
                    "%s needs %zu bytes of workspace, but has %zu; use moe_options.device = cpu",
                    op, bytes, gpu->scratch_bytes);
}

static size_t pages_of(const moe_span *span) {
    return span->pages ? moe_ceil_div(span->position + span->rows, MOE_PAGE_POSITIONS) : 0;
}

static size_t table_bytes(const moe_limits *limits) {
    size_t pages = limits->spans * moe_ceil_div(limits->positions, MOE_PAGE_POSITIONS);
    return moe_round_up(
        (limits->spans + limits->rows) * sizeof(moe_vk_span) + pages * sizeof(uint64_t), 256);
}

static size_t scratch_bytes(const moe_limits *limits) {
    return moe_max(moe_max(moe_vk_matmul_scratch(limits), moe_vk_experts_scratch(limits)),
                   moe_max(moe_vk_attention_scratch(limits), moe_selection_bytes(limits)));
}

static size_t workspace_bytes(const moe_backend *backend, const moe_limits *limits) {
    (void)backend;
    return table_bytes(limits) + scratch_bytes(limits);
}

static void use_workspace(moe_backend *backend, const moe_limits *limits, void *workspace) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_run_chains(gpu);
    gpu->limits = *limits;
    gpu->tables = workspace;
    gpu->step = (moe_vk_step){.span_table =
                                  moe_vk_address(gpu, workspace, workspace_bytes(backend, limits))};
    gpu->scratch = gpu->step.span_table + table_bytes(limits);
    gpu->scratch_bytes = scratch_bytes(limits);
}

// The spans, a copy of each for each of its rows, and then their pages.
static void write_tables(moe_vk_gpu *gpu, moe_vk_span *table, size_t bytes) {
    const moe_vk_step *step = &gpu->step;
    moe_vk_span *rows = table + step->count;
    uint64_t *page = (uint64_t *)(rows + step->rows);
    for (size_t i = 0; i < step->count; i++) {
        const moe_span *span = &step->spans[i];
        table[i] = (moe_vk_span){.pages = step->span_table + (size_t)((char *)page - (char *)table),
                                 .recurrent = moe_vk_address(gpu, span->recurrent, 0),
                                 .next_recurrent = moe_vk_address(gpu, span->next_recurrent, 0),
                                 .first_row = (uint32_t)span->first_row,
                                 .rows = (uint32_t)span->rows,
                                 .position = (uint32_t)span->position,
                                 .block_distance = (uint32_t)span->block_distance};
        for (size_t row = 0; row < span->rows; row++)
            rows[span->first_row + row] = table[i];
        for (size_t index = 0; index < pages_of(span); index++)
            *page++ = moe_vk_address(gpu, span->pages[index], 0);
    }
    moe_vk_write(&gpu->base, gpu->tables, table, bytes);
}

static void begin(moe_backend *backend, const moe_span *spans, size_t count) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_run_chains(gpu);
    moe_vk_step *step = &gpu->step;
    *step = (moe_vk_step){spans, count, .span_table = step->span_table,
                          .row_table = step->span_table + count * sizeof(moe_vk_span)};
    size_t bytes = 0;
    for (const moe_span *span = spans; span < spans + count; span++) {
        step->rows = span->first_row + span->rows;
        step->positions = moe_max(step->positions, span->position + span->rows);
        bytes += sizeof(moe_vk_span) + pages_of(span) * sizeof(uint64_t);
    }
    bytes += step->rows * sizeof(moe_vk_span);
    if (!bytes || !moe_vk_supports(gpu, bytes, table_bytes(&gpu->limits), "bytes of page tables"))
        return;
    moe_vk_span *table = malloc(bytes);
    if (table)
        write_tables(gpu, table, bytes);
    else
        moe_fail_memory(&gpu->error);
    free(table);
}

static bool join(moe_backend *backend, moe_error *error) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_finish(gpu);
    moe_vk_finished(gpu, &gpu->uploads, gpu->uploads.submitted, true);
    if (!moe_failed(&gpu->error))
        return true;
    moe_error_record(error, gpu->error.status, "%s", gpu->error.message);
    if (!gpu->lost)
        gpu->error = (moe_error){0};
    return false;
}

static void close_device(moe_vk_gpu *gpu) {
    const moe_vk_api *vk = &gpu->vk;
    vk->DeviceWaitIdle(gpu->device);
    moe_vk_close_memory(gpu);
    moe_vk_close_pipelines(gpu);
    moe_vk_destroy_buffer(gpu, &gpu->staging);
    moe_vk_close_queue(gpu, &gpu->queue);
    moe_vk_close_queue(gpu, &gpu->uploads);
    vk->DestroyDevice(gpu->device, NULL);
}

void moe_vk_close(moe_vk_gpu *gpu) {
    if (gpu->device)
        close_device(gpu);
    free(gpu->blocks);
    free(gpu->pipelines);
    free(gpu->tasks);
    free(gpu->places);
    free(gpu);
}

static void destroy(moe_backend *backend) {
    moe_vk_api vk = moe_vk_of(backend)->vk;
    moe_vk_close(moe_vk_of(backend));
    vk.DestroyInstance(vk.instance, NULL);
}

static moe_ticket mark(moe_backend *backend) {
    return moe_vk_submit(moe_vk_of(backend));
}

// Only the CPU's share of the experts depends on it, and the CPU does not have these bits.
static double upload_seconds_per_byte(moe_backend *backend) {
    (void)backend;
    return 0;
}

#define ENTRY(name) .name = moe_vk_##name
#define SHAPE_CHECK(name) .name = moe_vk_check_##name

static const moe_ops OPS = {
    .destroy = destroy,
    .workspace_bytes = workspace_bytes,
    .use_workspace = use_workspace,
    .begin = begin,
    .join = join,
    ENTRY(allocate),
    ENTRY(release),
    ENTRY(write),
    ENTRY(read),
    ENTRY(copy),
    ENTRY(scale),
    ENTRY(clamp),
    ENTRY(add),
    ENTRY(add_bias),
    ENTRY(activate),
    ENTRY(gate),
    ENTRY(note_nonfinite),
    ENTRY(norm),
    ENTRY(matmul),
    ENTRY(matmul_heads),
    ENTRY(rope_angles),
    ENTRY(rope),
    ENTRY(kv_store),
    ENTRY(attention),
    ENTRY(route),
    ENTRY(experts),
    ENTRY(combine),
    ENTRY(scale_by_position),
    ENTRY(convolve),
    ENTRY(delta_rule),
    ENTRY(ssm_scan),
    ENTRY(pool_rows),
    ENTRY(quantize_kv),
    ENTRY(compressed_kv_store),
    ENTRY(select_rows),
    ENTRY(gather_streams),
    ENTRY(inject_streams),
    ENTRY(stream_shares),
    ENTRY(mix_streams),
    ENTRY(gate_streams),
    ENTRY(attend_streams),
};

static const moe_ops SHAPE_CHECKS = {
    SHAPE_CHECK(matmul),      SHAPE_CHECK(rope),        SHAPE_CHECK(kv_store),
    SHAPE_CHECK(attention),   SHAPE_CHECK(route),       SHAPE_CHECK(delta_rule),
    SHAPE_CHECK(ssm_scan),    SHAPE_CHECK(quantize_kv), SHAPE_CHECK(compressed_kv_store),
    SHAPE_CHECK(select_rows),
};

static const moe_device_io DEVICE_IO = {
    .mark = mark,
    .upload_seconds_per_byte = upload_seconds_per_byte,
    ENTRY(memory),
    ENTRY(pin),
    ENTRY(unpin),
    ENTRY(write_each),
    ENTRY(read_each),
    ENTRY(upload),
    ENTRY(uploaded),
    ENTRY(await),
    ENTRY(resident_experts),
};

static bool open_device(moe_vk_gpu *gpu) {
    VkDevice device;
    moe_vk_open_memory(gpu);
    if (!moe_vk_check(gpu, moe_vk_create_device(&gpu->vk, &gpu->adapter, &device)))
        return false;
    gpu->device = device;
    size_t staging = (size_t)MOE_VK_BATCHES * MOE_VK_STAGING_BYTES;
    return moe_vk_open_queue(gpu, &gpu->queue, gpu->adapter.family) &&
           moe_vk_open_queue(gpu, &gpu->uploads, gpu->adapter.upload_family) &&
           moe_vk_open_pipelines(gpu) &&
           moe_vk_check(gpu,
                        moe_vk_create_buffer(gpu, &gpu->staging, staging, MOE_VK_HOST_READS)) &&
           moe_vk_open_products(gpu);
}

moe_vk_gpu *moe_vk_open(const moe_vk_api *vk, const moe_vk_adapter *adapter,
                        moe_precision precision, moe_error *error) {
    moe_vk_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        moe_fail_memory(error);
        return NULL;
    }
    gpu->base = (moe_backend){.ops = &OPS,
                              .io = &DEVICE_IO,
                              .precision = precision,
                              .shape_checks = &SHAPE_CHECKS,
                              .queues_ops = true};
    snprintf(gpu->base.name, sizeof gpu->base.name, "%s (Vulkan)", adapter->name);
    gpu->vk = *vk;
    gpu->adapter = *adapter;
    if (open_device(gpu))
        return gpu;
    moe_error_record(error, gpu->error.status, "%s", gpu->error.message);
    moe_vk_close(gpu);
    return NULL;
}
