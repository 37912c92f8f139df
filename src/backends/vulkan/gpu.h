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
    MOE_VK_CONSTANTS = 20,
    MOE_VK_MOST_RANGES = 64,
    MOE_VK_MOST_CHAINS = 4,
    MOE_VK_WIDEST_HEAD = 1024, // that one workgroup holds in its registers on every device
    MOE_VK_MOST_GRID = 65535,  // workgroups along one axis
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

// Addresses that a dispatch reads or writes.
typedef struct {
    uint64_t start, end;
    bool written;
} moe_vk_range;

// The submission that is being recorded.
typedef struct {
    VkCommandBuffer commands; // NULL before its first
    VkPipeline bound;
    size_t argument_bytes, staging_bytes, work;
} moe_vk_batch;

// An op of rows.comp, which says what the variant and the arguments are to each kind.
typedef struct {
    uint32_t kind, variant;
    moe_vk_row_op op;
} moe_vk_link;

// Ops over one shape, which wait to share a dispatch.
typedef struct {
    size_t rows, count;
    uint32_t heads, width;
    moe_vk_link links[MOE_VK_MOST_CHAINED];
} moe_vk_waiting_chain;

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
    // Of the dispatches since the last barrier. The count is 0 unless all have named theirs.
    moe_vk_range ranges[MOE_VK_MOST_RANGES];
    size_t range_count;
    bool has_waited;    // the latest dispatch, with those that it is beside, comes after a barrier
    moe_ticket awaited; // the upload that the next submission waits for
    moe_vk_waiting_chain chains[MOE_VK_MOST_CHAINS]; // which share no memory
    size_t chain_count;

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

// On a GPU, code for cases that do not arise costs time and registers. A software device takes
// longer to compile a shader than to run it, so there one serves many cases.
static inline bool moe_vk_prefers_general_shaders(const moe_vk_gpu *gpu) {
    return moe_vk_is_software(&gpu->adapter);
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

static inline moe_vk_range moe_vk_range_of(moe_vk_view view, size_t rows, bool written) {
    size_t floats = (rows - 1) * view.row_stride + (size_t)(view.heads - 1) * view.head_stride;
    uint64_t end = view.data ? view.data + (floats + view.width) * sizeof(float) : 0;
    return (moe_vk_range){view.data, end, written};
}

static inline bool moe_vk_ranges_conflict(moe_vk_range a, moe_vk_range b) {
    return (a.written || b.written) && a.start < b.end && b.start < a.end;
}

// Whether a shader may load it four numbers at a time.
static inline bool moe_vk_view_is_aligned(moe_vk_view view) {
    return view.data % 16 == 0 && (view.row_stride | view.head_stride | view.width) % 4 == 0;
}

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
    // Optional: all that it touches, but for weights and tables, which no dispatch writes. It then
    // waits only if it has to.
    const moe_vk_range *ranges;
    size_t range_count;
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
void moe_vk_run_chains(moe_vk_gpu *gpu);

// self_test.c. Holds a few ops to the CPU's results.
bool moe_vk_self_test(moe_backend *device, moe_error *error);
