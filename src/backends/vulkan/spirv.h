// The compiled shaders.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum {
    MOE_VK_ATTENTION,
    MOE_VK_ATTENTION_MATRICES,
    MOE_VK_ATTENTION_MERGE,
    MOE_VK_CONVOLVE,
    MOE_VK_POOL_ROWS,
    MOE_VK_PRODUCT_MATRICES,
    MOE_VK_PRODUCT_TILES,
    MOE_VK_PRODUCT_TILES_DOT,
    MOE_VK_PRODUCT_TRANSPOSED,
    MOE_VK_PRODUCT_VECTOR,
    MOE_VK_PRODUCT_VECTOR_DOT,
    MOE_VK_QUANTIZE,
    MOE_VK_RECURRENCE,
    MOE_VK_ROUTE,
    MOE_VK_ROWS,
    MOE_VK_SELECTION,
    MOE_VK_STREAMS,
    MOE_VK_WINDOW,
    MOE_VK_SHADERS,
} moe_vk_shader;

typedef struct {
    const uint32_t *words;
    size_t bytes;
} moe_vk_spirv;

extern const moe_vk_spirv moe_vk_shaders[MOE_VK_SHADERS];
