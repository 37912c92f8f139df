// Physical devices: what each offers, and opening one.
#pragma once

#include "backends/vulkan/loader.h"

enum { MOE_VK_MOST_ADAPTERS = 16 };

typedef struct {
    VkPhysicalDevice handle;
    char name[80], driver[64];
    const char *lacks; // the first thing that it needs and does not have, or NULL

    size_t segment_bytes;    // the largest power of two that a buffer may have
    size_t import_alignment; // of host memory that it can use in place, or 0 if it cannot
    VkPhysicalDeviceType type;
    uint32_t family, upload_family; // of queues; the same where none is for transfers alone
    uint32_t lanes;                 // consecutive threads that are sure to share a subgroup
    uint32_t most_threads;
    uint32_t matrix_depth; // as in matrices.h, or 0 if cooperative matrices are not to be used
    bool has_budget, has_integer_dot, is_portability_subset;
} moe_vk_adapter;

static inline bool moe_vk_is_software(const moe_vk_adapter *adapter) {
    return adapter->type == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

static inline bool moe_vk_shares_memory(const moe_vk_adapter *adapter) {
    return adapter->type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU || moe_vk_is_software(adapter);
}

// Discrete cards first, then integrated ones, then the rest. Returns how many there are.
size_t moe_vk_find_adapters(const moe_vk_api *vk, moe_vk_adapter adapters[MOE_VK_MOST_ADAPTERS]);

// With a queue of each of its families.
VkResult moe_vk_create_device(const moe_vk_api *vk, const moe_vk_adapter *adapter,
                              VkDevice *device);
