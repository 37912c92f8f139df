#include <stddef.h>

#include "backends/vulkan/loader.h"

// Homebrew's folders are not in the search path.
const char *const moe_vk_loader_names[] = {"libvulkan.1.dylib",
                                           "/opt/homebrew/lib/libvulkan.1.dylib",
                                           "/usr/local/lib/libvulkan.1.dylib", NULL};

bool moe_vk_may_have_gpu(void) {
    return true;
}
