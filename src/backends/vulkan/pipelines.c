// Compute pipelines, made from the shaders as a model first needs them. Drivers keep the compiled
// code on disk.
#include <string.h>

#include "backends/vulkan/gpu.h"
#include "backends/vulkan/matrices.h"
#include "base/buffer.h"
#include "base/platform.h"

enum { COMMON_CONSTANTS = 3, UNIFORM_BYTES = 16 << 10 }; // every device allows so many

_Static_assert(sizeof(moe_vk_product) + MOE_VK_MOST_TASKS * sizeof(moe_vk_task) <= UNIFORM_BYTES,
               "the longest arguments must fit a uniform buffer");

// A shader's arguments are a window onto one buffer. It reaches all other memory by address.
static bool create_set(moe_vk_gpu *gpu) {
    const moe_vk_api *vk = &gpu->vk;
    const VkDescriptorType type = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
    VkDescriptorSetLayoutBinding binding = {0, type, 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                              NULL, 0, 1, &binding};
    VkDescriptorPoolCreateInfo pool = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                       NULL,
                                       0,
                                       1,
                                       1,
                                       &(VkDescriptorPoolSize){type, 1}};
    if (!moe_vk_check(
            gpu, vk->CreateDescriptorSetLayout(gpu->device, &layout, NULL, &gpu->set_layout)) ||
        !moe_vk_check(gpu, vk->CreateDescriptorPool(gpu->device, &pool, NULL, &gpu->set_pool)))
        return false;
    VkDescriptorSetAllocateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL,
                                       gpu->set_pool, 1, &gpu->set_layout};
    if (!moe_vk_check(gpu, vk->AllocateDescriptorSets(gpu->device, &set, &gpu->set)))
        return false;
    VkWriteDescriptorSet write = {
        .sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
        .dstSet = gpu->set,
        .descriptorCount = 1,
        .descriptorType = type,
        .pBufferInfo = &(VkDescriptorBufferInfo){gpu->arguments.handle, 0, UNIFORM_BYTES}};
    vk->UpdateDescriptorSets(gpu->device, 1, &write, 0, NULL);
    return true;
}

bool moe_vk_open_pipelines(moe_vk_gpu *gpu) {
    size_t bytes = (size_t)MOE_VK_BATCHES * MOE_VK_ARGUMENT_BYTES + UNIFORM_BYTES;
    VkPipelineLayoutCreateInfo layout = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .setLayoutCount = 1,
                                         .pSetLayouts = &gpu->set_layout};
    return moe_vk_check(gpu,
                        moe_vk_create_buffer(gpu, &gpu->arguments, bytes, MOE_VK_HOST_WRITES)) &&
           create_set(gpu) &&
           moe_vk_check(gpu,
                        gpu->vk.CreatePipelineLayout(gpu->device, &layout, NULL, &gpu->layout));
}

void moe_vk_close_pipelines(moe_vk_gpu *gpu) {
    const moe_vk_api *vk = &gpu->vk;
    for (size_t i = 0; i < gpu->pipeline_count; i++)
        vk->DestroyPipeline(gpu->device, gpu->pipelines[i].handle, NULL);
    vk->DestroyPipelineLayout(gpu->device, gpu->layout, NULL);
    vk->DestroyDescriptorPool(gpu->device, gpu->set_pool, NULL);
    vk->DestroyDescriptorSetLayout(gpu->device, gpu->set_layout, NULL);
    moe_vk_destroy_buffer(gpu, &gpu->arguments);
}

static VkResult compile(moe_vk_gpu *gpu, const moe_vk_kernel *kernel, VkPipeline *pipeline) {
    uint32_t values[COMMON_CONSTANTS + MOE_VK_CONSTANTS] = {kernel->threads, kernel->threads,
                                                            gpu->adapter.lanes};
    memcpy(values + COMMON_CONSTANTS, kernel->constants, sizeof kernel->constants);
    VkSpecializationMapEntry entries[MOE_COUNT(values)];
    for (uint32_t i = 0; i < MOE_COUNT(values); i++)
        entries[i] = (VkSpecializationMapEntry){i, i * (uint32_t)sizeof *values, sizeof *values};
    VkSpecializationInfo constants = {MOE_COUNT(values), entries, sizeof values, values};

    const moe_vk_spirv *code = &moe_vk_shaders[kernel->shader];
    VkShaderModuleCreateInfo source = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, NULL, 0,
                                       code->bytes, code->words};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .pName = "main",
                  .pSpecializationInfo = &constants},
        .layout = gpu->layout};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT subgroup = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT, NULL,
        MOE_VK_MATRIX_SUBGROUP};
    if (kernel->shader == MOE_VK_PRODUCT_MATRICES || kernel->shader == MOE_VK_ATTENTION_MATRICES) {
        info.stage.pNext = &subgroup;
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
    }
    VkResult result = gpu->vk.CreateShaderModule(gpu->device, &source, NULL, &info.stage.module);
    if (result)
        return result;
    result = gpu->vk.CreateComputePipelines(gpu->device, VK_NULL_HANDLE, 1, &info, NULL, pipeline);
    gpu->vk.DestroyShaderModule(gpu->device, info.stage.module, NULL);
    return result;
}

VkPipeline moe_vk_pipeline_of(moe_vk_gpu *gpu, const moe_vk_kernel *kernel) {
    for (moe_vk_pipeline *next = gpu->pipelines; next < gpu->pipelines + gpu->pipeline_count;
         next++)
        if (next->kernel.shader == kernel->shader &&
            memcmp(&next->kernel, kernel, sizeof *kernel) == 0)
            return next->handle;
    moe_vk_pipeline added = {.kernel = *kernel};
    if (!moe_reserve(&gpu->pipelines, &gpu->pipeline_capacity, gpu->pipeline_count + 1,
                     sizeof added)) {
        moe_fail_memory(&gpu->error);
        return VK_NULL_HANDLE;
    }
    if (!moe_vk_check(gpu, compile(gpu, kernel, &added.handle)))
        return VK_NULL_HANDLE;
    moe_trim_heap(); // a compiler leaves tens of megabytes in it, free but scattered
    gpu->pipelines[gpu->pipeline_count++] = added;
    return added.handle;
}
