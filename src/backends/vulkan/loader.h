// The Vulkan loader, opened at run time so that the program starts on machines without one.
#pragma once

#define VK_NO_PROTOTYPES
#include <stdbool.h>
#include <vulkan/vulkan_core.h>

#include "base/error.h"

#define MOE_VK_FUNCTIONS(X)                   \
    X(AllocateCommandBuffers)                 \
    X(AllocateDescriptorSets)                 \
    X(AllocateMemory)                         \
    X(BeginCommandBuffer)                     \
    X(BindBufferMemory)                       \
    X(CmdBindDescriptorSets)                  \
    X(CmdBindPipeline)                        \
    X(CmdCopyBuffer)                          \
    X(CmdDispatch)                            \
    X(CmdPipelineBarrier)                     \
    X(CreateBuffer)                           \
    X(CreateCommandPool)                      \
    X(CreateComputePipelines)                 \
    X(CreateDescriptorPool)                   \
    X(CreateDescriptorSetLayout)              \
    X(CreateDevice)                           \
    X(CreatePipelineLayout)                   \
    X(CreateSemaphore)                        \
    X(CreateShaderModule)                     \
    X(DestroyBuffer)                          \
    X(DestroyCommandPool)                     \
    X(DestroyDescriptorPool)                  \
    X(DestroyDescriptorSetLayout)             \
    X(DestroyDevice)                          \
    X(DestroyInstance)                        \
    X(DestroyPipeline)                        \
    X(DestroyPipelineLayout)                  \
    X(DestroySemaphore)                       \
    X(DestroyShaderModule)                    \
    X(DeviceWaitIdle)                         \
    X(EndCommandBuffer)                       \
    X(EnumerateDeviceExtensionProperties)     \
    X(EnumeratePhysicalDevices)               \
    X(FreeMemory)                             \
    X(GetBufferDeviceAddress)                 \
    X(GetBufferMemoryRequirements)            \
    X(GetDeviceQueue)                         \
    X(GetMemoryHostPointerPropertiesEXT)      \
    X(GetPhysicalDeviceFeatures2)             \
    X(GetPhysicalDeviceMemoryProperties2)     \
    X(GetPhysicalDeviceProperties)            \
    X(GetPhysicalDeviceProperties2)           \
    X(GetPhysicalDeviceQueueFamilyProperties) \
    X(GetSemaphoreCounterValue)               \
    X(MapMemory)                              \
    X(QueueSubmit)                            \
    X(UpdateDescriptorSets)                   \
    X(WaitSemaphores)

// An instance, with its functions. Those of an extension that no device has are NULL.
typedef struct {
    VkInstance instance;
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
#define MOE_VK_MEMBER(name) PFN_vk##name name;
    MOE_VK_FUNCTIONS(MOE_VK_MEMBER)
#undef MOE_VK_MEMBER
} moe_vk_api;

// DestroyInstance undoes it.
bool moe_vk_load(moe_vk_api *vk, moe_error *error);

// The parts that differ between systems: the loader's names, ending with NULL, and whether there
// can be a GPU at all. Loading every installed driver to find out takes tens of megabytes.
extern const char *const moe_vk_loader_names[];
bool moe_vk_may_have_gpu(void);
