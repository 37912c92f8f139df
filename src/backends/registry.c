#include "backends/registry.h"

#include <string.h>

#include "backends/cuda/cuda.h"
#include "backends/vulkan/vulkan.h"

const moe_device_type *const moe_device_types[] = {&moe_cuda, &moe_vulkan};

moe_backend *moe_open_any_device(moe_precision precision, const moe_device_type **type,
                                 moe_error *error) {
    moe_error reason = {0};
    for (size_t i = 0; i < MOE_DEVICE_TYPES; i++) {
        moe_error own = {0};
        const moe_device_type *next = *type = moe_device_types[i];
        moe_backend *device =
            (next->open_unasked ? next->open_unasked : next->open)(precision, &own);
        if (device)
            return device;
        if (!i || own.status == MOE_ERROR_UNSUPPORTED)
            reason = own;
    }
    moe_error_record(error, reason.status, "%s", reason.message);
    return NULL;
}

size_t moe_list_devices(const moe_device_type *type, moe_found_device *devices, size_t most) {
    if (type->list)
        return type->list(devices, most);
    moe_backend *device = most ? type->open(MOE_PRECISION_FAST, &(moe_error){0}) : NULL;
    if (!device)
        return 0;
    size_t used;
    *devices = (moe_found_device){0};
    memcpy(devices->name, device->name, sizeof devices->name);
    device->io->memory(device, &used, &devices->available);
    device->ops->destroy(device);
    return 1;
}
