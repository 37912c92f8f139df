// Cooperative matrices, under the extension that the shaders were compiled for: Khronos's, or with
// older tools NVIDIA's.
#pragma once

#include "backends/vulkan/loader.h"

enum { MOE_VK_MATRIX_SUBGROUP = 32 };

extern const char moe_vk_matrix_extension[];

// Both extensions' structs are like this.
typedef struct {
    VkStructureType type;
    void *next;
    VkBool32 matrices, robust_access;
} moe_vk_matrix_features;

moe_vk_matrix_features moe_vk_no_matrix_features(void);

// For a device with the extension: the depth of its 16 by 16 products of int8, which is 16 or 32.
// It is 0 without those, or without products of half floats that are summed in float32.
uint32_t moe_vk_matrix_depth(const moe_vk_api *vk, VkPhysicalDevice device);
