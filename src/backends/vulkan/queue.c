// Recording and submitting. Dispatches gather in a batch until the host needs a result, or until
// there are enough for the device to go on with: a submission costs as much as a dozen of them.
#include <string.h>

#include "backends/vulkan/gpu.h"
#include "base/platform.h"

// A dispatch is one unit of work, and one more for every so many rows. Long batches are cut short,
// since drivers reset a device that spends seconds on one.
enum { FIRST_BATCH_WORK = 16, BATCH_WORK = 64, ROWS_OF_WORK = 256, ARGUMENT_ALIGNMENT = 256 };

// A sleeping thread wakes later than a short step ends.
static const double SPIN_SECONDS = 0.005;

bool moe_vk_open_queue(moe_vk_gpu *gpu, moe_vk_queue *queue, uint32_t family) {
    const moe_vk_api *vk = &gpu->vk;
    vk->GetDeviceQueue(gpu->device, family, 0, &queue->handle);
    VkSemaphoreTypeCreateInfo timeline = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                          .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo semaphore = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &timeline, 0};
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                    VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, family};
    if (!moe_vk_check(gpu, vk->CreateSemaphore(gpu->device, &semaphore, NULL, &queue->progress)) ||
        !moe_vk_check(gpu, vk->CreateCommandPool(gpu->device, &pool, NULL, &queue->pool)))
        return false;
    VkCommandBufferAllocateInfo buffers = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL,
                                           queue->pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                           MOE_VK_BATCHES};
    return moe_vk_check(gpu, vk->AllocateCommandBuffers(gpu->device, &buffers, queue->commands));
}

void moe_vk_close_queue(moe_vk_gpu *gpu, moe_vk_queue *queue) {
    gpu->vk.DestroyCommandPool(gpu->device, queue->pool, NULL);
    gpu->vk.DestroySemaphore(gpu->device, queue->progress, NULL);
}

static bool poll_progress(moe_vk_gpu *gpu, moe_vk_queue *queue) {
    return !gpu->lost && moe_vk_check(gpu, gpu->vk.GetSemaphoreCounterValue(
                                               gpu->device, queue->progress, &queue->finished));
}

bool moe_vk_finished(moe_vk_gpu *gpu, moe_vk_queue *queue, moe_ticket ticket, bool wait) {
    if (queue->finished >= ticket)
        return true;
    // A software device needs the core itself.
    double end = wait && !moe_vk_is_software(&gpu->adapter) ? moe_now() + SPIN_SECONDS : 0;
    do {
        if (!poll_progress(gpu, queue))
            return false;
    } while (queue->finished < ticket && moe_now() < end);
    if (queue->finished >= ticket || !wait)
        return queue->finished >= ticket;
    VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                .semaphoreCount = 1,
                                .pSemaphores = &queue->progress,
                                .pValues = &ticket};
    if (!moe_vk_check(gpu, gpu->vk.WaitSemaphores(gpu->device, &info, UINT64_MAX)))
        return false;
    queue->finished = ticket;
    return true;
}

VkCommandBuffer moe_vk_begin_commands(moe_vk_gpu *gpu, moe_vk_queue *queue) {
    moe_ticket next = queue->submitted + 1;
    VkCommandBuffer commands = queue->commands[queue->submitted % MOE_VK_BATCHES];
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                     .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    bool open = !moe_failed(&gpu->error) &&
                moe_vk_finished(gpu, queue, next - moe_min(next, MOE_VK_BATCHES), true) &&
                moe_vk_check(gpu, gpu->vk.BeginCommandBuffer(commands, &info));
    return open ? commands : NULL;
}

void moe_vk_submit_commands(moe_vk_gpu *gpu, moe_vk_queue *queue, const moe_vk_queue *other,
                            moe_ticket after) {
    moe_ticket next = queue->submitted + 1;
    VkCommandBuffer commands = queue->commands[queue->submitted % MOE_VK_BATCHES];
    VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    VkTimelineSemaphoreSubmitInfo values = {
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, NULL, after > 0, &after, 1, &next};
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .pNext = &values,
                         .waitSemaphoreCount = after > 0,
                         .pWaitSemaphores = &other->progress,
                         .pWaitDstStageMask = &stage,
                         .commandBufferCount = 1,
                         .pCommandBuffers = &commands,
                         .signalSemaphoreCount = 1,
                         .pSignalSemaphores = &queue->progress};
    if (moe_vk_check(gpu, gpu->vk.EndCommandBuffer(commands)) && !gpu->lost &&
        moe_vk_check(gpu, gpu->vk.QueueSubmit(queue->handle, 1, &info, VK_NULL_HANDLE)))
        queue->submitted = next;
}

