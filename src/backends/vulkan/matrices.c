#include "backends/vulkan/matrices.h"

#ifdef MOE_VK_KHR_MATRICES
#define NAMED(name) name##KHR
#define RESULT_TYPE ResultType
#define SUFFIX "KHR"
#else
#define NAMED(name) name##NV
#define RESULT_TYPE DType
#define SUFFIX "NV"
#endif

enum { MOST_SHAPES = 64 };

const char moe_vk_matrix_extension[] = "VK_" SUFFIX "_cooperative_matrix";

moe_vk_matrix_features moe_vk_no_matrix_features(void) {
    return (moe_vk_matrix_features){
        .type = NAMED(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_)};
}

typedef NAMED(VkCooperativeMatrixProperties) shape;

static bool multiplies(const shape *next, NAMED(VkComponentType) in, NAMED(VkComponentType) sum) {
    return next->MSize == 16 && next->NSize == 16 && next->AType == in && next->BType == in &&
           next->CType == sum && next->RESULT_TYPE == sum &&
           next->scope == NAMED(VK_SCOPE_SUBGROUP_);
}

uint32_t moe_vk_matrix_depth(const moe_vk_api *vk, VkPhysicalDevice device) {
    typedef NAMED(PFN_vkGetPhysicalDeviceCooperativeMatrixProperties) lister;
    lister list = (lister)vk->GetInstanceProcAddr(
        vk->instance, "vkGetPhysicalDeviceCooperativeMatrixProperties" SUFFIX);
    shape shapes[MOST_SHAPES];
    uint32_t count = MOST_SHAPES, depth = 0;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (shape){.sType = NAMED(VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_)};
    if (!list || list(device, &count, shapes) < 0)
        return 0;
    bool halves = false;
    for (const shape *next = shapes; next < shapes + count; next++) {
        halves |= next->KSize == 16 && multiplies(next, NAMED(VK_COMPONENT_TYPE_FLOAT16_),
                                                  NAMED(VK_COMPONENT_TYPE_FLOAT32_));
        if ((next->KSize == 32 || (next->KSize == 16 && !depth)) &&
            multiplies(next, NAMED(VK_COMPONENT_TYPE_SINT8_), NAMED(VK_COMPONENT_TYPE_SINT32_)))
            depth = next->KSize;
    }
    return halves ? depth : 0;
}
