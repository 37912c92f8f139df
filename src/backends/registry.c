#include "backends/registry.h"

#include "backends/cuda/cuda.h"

const moe_device_type *const moe_device_types[] = {&moe_cuda};

moe_backend *moe_open_any_device(moe_precision precision, const moe_device_type **type,
                                 moe_error *error) {
    moe_error first = {0};
    for (size_t i = 0; i < MOE_DEVICE_TYPES; i++) {
        moe_backend *device = moe_device_types[i]->open(precision, i ? &(moe_error){0} : &first);
        if (device) {
            *type = moe_device_types[i];
            return device;
        }
    }
    moe_error_record(error, first.status, "%s", first.message);
    return NULL;
}
