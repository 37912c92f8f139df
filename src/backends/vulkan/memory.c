// Device memory, host memory that the device uses in place, and the addresses of both.
#include <stdatomic.h>
#include <stdlib.h>

#include "backends/vulkan/ops.h"
#include "base/buffer.h"

// No host address is this high, so a device's is never mistaken for one.
static const uintptr_t FIRST_START = (uintptr_t)1 << 62;
enum { ALIGNMENT = 256 };

// What all the process's back ends have allocated, for a driver that does not tell.
static atomic_size_t process_bytes;

// UINT32_MAX if there is none. Drivers list the plainest first.
static uint32_t find_type(const moe_vk_gpu *gpu, uint32_t allowed, VkMemoryPropertyFlags flags) {
    for (uint32_t i = 0; i < gpu->memory.memoryTypeCount; i++)
        if (allowed >> i & 1 && (gpu->memory.memoryTypes[i].propertyFlags & flags) == flags)
            return i;
    return UINT32_MAX;
}

// This process's use of the heap, and what the driver would let that grow to.
static void ask_budget(moe_vk_gpu *gpu, size_t *usage, size_t *budget) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT heaps = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 all = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
        .pNext = gpu->adapter.has_budget ? &heaps : NULL};
    gpu->vk.GetPhysicalDeviceMemoryProperties2(gpu->adapter.handle, &all);
    gpu->memory = all.memoryProperties;
    uint32_t type = find_type(gpu, UINT32_MAX, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    uint32_t heap = gpu->memory.memoryTypes[type == UINT32_MAX ? 0 : type].heapIndex;
    *usage = all.pNext ? heaps.heapUsage[heap] : process_bytes;
    *budget = all.pNext ? heaps.heapBudget[heap] : gpu->memory.memoryHeaps[heap].size;
}

void moe_vk_open_memory(moe_vk_gpu *gpu) {
    size_t budget;
    ask_budget(gpu, &gpu->others_bytes, &budget);
    gpu->next_start = FIRST_START;
}

void moe_vk_memory(moe_backend *backend, size_t *used, size_t *available) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    size_t usage, budget;
    ask_budget(gpu, &usage, &budget);
    *used = moe_max(usage, gpu->others_bytes + gpu->own_bytes) - gpu->others_bytes;
    *available = budget - moe_min(budget, usage);
}

// `external` is NULL, or says that the memory will be the host's.
static VkResult create_unbound(moe_vk_gpu *gpu, moe_vk_buffer *buffer, size_t bytes,
                               const void *external, VkMemoryRequirements *needs) {
    uint32_t families[] = {gpu->adapter.family, gpu->adapter.upload_family};
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .pNext = external,
        .size = bytes,
        .usage = VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                 VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                 VK_BUFFER_USAGE_TRANSFER_DST_BIT,
        .sharingMode =
            families[0] == families[1] ? VK_SHARING_MODE_EXCLUSIVE : VK_SHARING_MODE_CONCURRENT,
        .queueFamilyIndexCount = MOE_COUNT(families),
        .pQueueFamilyIndices = families};
    VkBuffer handle;
    VkResult result = gpu->vk.CreateBuffer(gpu->device, &info, NULL, &handle);
    *buffer = (moe_vk_buffer){.handle = result ? VK_NULL_HANDLE : handle};
    if (!result)
        gpu->vk.GetBufferMemoryRequirements(gpu->device, handle, needs);
    return result;
}

static VkResult bind_new_memory(moe_vk_gpu *gpu, moe_vk_buffer *buffer, size_t bytes, uint32_t type,
                                const void *import) {
    VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .pNext = import,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, bytes, type};
    VkDeviceMemory memory;
    VkResult result = type == UINT32_MAX
                          ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                          : gpu->vk.AllocateMemory(gpu->device, &info, NULL, &memory);
    if (result)
        return result;
    buffer->memory = memory;
    if ((result = gpu->vk.BindBufferMemory(gpu->device, buffer->handle, memory, 0)))
        return result;
    VkBufferDeviceAddressInfo whose = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                       .buffer = buffer->handle};
    buffer->address = gpu->vk.GetBufferDeviceAddress(gpu->device, &whose);
    return VK_SUCCESS;
}

