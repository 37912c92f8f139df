// Drivers that this machine lacks: its own, behind functions that make it pose as another, or fail.
#include "support/library.h"

#include "api/handle.h"
#include "backends/cuda/cuda.h"
#include "backends/vulkan/loader.h"
#include "prompt_cache/identity.h"

enum { TOKENS = 3, SEGMENT = 2 << 20 };

typedef struct {
    VkPhysicalDeviceType type;
    size_t largest_buffer; // or 0
    const char *hidden_extension;
    uint32_t later_version;
    bool skips_dispatches, is_lost, lacks_int64;
} driver_pose;

static driver_pose pose;
static moe_vk_api real;
static size_t copied_bytes, largest_allocation;
static size_t dispatches,
    batches; // the first since the last submission, which counts if it had any

static void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties) {
    real.GetPhysicalDeviceProperties(device, properties);
    properties->deviceType = pose.type;
}

static void get_properties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *all) {
    real.GetPhysicalDeviceProperties2(device, all);
    all->properties.driverVersion += pose.later_version;
    for (VkBaseOutStructure *next = all->pNext; next && pose.largest_buffer; next = next->pNext)
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES)
            ((VkPhysicalDeviceVulkan11Properties *)next)->maxMemoryAllocationSize =
                pose.largest_buffer;
}

static void get_features(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *all) {
    real.GetPhysicalDeviceFeatures2(device, all);
    all->features.shaderInt64 &= !pose.lacks_int64;
}

static VkResult list_extensions(VkPhysicalDevice device, const char *layer, uint32_t *count,
                                VkExtensionProperties *list) {
    VkResult result = real.EnumerateDeviceExtensionProperties(device, layer, count, list);
    for (uint32_t i = 0; list && pose.hidden_extension && i < *count; i++)
        if (strcmp(list[i].extensionName, pose.hidden_extension) == 0)
            list[i].extensionName[0] = '\0';
    return result;
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info,
                         const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
    largest_allocation = moe_max(largest_allocation, info->allocationSize);
    return real.AllocateMemory(device, info, callbacks, memory);
}

static void copy(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count,
                 const VkBufferCopy *regions) {
    for (uint32_t i = 0; i < count; i++)
        copied_bytes += regions[i].size;
    real.CmdCopyBuffer(commands, from, to, count, regions);
}

