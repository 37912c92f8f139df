// An open device: the state that the back end's files share, and what they call in each other.
#pragma once

#include "backends/vulkan/adapter.h"
#include "backends/vulkan/shaders/arguments.h"
#include "backends/vulkan/spirv.h"
#include "base/numbers.h"
#include "ops/ops.h"

enum {
    MOE_VK_BATCHES = 8,                // submissions of a queue that may be under way
    MOE_VK_ARGUMENT_BYTES = 512 << 10, // for each of them
    MOE_VK_STAGING_BYTES = 1 << 20,    // likewise
    MOE_VK_CONSTANTS = 15,
    MOE_VK_MOST_GRID = 65535, // workgroups along one axis
};

typedef struct {
    VkBuffer handle;
    VkDeviceMemory memory;
    VkDeviceAddress address;
    char *mapped;
} moe_vk_buffer;

// What `allocate` returned, or `pin` was given. A driver may limit a buffer to a few gigabytes, so
// there is one for each segment, and the addresses that callers hold are not the device's own.
typedef struct {
    char *start;
    size_t bytes;
    moe_vk_buffer *segments;
    size_t count;
    bool imported;
} moe_vk_block;

// A queue, whose submissions are numbered by tickets.
typedef struct {
    VkQueue handle;
    VkCommandPool pool;
    VkCommandBuffer commands[MOE_VK_BATCHES];
    VkSemaphore progress;
    moe_ticket submitted, finished;
} moe_vk_queue;

// A shader, and the specialization constants that it has after those of common.glsl.
typedef struct {
    moe_vk_shader shader;
    uint32_t threads;
    uint32_t constants[MOE_VK_CONSTANTS];
} moe_vk_kernel;

typedef struct {
    moe_vk_kernel kernel;
    VkPipeline handle;
} moe_vk_pipeline;

// The submission that is being recorded.
typedef struct {
    VkCommandBuffer commands; // NULL before its first
    VkPipeline bound;
    size_t argument_bytes, staging_bytes, work;
} moe_vk_batch;

// Memory that an op of a chain reads or writes: `bytes` in each row.
typedef struct {
    uint64_t start;
    size_t bytes, row_stride;
    bool written;
} moe_vk_access;

// Ops that stay within a row wait here, to share a dispatch.
typedef struct {
    size_t rows, count, access_count;
    moe_vk_row_op ops[MOE_VK_MOST_CHAINED];
    moe_vk_access accesses[4 * MOE_VK_MOST_CHAINED];
} moe_vk_pending;

typedef struct {
    const moe_span *spans;
    size_t count, rows, positions;
    uint64_t span_table, row_table; // of moe_vk_span
} moe_vk_step;

typedef struct {
    moe_backend base;
    moe_vk_api vk;
    moe_vk_adapter adapter;
    VkDevice device;
    moe_error error;
    bool lost;

    VkPhysicalDeviceMemoryProperties memory;
    size_t own_bytes, others_bytes; // in use; the latter before this back end was opened
    moe_vk_block *blocks;
    size_t block_count, block_capacity, last_block;
    uintptr_t next_start;

    moe_vk_queue queue, uploads;
    moe_vk_batch batch;
    moe_vk_buffer arguments, staging; // a part for each batch
    VkPipelineStageFlags last_stage;  // of the latest command
    moe_ticket awaited;               // the upload that the next submission waits for
    moe_vk_pending pending;

    VkDescriptorSetLayout set_layout;
    VkDescriptorPool set_pool;
    VkDescriptorSet set;
    VkPipelineLayout layout;
    moe_vk_pipeline *pipelines;
    size_t pipeline_count, pipeline_capacity;

    uint64_t codebooks;
    // The host's, for putting a dispatch together.
    moe_vk_task *tasks;
    uint32_t *places;

    moe_limits limits;
    char *tables;
    uint64_t scratch;
    size_t scratch_bytes;
    moe_vk_step step;
} moe_vk_gpu;

static inline moe_vk_gpu *moe_vk_of(moe_backend *backend) {
    return (moe_vk_gpu *)backend;
}

// backend.c. Closing leaves the instance to the caller, and the op `destroy` does not.
moe_vk_gpu *moe_vk_open(const moe_vk_api *vk, const moe_vk_adapter *adapter,
                        moe_precision precision, moe_error *error);
void moe_vk_close(moe_vk_gpu *gpu);
// False after recording the failure.
bool moe_vk_check(moe_vk_gpu *gpu, VkResult result);
// For shape checks: false after declining an op that needs more of something than the device
// allows.
bool moe_vk_supports(moe_vk_gpu *gpu, size_t needed, size_t most, const char *what);
// False after a failure that the plan should have prevented.
bool moe_vk_scratch_holds(moe_vk_gpu *gpu, size_t bytes, const char *op);