VkResult moe_vk_create_buffer(moe_vk_gpu *gpu, moe_vk_buffer *buffer, size_t bytes,
                              moe_vk_placement placement) {
    const VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    const VkMemoryPropertyFlags mapped =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    const VkMemoryPropertyFlags best[] = {[MOE_VK_ON_DEVICE] = local,
                                          [MOE_VK_HOST_WRITES] = mapped | local,
                                          [MOE_VK_HOST_READS] =
                                              mapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT};
    VkMemoryRequirements needs;
    VkResult result = create_unbound(gpu, buffer, bytes, NULL, &needs);
    if (result)
        return result;
    uint32_t type = find_type(gpu, needs.memoryTypeBits, best[placement]);
    result = bind_new_memory(gpu, buffer, needs.size, type, NULL);
    if (placement == MOE_VK_ON_DEVICE)
        return result;
    if (!buffer->memory)
        result = bind_new_memory(gpu, buffer, needs.size,
                                 find_type(gpu, needs.memoryTypeBits, mapped), NULL);
    return result ? result
                  : gpu->vk.MapMemory(gpu->device, buffer->memory, 0, VK_WHOLE_SIZE, 0,
                                      (void **)&buffer->mapped);
}

static VkResult import_buffer(moe_vk_gpu *gpu, moe_vk_buffer *buffer, void *host, size_t bytes) {
    const VkExternalMemoryHandleTypeFlagBits kind =
        VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
    VkExternalMemoryBufferCreateInfo external = {
        VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, NULL, kind};
    VkImportMemoryHostPointerInfoEXT import = {
        VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, NULL, kind, host};
    VkMemoryHostPointerPropertiesEXT usable = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    VkMemoryRequirements needs;
    VkResult result = create_unbound(gpu, buffer, bytes, &external, &needs);
    if (result ||
        (result = gpu->vk.GetMemoryHostPointerPropertiesEXT(gpu->device, kind, host, &usable)))
        return result;
    uint32_t type = find_type(gpu, needs.memoryTypeBits & usable.memoryTypeBits,
                              VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    return bind_new_memory(gpu, buffer, bytes, type, &import);
}

void moe_vk_destroy_buffer(moe_vk_gpu *gpu, moe_vk_buffer *buffer) {
    gpu->vk.DestroyBuffer(gpu->device, buffer->handle, NULL);
    gpu->vk.FreeMemory(gpu->device, buffer->memory, NULL);
}

static void remove_block(moe_vk_gpu *gpu, moe_vk_block *block) {
    for (size_t i = 0; i < block->count; i++)
        moe_vk_destroy_buffer(gpu, &block->segments[i]);
    free(block->segments);
    gpu->own_bytes -= block->imported ? 0 : block->bytes;
    process_bytes -= block->imported ? 0 : block->bytes;
    *block = gpu->blocks[--gpu->block_count];
}

// Of the device's memory, or with `host`, of that. NULL when refused.
static char *add_block(moe_vk_gpu *gpu, char *host, size_t bytes) {
    size_t segment = gpu->adapter.segment_bytes;
    moe_vk_buffer *segments = calloc(moe_ceil_div(bytes, segment), sizeof *segments);
    if (!segments || !moe_reserve(&gpu->blocks, &gpu->block_capacity, gpu->block_count + 1,
                                  sizeof *gpu->blocks)) {
        free(segments);
        return NULL;
    }
    moe_vk_block *block = &gpu->blocks[gpu->block_count++];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): callers only do arithmetic on it
    *block = (moe_vk_block){host ? host : (char *)gpu->next_start, bytes, segments, 0, host};
    gpu->own_bytes += host ? 0 : bytes;
    process_bytes += host ? 0 : bytes;
    for (size_t done = 0; done < bytes; done += segment) {
        moe_vk_buffer *next = &segments[block->count++];
        size_t part = moe_min(bytes - done, segment);
        if (host ? import_buffer(gpu, next, host + done, part)
                 : moe_vk_create_buffer(gpu, next, part, MOE_VK_ON_DEVICE)) {
            remove_block(gpu, block);
            return NULL;
        }
    }
    gpu->next_start += host ? 0 : bytes + ALIGNMENT;
    return block->start;
}

