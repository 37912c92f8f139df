// Products with resident weights.
#include "backends/vulkan/ops.h"
#include "backends/vulkan/product.h"

// Each head of an input is padded to whole blocks.
size_t moe_vk_matmul_scratch(const moe_limits *limits) {
    size_t padding = moe_max(limits->heads, MOE_VK_FEW_TOKENS) * MOE_VK_QUANTIZED_BYTES;
    return limits->rows * (moe_vk_quantized_bytes(1, limits->input_width) + padding);
}

static moe_vk_products products_of(moe_vk_gpu *gpu, moe_view in) {
    size_t bytes = in.rows * moe_vk_quantized_bytes(in.heads, in.width);
    bool tiles = in.rows > MOE_VK_FEW_TOKENS && bytes <= gpu->scratch_bytes;
    return (moe_vk_products){.gpu = gpu,
                             .method = tiles ? MOE_VK_BY_TILE : MOE_VK_BY_VECTOR,
                             .op = {.x = moe_vk_view_of(gpu, in), .quantized = gpu->scratch},
                             .input_rows = in.rows};
}

static moe_vk_task task_for(moe_vk_gpu *gpu, moe_view out, size_t head) {
    return (moe_vk_task){.to =
                             moe_vk_view_of(gpu, out).data + head * out.head_stride * sizeof(float),
                         .to_stride = (uint32_t)out.row_stride,
                         .count = (uint32_t)out.rows,
                         .head = (uint32_t)head};
}

void moe_vk_check_matmul(moe_backend *backend, moe_view in, const moe_product *products,
                         size_t count) {
    (void)in;
    moe_vk_gpu *gpu = moe_vk_of(backend);
    for (size_t i = 0; i < count; i++)
        moe_vk_supports(gpu, moe_matrix_bytes(products[i].weights), gpu->adapter.segment_bytes,
                        "bytes for one matrix");
}

void moe_vk_matmul(moe_backend *backend, moe_view in, const moe_product *products, size_t count) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_products all = products_of(gpu, in);
    for (const moe_product *next = products; next < products + count; next++)
        moe_vk_add_task(&all, task_for(gpu, next->out, 0), next->weights, 0, next->weights->rows);
    moe_vk_run_tasks(&all);
}

void moe_vk_matmul_heads(moe_backend *backend, moe_view out, moe_view in,
                         const moe_head_weights *weights) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_products all = products_of(gpu, in);
    if (weights->transposed)
        all.method = MOE_VK_TRANSPOSED;
    for (size_t head = 0; head < in.heads; head++)
        moe_vk_add_task(&all, task_for(gpu, out, head), weights->weights,
                        weights->first_row + head * weights->head_rows,
                        weights->transposed ? in.width : out.width);
    moe_vk_run_tasks(&all);
}
