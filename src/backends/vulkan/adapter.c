#include "backends/vulkan/adapter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/matrices.h"
#include "base/numbers.h"

enum {
    MOST_FAMILIES = 16,
    LEAST_LANES = 8,
    MOST_LANES = 32,
    SHARED_BYTES = 32 << 10,
    MATRIX_SHARED_BYTES = 48 << 10
};

static const char PORTABILITY_SUBSET[] = "VK_KHR_portability_subset";

typedef struct {
    VkExtensionProperties *all;
    uint32_t count;
} extension_list;

static extension_list list_extensions(const moe_vk_api *vk, VkPhysicalDevice handle) {
    extension_list list = {0};
    vk->EnumerateDeviceExtensionProperties(handle, NULL, &list.count, NULL);
    list.all = calloc(list.count + 1, sizeof *list.all);
    if (!list.all || vk->EnumerateDeviceExtensionProperties(handle, NULL, &list.count, list.all))
        list.count = 0;
    return list;
}

static bool offers(extension_list list, const char *name) {
    for (uint32_t i = 0; i < list.count; i++)
        if (strcmp(list.all[i].extensionName, name) == 0)
            return true;
    return false;
}

// Adds a struct to the chain that `head` begins, if the device knows of it.
static void chain_if(bool known, void *head, void *added) {
    size_t link = offsetof(VkBaseOutStructure, pNext);
    if (!known)
        return;
    memcpy((char *)added + link, (char *)head + link, sizeof added);
    memcpy((char *)head + link, &added, sizeof added);
}

static void require(moe_vk_adapter *adapter, bool present, const char *what) {
    if (!present && !adapter->lacks)
        adapter->lacks = what;
}

static void read_properties(const moe_vk_api *vk, moe_vk_adapter *adapter, extension_list list) {
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    VkPhysicalDeviceVulkan11Properties core = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT sizes = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT};
    VkPhysicalDeviceExternalMemoryHostPropertiesEXT import = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
    VkPhysicalDeviceMaintenance4PropertiesKHR buffers = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR,
        .maxBufferSize = SIZE_MAX};
    VkPhysicalDeviceDriverProperties driver = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
    chain_if(true, &all, &core);
    chain_if(true, &all, &driver);
    chain_if(offers(list, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME), &all, &sizes);
    chain_if(offers(list, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME), &all, &import);
    chain_if(offers(list, VK_KHR_MAINTENANCE_4_EXTENSION_NAME), &all, &buffers);
    vk->GetPhysicalDeviceProperties2(adapter->handle, &all);

    const VkPhysicalDeviceLimits *limits = &all.properties.limits;
    snprintf(adapter->driver, sizeof adapter->driver, "%x %.16s %.36s",
             all.properties.driverVersion, driver.driverName, driver.driverInfo);
    // Some drivers choose a smaller subgroup than they report, shader by shader.
    size_t lanes = moe_max(sizes.minSubgroupSize, LEAST_LANES);
    adapter->lanes = (uint32_t)moe_min(moe_min(lanes, core.subgroupSize), MOST_LANES);
    adapter->most_threads = (uint32_t)moe_min(limits->maxComputeWorkGroupInvocations,
                                              limits->maxComputeWorkGroupSize[0]);
    adapter->import_alignment = import.minImportedHostPointerAlignment;
    size_t largest = moe_min(core.maxMemoryAllocationSize, buffers.maxBufferSize);
    for (adapter->segment_bytes = 1; adapter->segment_bytes <= largest / 2;)
        adapter->segment_bytes *= 2;

    if (offers(list, moe_vk_matrix_extension) && sizes.minSubgroupSize <= MOE_VK_MATRIX_SUBGROUP &&
        sizes.maxSubgroupSize >= MOE_VK_MATRIX_SUBGROUP &&
        (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
        limits->maxComputeSharedMemorySize >= MATRIX_SHARED_BYTES)
        adapter->matrix_depth = moe_vk_matrix_depth(vk, adapter->handle);

    require(adapter,
            adapter->lanes >= LEAST_LANES &&
                (core.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT),
            "subgroups of 8 or more with shuffles");
    require(adapter, adapter->most_threads >= 256, "workgroups of 256");
    require(adapter, limits->maxComputeSharedMemorySize >= SHARED_BYTES, "32 KiB of shared memory");
    require(adapter, adapter->import_alignment || !moe_vk_shares_memory(adapter),
            VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME);
}

typedef struct {
    VkPhysicalDeviceFeatures2 all;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot;
    VkPhysicalDeviceSubgroupSizeControlFeaturesEXT sizes;
    moe_vk_matrix_features cooperative;
} features;

// All false, and chained.
static void clear_features(features *f, const moe_vk_adapter *adapter) {
    *f = (features){
        .all.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
        .v11.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
        .v12.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .dot.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR,
        .sizes.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT,
        .cooperative = moe_vk_no_matrix_features()};
    chain_if(true, &f->all, &f->v11);
    chain_if(true, &f->all, &f->v12);
    chain_if(adapter->has_integer_dot, &f->all, &f->dot);
    chain_if(adapter->matrix_depth, &f->all, &f->sizes);
    chain_if(adapter->matrix_depth, &f->all, &f->cooperative);
}

#define NEEDED_FEATURES(X)              \
    X(all.features, shaderInt64)        \
    X(v11, storageBuffer16BitAccess)    \
    X(v12, storageBuffer8BitAccess)     \
    X(v12, uniformBufferStandardLayout) \
    X(v12, bufferDeviceAddress)         \
    X(v12, timelineSemaphore)