// A software device runs a workgroup's threads one after another, so there few are best.
static inline uint32_t moe_vk_threads(const moe_vk_gpu *gpu, uint32_t wanted) {
    uint32_t most = moe_vk_is_software(&gpu->adapter) ? 64 : gpu->adapter.most_threads;
    while (wanted > most)
        wanted /= 2;
    return wanted;
}

// memory.c
typedef enum { MOE_VK_ON_DEVICE, MOE_VK_HOST_WRITES, MOE_VK_HOST_READS } moe_vk_placement;
void moe_vk_open_memory(moe_vk_gpu *gpu);
void moe_vk_close_memory(moe_vk_gpu *gpu);
VkResult moe_vk_create_buffer(moe_vk_gpu *gpu, moe_vk_buffer *buffer, size_t bytes,
                              moe_vk_placement placement);
void moe_vk_destroy_buffer(moe_vk_gpu *gpu, moe_vk_buffer *buffer);
// For host memory that is not pinned, the block and the buffer are NULL.
moe_vk_block *moe_vk_block_of(moe_vk_gpu *gpu, const void *pointer);
typedef struct {
    const moe_vk_buffer *buffer;
    size_t offset, left; // bytes of it before and from there
} moe_vk_place;
moe_vk_place moe_vk_place_of(moe_vk_gpu *gpu, const void *pointer);
// The device's address for `bytes` at one of the caller's, or 0 for NULL.
uint64_t moe_vk_address(moe_vk_gpu *gpu, const void *pointer, size_t bytes);
moe_vk_view moe_vk_view_of(moe_vk_gpu *gpu, moe_view view);

// queue.c
bool moe_vk_open_queue(moe_vk_gpu *gpu, moe_vk_queue *queue, uint32_t family);
void moe_vk_close_queue(moe_vk_gpu *gpu, moe_vk_queue *queue);
// Whether a submission has finished; with `wait`, blocks until it has.
bool moe_vk_finished(moe_vk_gpu *gpu, moe_vk_queue *queue, moe_ticket ticket, bool wait);
// The commands of the queue's next submission, or NULL after a failure.
VkCommandBuffer moe_vk_begin_commands(moe_vk_gpu *gpu, moe_vk_queue *queue);
void moe_vk_submit_commands(moe_vk_gpu *gpu, moe_vk_queue *queue, const moe_vk_queue *other,
                            moe_ticket after);
void moe_vk_barrier(moe_vk_gpu *gpu, VkCommandBuffer commands, VkPipelineStageFlags before,
                    VkPipelineStageFlags after);
// Opens a batch with room for so many more bytes, after all ops issued so far. False after a
// failure.
bool moe_vk_make_room(moe_vk_gpu *gpu, size_t argument_bytes, size_t staging_bytes);
// What is recorded next runs in `stage`, after all that came before.
void moe_vk_order(moe_vk_gpu *gpu, VkPipelineStageFlags stage);
// Starts all the ops issued so far, and returns their ticket.
moe_ticket moe_vk_submit(moe_vk_gpu *gpu);
// The same, and waits for them.
bool moe_vk_finish(moe_vk_gpu *gpu);

typedef struct {
    size_t x, y, z;
    size_t rows; // that it works on, as a measure of its time
    bool beside; // it has nothing to do with the dispatch before, and need not wait for it
} moe_vk_grid;

// Room for a dispatch's arguments, to be written and never read, or NULL after a failure.
char *moe_vk_arguments(moe_vk_gpu *gpu, size_t bytes, uint64_t *address);
void moe_vk_dispatch(moe_vk_gpu *gpu, const moe_vk_kernel *kernel, moe_vk_grid grid,
                     uint64_t arguments);
// Both at once.
void moe_vk_run(moe_vk_gpu *gpu, const moe_vk_kernel *kernel, moe_vk_grid grid,
                const void *arguments, size_t bytes);

// pipelines.c. Opening also makes the buffer of arguments.
bool moe_vk_open_pipelines(moe_vk_gpu *gpu);
void moe_vk_close_pipelines(moe_vk_gpu *gpu);
// Compiles a kernel when it is first wanted. NULL after a failure.
VkPipeline moe_vk_pipeline_of(moe_vk_gpu *gpu, const moe_vk_kernel *kernel);

// chain.c
void moe_vk_run_chain(moe_vk_gpu *gpu);

// self_test.c. Holds a few ops to the CPU's results.
bool moe_vk_self_test(moe_backend *device, moe_error *error);
