#include <stddef.h>
#include <unistd.h>

#include "backends/vulkan/loader.h"

const char *const moe_vk_loader_names[] = {"libvulkan.so.1", NULL};

// Mesa's drivers, NVIDIA's, and those of Windows under WSL.
bool moe_vk_may_have_gpu(void) {
    return !access("/dev/dri", F_OK) || !access("/dev/nvidiactl", F_OK) ||
           !access("/dev/dxg", F_OK);
}