#define MATRIX_FEATURES(X)         \
    X(v12, shaderFloat16)          \
    X(v12, shaderInt8)             \
    X(v12, vulkanMemoryModel)      \
    X(sizes, subgroupSizeControl)  \
    X(sizes, computeFullSubgroups) \
    X(cooperative, matrices)

static void read_features(const moe_vk_api *vk, moe_vk_adapter *adapter) {
    features has;
    clear_features(&has, adapter);
    vk->GetPhysicalDeviceFeatures2(adapter->handle, &has.all);
#define REQUIRE(part, name) require(adapter, has.part.name, #name);
    NEEDED_FEATURES(REQUIRE)
#define REQUIRE_FOR_MATRICES(part, name) adapter->matrix_depth *= has.part.name;
    MATRIX_FEATURES(REQUIRE_FOR_MATRICES)
    adapter->has_integer_dot = has.dot.shaderIntegerDotProduct;
}

// A queue without graphics leaves the desktop its own, and one for transfers alone is a copy engine
// that runs beside the shaders.
static void choose_families(const moe_vk_api *vk, moe_vk_adapter *adapter) {
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES, compute = UINT32_MAX, transfer = UINT32_MAX;
    vk->GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        VkQueueFlags flags = families[i].queueFlags & ~(VkQueueFlags)VK_QUEUE_SPARSE_BINDING_BIT;
        if ((flags & VK_QUEUE_COMPUTE_BIT) &&
            (compute == UINT32_MAX || (families[compute].queueFlags & VK_QUEUE_GRAPHICS_BIT)))
            compute = i;
        if (flags == VK_QUEUE_TRANSFER_BIT && transfer == UINT32_MAX)
            transfer = i;
    }
    require(adapter, compute != UINT32_MAX, "a compute queue");
    adapter->family = compute;
    adapter->upload_family = transfer == UINT32_MAX ? compute : transfer;
}

static moe_vk_adapter examine(const moe_vk_api *vk, VkPhysicalDevice handle) {
    VkPhysicalDeviceProperties properties;
    vk->GetPhysicalDeviceProperties(handle, &properties);
    moe_vk_adapter adapter = {.handle = handle, .type = properties.deviceType};
    snprintf(adapter.name, sizeof adapter.name, "%.79s", properties.deviceName);
    require(&adapter, properties.apiVersion >= VK_API_VERSION_1_2 && vk->WaitSemaphores,
            "Vulkan 1.2");
    if (adapter.lacks)
        return adapter;
    extension_list list = list_extensions(vk, handle);
    adapter.has_budget = offers(list, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    adapter.has_integer_dot = offers(list, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    adapter.is_portability_subset = offers(list, PORTABILITY_SUBSET);
    read_properties(vk, &adapter, list);
    read_features(vk, &adapter);
    choose_families(vk, &adapter);
    free(list.all);
    return adapter;
}

static int rank_of(const moe_vk_adapter *adapter) {
    return adapter->type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU     ? 0
           : adapter->type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? 1
           : moe_vk_is_software(adapter)                             ? 3
                                                                     : 2;
}

size_t moe_vk_find_adapters(const moe_vk_api *vk, moe_vk_adapter adapters[MOE_VK_MOST_ADAPTERS]) {
    VkPhysicalDevice handles[MOE_VK_MOST_ADAPTERS];
    uint32_t count = MOE_VK_MOST_ADAPTERS;
    if (vk->EnumeratePhysicalDevices(vk->instance, &count, handles) < 0)
        return 0;
    for (size_t i = 0; i < count; i++) {
        moe_vk_adapter next = examine(vk, handles[i]);
        size_t place = i;
        for (; place && rank_of(&adapters[place - 1]) > rank_of(&next); place--)
            adapters[place] = adapters[place - 1];
        adapters[place] = next;
    }
    return count;
}

VkResult moe_vk_create_device(const moe_vk_api *vk, const moe_vk_adapter *adapter,
                              VkDevice *device) {
    features wanted;
    clear_features(&wanted, adapter);
#define ENABLE(part, name) wanted.part.name = VK_TRUE;
    NEEDED_FEATURES(ENABLE)
    wanted.dot.shaderIntegerDotProduct = VK_TRUE;

    const char *extensions[6];
    uint32_t count = 0;
    if (adapter->matrix_depth) {
        MATRIX_FEATURES(ENABLE)
        extensions[count++] = moe_vk_matrix_extension;
        extensions[count++] = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
    }
    if (adapter->import_alignment)
        extensions[count++] = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
    if (adapter->has_budget)
        extensions[count++] = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
    if (adapter->has_integer_dot)
        extensions[count++] = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME;
    if (adapter->is_portability_subset)
        extensions[count++] = PORTABILITY_SUBSET;

    float priority = 1;
    VkDeviceQueueCreateInfo queues[2];
    for (size_t i = 0; i < MOE_COUNT(queues); i++)
        queues[i] = (VkDeviceQueueCreateInfo){.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                              .queueFamilyIndex =
                                                  i ? adapter->upload_family : adapter->family,
                                              .queueCount = 1,
                                              .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &wanted.all,
                               .queueCreateInfoCount =
                                   adapter->upload_family == adapter->family ? 1 : 2,
                               .pQueueCreateInfos = queues,
                               .enabledExtensionCount = count,
                               .ppEnabledExtensionNames = extensions};
    return vk->CreateDevice(adapter->handle, &info, NULL, device);
}
