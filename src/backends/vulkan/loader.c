#include "backends/vulkan/loader.h"

#include <dlfcn.h>
#include <string.h>

// The library stays open: drivers leave threads and exit handlers behind.
static PFN_vkGetInstanceProcAddr open_loader(void) {
    void *library = NULL;
    for (const char *const *name = moe_vk_loader_names; *name && !library; name++)
        library = dlopen(*name, RTLD_NOW | RTLD_LOCAL);
    return library ? (PFN_vkGetInstanceProcAddr)dlsym(library, "vkGetInstanceProcAddr") : NULL;
}

// MoltenVK is listed only for programs that ask for portability drivers, which older loaders do not
// know of.
static VkResult create_instance(PFN_vkCreateInstance create, VkInstance *instance) {
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pApplicationName = "moestream",
                                     .apiVersion = VK_API_VERSION_1_2};
    const char *portability = "VK_KHR_portability_enumeration";
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .flags = 1, // VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR
                                 .pApplicationInfo = &application,
                                 .enabledExtensionCount = 1,
                                 .ppEnabledExtensionNames = &portability};
    VkResult result = create(&info, NULL, instance);
    info.flags = info.enabledExtensionCount = 0;
    return result == VK_ERROR_EXTENSION_NOT_PRESENT ? create(&info, NULL, instance) : result;
}

bool moe_vk_load(moe_vk_api *vk, moe_error *error) {
    memset(vk, 0, sizeof *vk);
    PFN_vkGetInstanceProcAddr find = open_loader();
    if (!find)
        return moe_fail(error, MOE_ERROR_DEVICE,
                        "Vulkan's loader, %s, is not installed; install it and your GPU's driver, "
                        "or use moe_options.device = cpu",
                        moe_vk_loader_names[0]);
    if (create_instance((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"), &vk->instance))
        return moe_fail(error, MOE_ERROR_DEVICE,
                        "no Vulkan driver is installed; install your GPU's, or use "
                        "moe_options.device = cpu");
    vk->GetInstanceProcAddr = find;
#define FIND(name) vk->name = (PFN_vk##name)find(vk->instance, "vk" #name);
    MOE_VK_FUNCTIONS(FIND)
    return true;
}
