// Choosing a device: the best that opens and passes its self-test.
#include <stdio.h>

#include "backends/vulkan/ops.h"
#include "backends/vulkan/vulkan.h"

// What a driver's compiler comes to hold for a model's kernels, beyond those of the self-test.
enum { COMPILER_BYTES = 160 << 20 };

static moe_vk_gpu *open_tested(const moe_vk_api *vk, const moe_vk_adapter *adapter,
                               moe_precision precision, moe_error *error) {
    if (adapter->lacks) {
        moe_error_record(error, MOE_ERROR_DEVICE,
                         "%s lacks %s; update its driver, or use moe_options.device = cpu",
                         adapter->name, adapter->lacks);
        return NULL;
    }
    moe_vk_gpu *gpu = moe_vk_open(vk, adapter, precision, error);
    if (!gpu || moe_vk_self_test(&gpu->base, adapter->matrix_depth ? &(moe_error){0} : error))
        return gpu;
    moe_vk_close(gpu);
    // Cooperative matrices are where a driver is likeliest to be wrong, and only add speed.
    moe_vk_adapter plainer = *adapter;
    plainer.matrix_depth = 0;
    return adapter->matrix_depth ? open_tested(vk, &plainer, precision, error) : NULL;
}

static moe_backend *open_best(moe_precision precision, bool asked, moe_error *error) {
    moe_vk_api vk;
    if (!moe_vk_load(&vk, error))
        return NULL;
    moe_vk_adapter adapters[MOE_VK_MOST_ADAPTERS];
    size_t count = moe_vk_find_adapters(&vk, adapters);
    // A software device is for machines with no other: in place of a GPU it would only seem to
    // hang.
    bool takes_software = asked && count && moe_vk_is_software(adapters);
    moe_error reason = {0};
    for (size_t i = 0; i < count && (takes_software || !moe_vk_is_software(&adapters[i])); i++) {
        moe_error own = {0};
        moe_vk_gpu *gpu = open_tested(&vk, &adapters[i], precision, &own);
        if (gpu)
            return &gpu->base;
        moe_error_record(&reason, asked ? MOE_ERROR_DEVICE : MOE_ERROR_UNSUPPORTED, "%s",
                         own.message);
    }
    vk.DestroyInstance(vk.instance, NULL);
    moe_error_record(&reason, MOE_ERROR_DEVICE,
                     "no Vulkan driver finds a GPU; install your GPU's, or use "
                     "moe_options.device = cpu");
    moe_error_record(error, reason.status, "%s", reason.message);
    return NULL;
}

static moe_backend *open_asked(moe_precision precision, moe_error *error) {
    return open_best(precision, true, error);
}

static moe_backend *open_unasked(moe_precision precision, moe_error *error) {
    if (moe_vk_may_have_gpu())
        return open_best(precision, false, error);
    moe_error_record(error, MOE_ERROR_DEVICE, "this machine has no GPU");
    return NULL;
}

static moe_device_traits traits(const moe_backend *device) {
    const moe_vk_adapter *adapter = &((const moe_vk_gpu *)device)->adapter;
    moe_device_traits found = {.segment_bytes = adapter->segment_bytes,
                               .shares_memory = moe_vk_shares_memory(adapter),
                               .compiler_bytes = COMPILER_BYTES};
    // Cooperative matrices change attention's bits, and another build may not use them here.
    snprintf(found.driver, sizeof found.driver, "%c %.61s", adapter->matrix_depth ? 'M' : '-',
             adapter->driver);
    return found;
}

// A software device is not tried: that takes seconds, and `auto` would not use it.
static size_t list(moe_found_device *devices, size_t most) {
    moe_vk_api vk;
    if (!moe_vk_load(&vk, &(moe_error){0}))
        return 0;
    moe_vk_adapter adapters[MOE_VK_MOST_ADAPTERS];
    size_t count = moe_min(moe_vk_find_adapters(&vk, adapters), most), used;
    for (size_t i = 0; i < count; i++) {
        moe_found_device *found = &devices[i];
        *found = (moe_found_device){.software = moe_vk_is_software(&adapters[i]),
                                    .shares_memory = moe_vk_shares_memory(&adapters[i])};
        snprintf(found->name, sizeof found->name, "%.80s (Vulkan)", adapters[i].name);
        moe_vk_gpu *gpu =
            found->software ? NULL
                            : open_tested(&vk, &adapters[i], MOE_PRECISION_FAST, &found->unusable);
        if (gpu) {
            moe_vk_memory(&gpu->base, &used, &found->available);
            moe_vk_close(gpu);
        }
    }
    vk.DestroyInstance(vk.instance, NULL);
    return count;
}

const moe_device_type moe_vulkan = {.name = "vulkan",
                                    .open = open_asked,
                                    .open_unasked = open_unasked,
                                    .traits = traits,
                                    .list = list};