void moe_vk_barrier(moe_vk_gpu *gpu, VkCommandBuffer commands, VkPipelineStageFlags before,
                    VkPipelineStageFlags after) {
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER};
    if (before & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
        barrier.srcAccessMask |= VK_ACCESS_SHADER_WRITE_BIT;
    if (before & VK_PIPELINE_STAGE_TRANSFER_BIT)
        barrier.srcAccessMask |= VK_ACCESS_TRANSFER_WRITE_BIT;
    if (after & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
        barrier.dstAccessMask |= VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
    if (after & VK_PIPELINE_STAGE_TRANSFER_BIT)
        barrier.dstAccessMask |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    if (after & VK_PIPELINE_STAGE_HOST_BIT)
        barrier.dstAccessMask |= VK_ACCESS_HOST_READ_BIT;
    gpu->vk.CmdPipelineBarrier(commands, before, after, 0, 1, &barrier, 0, NULL, 0, NULL);
}

void moe_vk_order(moe_vk_gpu *gpu, VkPipelineStageFlags stage) {
    if (gpu->last_stage)
        moe_vk_barrier(gpu, gpu->batch.commands, gpu->last_stage, stage);
    gpu->last_stage = stage;
    gpu->range_count = 0;
}

static bool is_independent(const moe_vk_gpu *gpu, const moe_vk_grid *grid) {
    for (size_t i = 0; i < grid->range_count; i++)
        for (size_t j = 0; j < gpu->range_count; j++)
            if (moe_vk_ranges_conflict(grid->ranges[i], gpu->ranges[j]))
                return false;
    return grid->range_count && gpu->range_count;
}

static void order_dispatch(moe_vk_gpu *gpu, const moe_vk_grid *grid) {
    // A dispatch beside another may count on that one's barrier, if it had one.
    bool covered = grid->beside && gpu->has_waited;
    bool waits = !covered && !is_independent(gpu, grid);
    gpu->has_waited = covered || waits;
    if (waits)
        moe_vk_order(gpu, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT);
    bool all_named = grid->range_count && (waits || gpu->range_count) &&
                     gpu->range_count + grid->range_count <= MOE_VK_MOST_RANGES;
    if (all_named)
        memcpy(gpu->ranges + gpu->range_count, grid->ranges,
               grid->range_count * sizeof *grid->ranges);
    gpu->range_count = all_named ? gpu->range_count + grid->range_count : 0;
}

static void submit_batch(moe_vk_gpu *gpu) {
    if (gpu->batch.commands)
        moe_vk_submit_commands(gpu, &gpu->queue, &gpu->uploads, gpu->awaited);
    gpu->batch = (moe_vk_batch){0};
}

bool moe_vk_make_room(moe_vk_gpu *gpu, size_t argument_bytes, size_t staging_bytes) {
    moe_vk_run_chains(gpu);
    moe_vk_batch *batch = &gpu->batch;
    // The next batch must be ready before the device has finished those that it has.
    size_t under_way = gpu->queue.submitted - gpu->queue.finished;
    if (batch->argument_bytes + argument_bytes > MOE_VK_ARGUMENT_BYTES ||
        batch->staging_bytes + staging_bytes > MOE_VK_STAGING_BYTES ||
        batch->work >= moe_min((1 + under_way) * FIRST_BATCH_WORK, BATCH_WORK))
        submit_batch(gpu);
    if (!batch->commands)
        batch->commands = moe_vk_begin_commands(gpu, &gpu->queue);
    return !moe_failed(&gpu->error) && batch->commands;
}

moe_ticket moe_vk_submit(moe_vk_gpu *gpu) {
    moe_vk_run_chains(gpu);
    submit_batch(gpu);
    return gpu->queue.submitted;
}

bool moe_vk_finish(moe_vk_gpu *gpu) {
    return moe_vk_finished(gpu, &gpu->queue, moe_vk_submit(gpu), true) && !moe_failed(&gpu->error);
}

char *moe_vk_arguments(moe_vk_gpu *gpu, size_t bytes, uint64_t *address) {
    bytes = moe_round_up(bytes, ARGUMENT_ALIGNMENT);
    if (!moe_vk_make_room(gpu, bytes, 0))
        return NULL;
    size_t offset =
        gpu->queue.submitted % MOE_VK_BATCHES * MOE_VK_ARGUMENT_BYTES + gpu->batch.argument_bytes;
    gpu->batch.argument_bytes += bytes;
    *address = gpu->arguments.address + offset;
    return gpu->arguments.mapped + offset;
}

void moe_vk_dispatch(moe_vk_gpu *gpu, const moe_vk_kernel *kernel, moe_vk_grid grid,
                     uint64_t arguments) {
    moe_vk_batch *batch = &gpu->batch;
    size_t longest = moe_max(grid.x, moe_max(grid.y, grid.z));
    VkPipeline pipeline = moe_vk_pipeline_of(gpu, kernel);
    if (!pipeline || !moe_vk_supports(gpu, longest, MOE_VK_MOST_GRID, "workgroups along an axis"))
        return;
    order_dispatch(gpu, &grid);
    if (pipeline != batch->bound)
        gpu->vk.CmdBindPipeline(batch->commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    batch->bound = pipeline;
    batch->work += 1 + grid.rows / ROWS_OF_WORK;
    uint32_t offset = (uint32_t)(arguments - gpu->arguments.address);
    gpu->vk.CmdBindDescriptorSets(batch->commands, VK_PIPELINE_BIND_POINT_COMPUTE, gpu->layout, 0,
                                  1, &gpu->set, 1, &offset);
    gpu->vk.CmdDispatch(batch->commands, (uint32_t)grid.x, (uint32_t)grid.y, (uint32_t)grid.z);
}

void moe_vk_run(moe_vk_gpu *gpu, const moe_vk_kernel *kernel, moe_vk_grid grid,
                const void *arguments, size_t bytes) {
    uint64_t address;
    char *room = grid.x && grid.y && grid.z ? moe_vk_arguments(gpu, bytes, &address) : NULL;
    if (!room)
        return;
    memcpy(room, arguments, bytes);
    moe_vk_dispatch(gpu, kernel, grid, address);
}
