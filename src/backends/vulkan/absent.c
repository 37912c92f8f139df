// Stands in for the back end in a build without Vulkan.
#include "backends/vulkan/vulkan.h"

static moe_backend *open_none(moe_precision precision, moe_error *error) {
    (void)precision;
    moe_error_record(
        error, MOE_ERROR_DEVICE,
        "this build has no Vulkan; use moe_options.device = cpu, or rebuild with -DMOE_VULKAN=ON");
    return NULL;
}

const moe_device_type moe_vulkan = {.name = "vulkan", .open = open_none};
