// Products with weights: what `matmul` and `experts` both come down to.
#pragma once

#include "backends/vulkan/gpu.h"

enum {
    MOE_VK_MOST_PLACES = 16384,
    MOE_VK_FEW_TOKENS = 8, // for each matrix; more are worth tiles
};

typedef enum { MOE_VK_BY_VECTOR, MOE_VK_BY_TILE, MOE_VK_TRANSPOSED } moe_vk_method;

// Tasks that share an input. They gather until one needs another kernel.
typedef struct {
    moe_vk_gpu *gpu;
    moe_vk_method method;
    moe_vk_product op; // its `quantized` is room for the input, should tiles want it as int8
    size_t input_rows; // of op.x
    moe_activation_kind activation; // of a gated input
    // The host's copies of those lists of `op`, or NULL.
    const uint32_t *places;
    const uint64_t *segments;
    size_t segment_count;

    moe_vk_kernel kernel;
    size_t count, most_tokens, most_rows, all_tokens, all_rows;
    bool is_quantized, has_begun;
} moe_vk_products;

bool moe_vk_open_products(moe_vk_gpu *gpu);

static inline size_t moe_vk_quantized_bytes(size_t heads, size_t width) {
    return heads * moe_ceil_div(width, 32) * MOE_VK_QUANTIZED_BYTES;
}

// `task` has all but its weights, which are rows [start, start + rows) of `matrix`.
void moe_vk_add_task(moe_vk_products *products, moe_vk_task task, const moe_matrix *matrix,
                     size_t start, size_t rows);
void moe_vk_run_tasks(moe_vk_products *products);