static size_t offset_in(const moe_vk_block *block, const void *pointer) {
    return (uintptr_t)pointer - (uintptr_t)block->start;
}

moe_vk_block *moe_vk_block_of(moe_vk_gpu *gpu, const void *pointer) {
    for (size_t tried = 0; tried < gpu->block_count; tried++, gpu->last_block++) {
        gpu->last_block = gpu->last_block < gpu->block_count ? gpu->last_block : 0;
        moe_vk_block *block = &gpu->blocks[gpu->last_block];
        if (offset_in(block, pointer) < block->bytes)
            return block;
    }
    return NULL;
}

moe_vk_place moe_vk_place_of(moe_vk_gpu *gpu, const void *pointer) {
    const moe_vk_block *block = moe_vk_block_of(gpu, pointer);
    if (!block)
        return (moe_vk_place){0};
    size_t segment = gpu->adapter.segment_bytes, offset = offset_in(block, pointer);
    size_t within = offset & (segment - 1);
    return (moe_vk_place){&block->segments[offset >> __builtin_ctzll(segment)], within,
                          moe_min(segment - within, block->bytes - offset)};
}

uint64_t moe_vk_address(moe_vk_gpu *gpu, const void *pointer, size_t bytes) {
    moe_vk_place place = pointer ? moe_vk_place_of(gpu, pointer) : (moe_vk_place){0};
    if (place.buffer && bytes <= place.left)
        return place.buffer->address + place.offset;
    if (pointer)
        moe_fail(&gpu->error, MOE_ERROR_DEVICE,
                 "%zu bytes do not lie in one buffer of %s; lower moe_options.chunk, or use "
                 "moe_options.device = cpu",
                 bytes, gpu->base.name);
    return 0;
}

moe_vk_view moe_vk_view_of(moe_vk_gpu *gpu, moe_view view) {
    if (!view.data || !view.rows || !view.heads || !view.width)
        return (moe_vk_view){0};
    size_t floats =
        (view.rows - 1) * view.row_stride + (view.heads - 1) * view.head_stride + view.width;
    return (moe_vk_view){moe_vk_address(gpu, view.data, floats * sizeof(float)),
                         (uint32_t)view.row_stride, (uint32_t)view.head_stride,
                         (uint32_t)view.heads, (uint32_t)view.width};
}

void *moe_vk_allocate(moe_backend *backend, size_t bytes) {
    size_t used, available;
    moe_vk_memory(backend, &used, &available);
    // Past its budget a driver may go on in the host's memory, at a fraction of the speed.
    if (bytes > available)
        return NULL;
    return add_block(moe_vk_of(backend), NULL, moe_round_up(moe_max(bytes, 1), ALIGNMENT));
}

static void remove_when_idle(moe_vk_gpu *gpu, const void *start) {
    moe_vk_finish(gpu);
    moe_vk_finished(gpu, &gpu->uploads, gpu->uploads.submitted, true);
    moe_vk_block *block = moe_vk_block_of(gpu, start);
    if (block)
        remove_block(gpu, block);
}

void moe_vk_release(moe_backend *backend, void *block, size_t bytes) {
    (void)bytes;
    remove_when_idle(moe_vk_of(backend), block);
}

void moe_vk_close_memory(moe_vk_gpu *gpu) {
    while (gpu->block_count)
        remove_block(gpu, gpu->blocks);
}

// What cannot be imported goes through the staging buffer, which will not do for shared memory.
bool moe_vk_pin(moe_backend *backend, void *host, size_t bytes, moe_error *error) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    size_t alignment = gpu->adapter.import_alignment;
    return !alignment || (uintptr_t)host % alignment ||
           add_block(gpu, host, moe_round_up(bytes, alignment)) ||
           !moe_vk_shares_memory(&gpu->adapter) ||
           moe_fail(error, MOE_ERROR_MEMORY,
                    "%s cannot map %zu MiB of memory; lower moe_options.memory", backend->name,
                    moe_ceil_div(bytes, MOE_MIB));
}

void moe_vk_unpin(moe_backend *backend, void *host) {
    remove_when_idle(moe_vk_of(backend), host);
}
