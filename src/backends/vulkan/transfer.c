// Copies between the host and the device: in order with the ops, or as uploads beside them.
#include <string.h>

#include "backends/vulkan/ops.h"

enum { STAGING_ALIGNMENT = 64 };

// The next part of a copy, which ends where a segment does.
static moe_vk_place device_part(moe_vk_gpu *gpu, const void *pointer, size_t bytes) {
    moe_vk_place place = moe_vk_place_of(gpu, pointer);
    if (!place.buffer)
        moe_fail(&gpu->error, MOE_ERROR_DEVICE, "a copy names memory that %s does not have",
                 gpu->base.name);
    place.left = moe_min(place.left, bytes);
    return place;
}

// A part of the open batch's staging memory, with no buffer after a failure.
static moe_vk_place stage(moe_vk_gpu *gpu, size_t bytes) {
    bytes = moe_min(bytes, MOE_VK_STAGING_BYTES);
    size_t taken = moe_round_up(bytes, STAGING_ALIGNMENT);
    if (!moe_vk_make_room(gpu, 0, taken))
        return (moe_vk_place){0};
    size_t offset =
        gpu->queue.submitted % MOE_VK_BATCHES * MOE_VK_STAGING_BYTES + gpu->batch.staging_bytes;
    gpu->batch.staging_bytes += taken;
    return (moe_vk_place){&gpu->staging, offset, bytes};
}

// Returns the bytes that both places have room for.
static size_t record_copy(moe_vk_gpu *gpu, VkCommandBuffer commands, moe_vk_place to,
                          moe_vk_place from) {
    VkBufferCopy region = {from.offset, to.offset, moe_min(to.left, from.left)};
    gpu->vk.CmdCopyBuffer(commands, from.buffer->handle, to.buffer->handle, 1, &region);
    return region.size;
}

void moe_vk_write(moe_backend *backend, void *to, const void *host, size_t bytes) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    for (size_t done = 0; done < bytes;) {
        moe_vk_place part = device_part(gpu, (char *)to + done, bytes - done);
        moe_vk_place staged = stage(gpu, part.left);
        if (!part.buffer || !staged.buffer)
            return;
        memcpy(gpu->staging.mapped + staged.offset, (const char *)host + done, staged.left);
        moe_vk_order(gpu, VK_PIPELINE_STAGE_TRANSFER_BIT);
        done += record_copy(gpu, gpu->batch.commands, part, staged);
    }
}

void moe_vk_read(moe_backend *backend, void *host, const void *from, size_t bytes) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    for (size_t done = 0, copied; done < bytes; done += copied) {
        moe_vk_place part = device_part(gpu, (const char *)from + done, bytes - done);
        moe_vk_place pinned = moe_vk_place_of(gpu, (char *)host + done);
        moe_vk_place to = pinned.buffer ? pinned : stage(gpu, part.left);
        if (!part.buffer || !to.buffer || (pinned.buffer && !moe_vk_make_room(gpu, 0, 0)))
            return;
        moe_vk_order(gpu, VK_PIPELINE_STAGE_TRANSFER_BIT);
        copied = record_copy(gpu, gpu->batch.commands, to, part);
        moe_vk_barrier(gpu, gpu->batch.commands, gpu->last_stage, VK_PIPELINE_STAGE_HOST_BIT);
        if (!moe_vk_finish(gpu))
            return;
        if (!pinned.buffer)
            memcpy((char *)host + done, gpu->staging.mapped + to.offset, copied);
    }
}

void moe_vk_write_each(moe_backend *backend, const moe_transfer *transfers, size_t count) {
    for (const moe_transfer *next = transfers; next < transfers + count; next++)
        moe_vk_write(backend, next->to, next->from, next->bytes);
}

void moe_vk_read_each(moe_backend *backend, const moe_transfer *transfers, size_t count) {
    for (const moe_transfer *next = transfers; next < transfers + count; next++)
        moe_vk_read(backend, next->to, next->from, next->bytes);
}

static void record_upload(moe_vk_gpu *gpu, VkCommandBuffer commands, const moe_transfer *transfer) {
    for (size_t done = 0; done < transfer->bytes;) {
        size_t left = transfer->bytes - done;
        moe_vk_place to = device_part(gpu, (char *)transfer->to + done, left);
        moe_vk_place from = device_part(gpu, (const char *)transfer->from + done, left);
        if (!to.buffer || !from.buffer)
            return;
        done += record_copy(gpu, commands, to, from);
    }
}

moe_ticket moe_vk_upload(moe_backend *backend, const moe_transfer *transfers, size_t count,
                         moe_ticket after) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    // From memory that could not be imported, they take their turn among the ops.
    if (count && !moe_vk_block_of(gpu, transfers->from)) {
        moe_vk_write_each(backend, transfers, count);
        return gpu->uploads.submitted;
    }
    VkCommandBuffer commands = moe_vk_begin_commands(gpu, &gpu->uploads);
    if (commands) {
        // An earlier upload may have gone to the same slot.
        moe_vk_barrier(gpu, commands, VK_PIPELINE_STAGE_TRANSFER_BIT,
                       VK_PIPELINE_STAGE_TRANSFER_BIT);
        for (size_t i = 0; i < count; i++)
            record_upload(gpu, commands, &transfers[i]);
        moe_vk_submit_commands(gpu, &gpu->uploads, &gpu->queue, after);
    }
    return gpu->uploads.submitted;
}

bool moe_vk_uploaded(moe_backend *backend, moe_ticket upload, bool wait) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    return moe_vk_finished(gpu, &gpu->uploads, upload, wait);
}

// A whole submission waits, so the ops that need not go ahead in one of their own.
void moe_vk_await(moe_backend *backend, moe_ticket upload) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    if (upload <= gpu->awaited)
        return;
    if (!moe_vk_finished(gpu, &gpu->uploads, upload, false))
        moe_vk_submit(gpu);
    gpu->awaited = upload;
}