static void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    dispatches++;
    if (!pose.skips_dispatches)
        real.CmdDispatch(commands, x, y, z);
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *info, VkFence fence) {
    batches += dispatches > 0;
    dispatches = 0;
    return pose.is_lost ? VK_ERROR_DEVICE_LOST : real.QueueSubmit(queue, count, info, fence);
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
bool __real_moe_vk_load(moe_vk_api *vk, moe_error *error);
bool __wrap_moe_vk_load(moe_vk_api *vk, moe_error *error);
bool __wrap_moe_vk_may_have_gpu(void);

bool __wrap_moe_vk_load(moe_vk_api *vk, moe_error *error) {
    if (!__real_moe_vk_load(vk, error))
        return false;
    real = *vk;
    vk->GetPhysicalDeviceProperties = get_properties;
    vk->GetPhysicalDeviceProperties2 = get_properties2;
    vk->GetPhysicalDeviceFeatures2 = get_features;
    vk->EnumerateDeviceExtensionProperties = list_extensions;
    vk->AllocateMemory = allocate;
    vk->CmdCopyBuffer = copy;
    vk->CmdDispatch = dispatch;
    vk->QueueSubmit = submit;
    return true;
}

bool __wrap_moe_vk_may_have_gpu(void) {
    return true;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static const driver_pose DISCRETE = {.type = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU};
static const driver_pose INTEGRATED = {.type = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU};

static moe_model *load_as(driver_pose how, const char *device, moe_options options) {
    pose = how;
    options.device = device;
    options.threads = options.chunk = 1;
    options.context = 2048; // whose state fills several segments
    return load_wide(options);
}

// The counts are those of the steps alone.
static fingerprint score_and_close(moe_model *model) {
    copied_bytes = batches = 0;
    fingerprint found = score(model, TOKENS);
    moe_model_close(model);
    return found;
}

static void every_arrangement_of_memory_has_the_same_bits(void **state) {
    (void)state;
    driver_pose card = DISCRETE, shared = INTEGRATED;
    card.hidden_extension = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
    moe_model *model = load_as(card, "vulkan", (moe_options){.vram_experts = 5});
    fingerprint expected = score_and_close(model);
    assert_true(copied_bytes >= expected.bytes_read / 2);

    card = DISCRETE;
    largest_allocation = 0;
    card.largest_buffer = shared.largest_buffer = SEGMENT;
    model = load_as(card, "vulkan", (moe_options){.preload = true});
    assert_int_equal(experts_held(model, MOE_IN_VRAM), WIDE_LAYERS * WIDE_EXPERTS);
    assert_same_bits(score_and_close(model), expected);
    assert_in_range(batches, 1, TOKENS * (WIDE_LAYERS - 1));

    model = load_as(shared, "vulkan", (moe_options){.expert_cache = 7});
    assert_true(model->report.plan.vram->shared);
    assert_int_equal(model->report.plan.vram->cached_experts, 0);
    assert_same_bits(score_and_close(model), expected);
    assert_in_range(copied_bytes, 1, WIDE_EXPERT_BYTES);
    assert_in_range(largest_allocation, SEGMENT, 8 * MOE_MIB); // the staging buffer is no block
}

static void a_lost_device_is_a_clear_error(void **state) {
    (void)state;
    moe_model *model = load_as(DISCRETE, "vulkan", (moe_options){.vram_experts = 5});
    moe_session *session = moe_session_new(model, NULL);
    pose.is_lost = true;
    for (size_t attempt = 0; attempt < 2; attempt++) {
        moe_error error;
        moe_score_request request = {sizeof request, varied_ids(), .count = TOKENS};
        assert_null(moe_score(session, &request, &error));
        assert_int_equal(error.status, MOE_ERROR_DEVICE);
        assert_error_says(&error, "was lost");
        pose.is_lost = false;
    }
    moe_session_free(session);
    moe_model_close(model);
}

static void skip_beside_cuda(void) {
    moe_backend *preferred = moe_cuda.open(MOE_PRECISION_FAST, &(moe_error){0});
    if (!preferred)
        return;
    preferred->ops->destroy(preferred);
    skip();
}

static void assert_auto_takes_the_cpu(driver_pose how, size_t memory, const char *why) {
    moe_model *model = load_as(how, "auto", (moe_options){.memory = memory});
    const moe_plan *plan = &model->report.plan;
    assert_null(plan->vram);
    if (why)
        assert_non_null(strstr(plan->device_note, why));
    else
        assert_null(plan->device_note);
    moe_model_close(model);
}

static void auto_takes_only_a_real_gpu_that_works(void **state) {
    (void)state;
    skip_beside_cuda();
    driver_pose broken = DISCRETE, old = DISCRETE;
    broken.skips_dispatches = old.lacks_int64 = true;
    assert_auto_takes_the_cpu((driver_pose){.type = VK_PHYSICAL_DEVICE_TYPE_CPU}, 0, NULL);
    assert_auto_takes_the_cpu(old, 0, "lacks shaderInt64");
    assert_auto_takes_the_cpu(broken, 0, "failed its self-test");

    moe_model *model = load_as(INTEGRATED, "auto", (moe_options){0});
    assert_non_null(strstr(model->report.plan.vram->processor, "(Vulkan)"));
    size_t least = model->report.plan.ram->least;
    moe_model_close(model);
    assert_auto_takes_the_cpu(INTEGRATED, least - 32 * MOE_MIB, "would need");
}

static void the_driver_is_part_of_the_prompt_caches_key(void **state) {
    (void)state;
    moe_cache_key keys[2];
    for (uint32_t i = 0; i < 2; i++) {
        driver_pose how = INTEGRATED;
        how.later_version = i;
        moe_model *model = load_as(how, "vulkan", (moe_options){0});
        assert_true(moe_cache_identity(model->engine, false, &keys[i], &(moe_error){0}));
        moe_model_close(model);
    }
    assert_memory_not_equal(&keys[0], &keys[1], sizeof *keys);
}

int main(void) {
    moe_error error = {0};
    moe_vk_api vk;
    if (!__real_moe_vk_load(&vk, &error)) {
        print_message("%s\n", error.message);
        return TEST_SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_arrangement_of_memory_has_the_same_bits),
        cmocka_unit_test(a_lost_device_is_a_clear_error),
        cmocka_unit_test(auto_takes_only_a_real_gpu_that_works),
        cmocka_unit_test(the_driver_is_part_of_the_prompt_caches_key),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    vk.DestroyInstance(vk.instance, NULL);
    return failed;
}
