// The experts' MLPs. One round of products leaves each place's gate and value in the workspace, and
// a second applies the activation as it reads them.
#include <string.h>

#include "backends/vulkan/ops.h"
#include "backends/vulkan/product.h"

enum { MOST_JOBS = 512, FEW_PLACES = 4 }; // for each job; more are worth tiles

// A job's places that are run together, as tokens [first, first + count).
typedef struct {
    const moe_expert *expert;
    uint32_t first, count;
} piece;

typedef struct {
    moe_vk_gpu *gpu;
    moe_view out, in;
    moe_activation activation;
    moe_vk_products common; // to both rounds: the method, and how a token finds its expert
    piece pieces[MOST_JOBS];
    size_t count, tokens;
} expert_batch;

static size_t most_tokens(const moe_limits *limits) {
    return moe_min(limits->rows * limits->top_k, MOE_VK_MOST_PLACES);
}

static size_t hidden_bytes(size_t tokens, size_t intermediate_size) {
    return moe_round_up(tokens * 2 * intermediate_size * sizeof(float), 256);
}

static size_t scratch_for(size_t rows, size_t width, size_t tokens, size_t intermediate_size) {
    return hidden_bytes(tokens, intermediate_size) +
           moe_max(rows * moe_vk_quantized_bytes(1, width),
                   tokens * moe_vk_quantized_bytes(1, intermediate_size));
}

size_t moe_vk_experts_scratch(const moe_limits *limits) {
    return scratch_for(limits->rows, limits->expert_input, most_tokens(limits),
                       limits->expert_intermediate_size);
}

static void add_task(const expert_batch *self, moe_vk_products *products, const piece *part,
                     moe_vk_task task, const moe_matrix *matrix, moe_bias bias) {
    task.bias = moe_vk_address(self->gpu, bias.data, 0);
    task.bias_type = bias.encoding;
    task.first = part->first;
    task.count = part->count;
    moe_vk_add_task(products, task, matrix, 0, matrix->rows);
}

static void run_batch(expert_batch *self) {
    moe_vk_gpu *gpu = self->gpu;
    const moe_expert *shape = self->pieces->expert;
    size_t size = shape->transposed ? shape->down.rows : shape->down.cols;
    if (!moe_vk_scratch_holds(gpu, scratch_for(self->in.rows, self->in.width, self->tokens, size),
                              "experts"))
        return;
    moe_vk_products first = self->common;
    if (shape->transposed)
        first.method = MOE_VK_TRANSPOSED;
    first.op.quantized = gpu->scratch + hidden_bytes(self->tokens, size);
    moe_vk_products second = first;
    first.input_rows = self->in.rows;
    first.op.x = moe_vk_view_of(gpu, self->in);
    first.op.gather_k = (uint32_t)self->out.heads;

    bool apart = shape->gate.rows;
    moe_vk_task gate = {.to = gpu->scratch, .to_stride = (uint32_t)(2 * size)}, up = gate;
    up.to += apart ? size * sizeof(float) : 0;
    const piece *end = self->pieces + self->count;
    for (const piece *part = self->pieces; part < end; part++)
        add_task(self, &first, part, gate, &part->expert->gate, part->expert->gate_bias);
    for (const piece *part = self->pieces; part < end; part++)
        add_task(self, &first, part, up, &part->expert->up, part->expert->up_bias);
    moe_vk_run_tasks(&first);

    second.input_rows = self->tokens;
    second.op.x = (moe_vk_view){gpu->scratch, gate.to_stride, 0, 1, (uint32_t)size};
    second.op.scatter_k = (uint32_t)self->out.heads;
    second.op.place_stride = (uint32_t)self->out.head_stride;
    second.op.gate_step = shape->interleaved ? 2 : 1;
    second.op.value_distance = apart ? (uint32_t)size : shape->interleaved;
    second.activation = self->activation.kind;
    second.op.limit = self->activation.limit;
    second.op.alpha = self->activation.alpha;
    moe_vk_task down = {.to = moe_vk_view_of(gpu, self->out).data,
                        .to_stride = (uint32_t)self->out.row_stride};
    for (const piece *part = self->pieces; part < end; part++)
        add_task(self, &second, part, down, &part->expert->down, part->expert->down_bias);
    moe_vk_run_tasks(&second);
}

static void run_listed(expert_batch *self) {
    if (self->count)
        run_batch(self);
    self->count = self->tokens = 0;
}

void moe_vk_experts(moe_backend *backend, moe_view out, moe_view in, const moe_expert_job *jobs,
                    size_t count, moe_activation activation) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    size_t places = 0, capacity = most_tokens(&gpu->limits);
    for (size_t i = 0; i < count; i++)
        places += jobs[i].count;
    bool tiles = places > FEW_PLACES * count;
    expert_batch batch = {
        gpu, out, in, activation,
        .common = {gpu, tiles ? MOE_VK_BY_TILE : MOE_VK_BY_VECTOR, .places = gpu->places}};
    // Pieces of one size keep a busy expert from stretching every task's grid.
    size_t longest = tiles ? MOE_VK_TILE : FEW_PLACES;
    for (const moe_expert_job *job = jobs; job < jobs + count; job++)
        for (size_t done = 0; done < job->count; done += longest) {
            size_t tokens = moe_min(job->count - done, longest);
            if (batch.count == MOST_JOBS || batch.tokens + tokens > capacity)
                run_listed(&batch);
            memcpy(gpu->places + batch.tokens, job->selected + done, tokens * sizeof *gpu->places);
            batch.pieces[batch.count++] =
                (piece){&job->weights, (uint32_t)batch.tokens, (uint32_t)tokens};
            batch.tokens += tokens;
        }
    run_listed(&batch);
    // The expert cache refills a slot of host memory as soon as the op has returned.
    const moe_vk_block *block =
        count ? moe_vk_block_of(gpu, jobs->weights.down.plane[MOE_CODES]) : NULL;
    if (block && block->imported)
        moe_vk_finish(gpu);
}

void moe_vk_resident_experts(moe_backend *backend, moe_view out, moe_view in,
                             const moe_resident_experts *resident, moe_activation activation) {
    enum { MOST_SEGMENTS = 1024 };
    moe_vk_gpu *gpu = moe_vk_of(backend);
    const char *first = resident->first->down.plane[MOE_CODES];
    const moe_vk_block *block = moe_vk_block_of(gpu, first);
    size_t places = out.rows * out.heads;
    if (!places || !block || !moe_vk_supports(gpu, block->count, MOST_SEGMENTS, "buffers"))
        return;
    uint64_t segments[MOST_SEGMENTS];
    for (size_t i = 0; i < block->count; i++)
        segments[i] = block->segments[i].address;
    moe_vk_product op = {.selected = moe_vk_address(gpu, resident->selected, 0),
                         .shifts = moe_vk_address(gpu, resident->shifts, 0),
                         .first_offset = (uint64_t)(first - block->start),
                         .segment_bits = (uint32_t)__builtin_ctzll(gpu->adapter.segment_bytes)};
    expert_batch batch = {
        gpu,
        out,
        in,
        activation,
        .common = {gpu, MOE_VK_BY_VECTOR, op, .segments = segments, .segment_count = block->count},
        .pieces = {{resident->first, 0, (uint32_t)places}},
        .count = 1,
        .tokens = places};
    run_batch(&batch);
}
