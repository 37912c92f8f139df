// Ops that share a dispatch, against the CPU and against their own bits when each runs alone; and
// the barriers between dispatches.
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "backends/vulkan/gpu.h"
#include "backends/vulkan/vulkan.h"
#include "support/op_rig.h"
#include "support/testing.h"

enum { ROWS = 3, HEADS = 3, HEAD_WIDTH = 24, WIDTH = HEADS * HEAD_WIDTH, WIDER_THAN_A_TEAM = 4100 };

static moe_backend *gpu, *cpu;
static bool each_alone;

#define ISSUE(op, ...)                                 \
    do {                                               \
        rig->ops->op(rig->backend, __VA_ARGS__);       \
        if (each_alone)                                \
            rig->ops->join(rig->backend, &rig->error); \
    } while (0)

// Aligned and without gaps, as a model's are.
static moe_view dense(op_rig *rig, size_t width) {
    return moe_view_of(rig_numbers(rig, ROWS * width, -2, 2), ROWS, width);
}

static void keep(op_rig *rig, moe_view view) {
    size_t count = view.rows * view.width;
    rig->ops->read(rig->backend, rig_new_result(rig, count), view.data, count * sizeof(float));
}

// RoPE on a part of each head, and an op that knows nothing of the heads.
static void ops_of_other_shapes(op_rig *rig) {
    moe_view x = dense(rig, WIDTH), gate = dense(rig, WIDTH), angles = dense(rig, 8);
    moe_view out = dense(rig, WIDTH), heads = moe_view_heads(out, HEADS);
    ISSUE(norm, heads, moe_view_heads(x, HEADS), &(moe_norm){.epsilon = 1e-6F});
    ISSUE(rope, moe_view_part(heads, 0, angles.width), angles, MOE_PAIRS_HALVES);
    ISSUE(gate, x, out, gate, moe_activation_of(MOE_ACT_SILU));
    keep(rig, out);
    keep(rig, x);
}

// Each `add` meets numbers that other threads have written, or have yet to read.
static void views_that_overlap(op_rig *rig) {
    moe_view x = dense(rig, WIDTH + 4), y = dense(rig, WIDTH), z = dense(rig, WIDTH);
    moe_view early = moe_view_part(x, 0, WIDTH), late = moe_view_part(x, 4, WIDTH);
    ISSUE(add, early, z, 0.5F);
    ISSUE(add, y, late, 3);
    ISSUE(add, early, z, 0.25F);
    ISSUE(add, moe_view_rows(y, 0, ROWS - 1), moe_view_rows(early, 1, ROWS - 1), 2);
    keep(rig, x);
    keep(rig, y);
}

static void a_wide_norm(op_rig *rig) {
    moe_view x = dense(rig, WIDER_THAN_A_TEAM), y = dense(rig, WIDER_THAN_A_TEAM);
    ISSUE(add, x, y, 1);
    ISSUE(norm, x, x, &(moe_norm){.kind = MOE_NORM_LAYER, .epsilon = 1e-6F});
    ISSUE(add, y, x, 1);
    keep(rig, x);
    keep(rig, y);
}

typedef struct {
    void (*issue)(op_rig *rig);
} op_sequence;

static void run(op_rig *rig, moe_backend *backend, const op_sequence *sequence, bool alone) {
    each_alone = alone;
    rig_open(rig, backend, ROWS);
    rig_plain_rows(rig, ROWS);
    rig_limit(rig, (moe_limits){0});
    sequence->issue(rig);
    rig->ops->join(backend, &rig->error);
    assert_no_error(&rig->error);
}

static void chaining_changes_nothing(void **state) {
    op_rig chained, alone, expected;
    moe_error error = {0};
    run(&chained, gpu, *state, false);
    run(&alone, gpu, *state, true);
    run(&expected, cpu, *state, false);
    rig_compare(&chained, &expected, 2e-6F, &error);
    rig_compare(&chained, &alone, 0, &error);
    assert_no_error(&error);
    rig_close(&chained);
    rig_close(&alone);
    rig_close(&expected);
}

static moe_vk_api real;
static char commands[16]; // a letter for each

static void note(char letter) {
    size_t count = strlen(commands);
    assert_in_range(count, 0, sizeof commands - 2);
    commands[count] = letter;
}

static void note_dispatch(VkCommandBuffer buffer, uint32_t x, uint32_t y, uint32_t z) {
    note('D');
    real.CmdDispatch(buffer, x, y, z);
}

static void note_barrier(VkCommandBuffer buffer, VkPipelineStageFlags before,
                         VkPipelineStageFlags after, VkDependencyFlags flags, uint32_t count,
                         const VkMemoryBarrier *barriers, uint32_t buffer_count,
                         const VkBufferMemoryBarrier *of_buffers, uint32_t image_count,
                         const VkImageMemoryBarrier *of_images) {
    note('|');
    real.CmdPipelineBarrier(buffer, before, after, flags, count, barriers, buffer_count, of_buffers,
                            image_count, of_images);
}

// A software device runs dispatches in order anyway, so a missing barrier would not show in
// results.
static void only_dispatches_that_share_memory_wait(void **state) {
    (void)state;
    moe_vk_gpu *device = moe_vk_of(gpu);
    op_rig rig;
    rig_open(&rig, gpu, ROWS);
    moe_view x = dense(&rig, WIDTH), y = dense(&rig, WIDTH + 4);
    assert_true(moe_vk_finish(device));
    real = device->vk;
    device->vk.CmdDispatch = note_dispatch;
    device->vk.CmdPipelineBarrier = note_barrier;
    gpu->ops->scale(gpu, x, 2);
    moe_vk_run_chains(device);
    gpu->ops->scale(gpu, y, 2); // needs no barrier, so the chain beside it needs its own
    gpu->ops->scale(gpu, x, 2);
    moe_vk_run_chains(device);
    device->vk = real;
    rig_close(&rig);
    assert_string_equal(commands, "|DD|D");
}

#define CHAINED(issue)                                                      \
    {                                                                       \
#issue, chaining_changes_nothing, .initial_state = &(op_sequence) { \
            issue                                                           \
        }                                                                   \
    }

int main(void) {
    moe_error error = {0};
    if (!(gpu = moe_vulkan.open(MOE_PRECISION_FAST, &error))) {
        print_message("%s\n", error.message);
        return strstr(error.message, "self-test") ? EXIT_FAILURE : TEST_SKIPPED;
    }
    moe_pool *pool = moe_pool_create(1, &error);
    if (!pool || !(cpu = moe_cpu_create(pool, MOE_PRECISION_FAST, NULL, &error)))
        return EXIT_FAILURE;
    const struct CMUnitTest tests[] = {CHAINED(ops_of_other_shapes), CHAINED(views_that_overlap),
                                       CHAINED(a_wide_norm),
                                       cmocka_unit_test(only_dispatches_that_share_memory_wait)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    gpu->ops->destroy(gpu);
    cpu->ops->destroy(cpu);
    moe_pool_destroy(pool);
    return failed;
}
