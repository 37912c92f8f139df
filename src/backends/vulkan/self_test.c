// The self-test: a driver is trusted only after a few ops of each kind have given the CPU's
// results, and the same bits for a row alone as among others.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "backends/vulkan/gpu.h"
#include "ops/view.h"

enum {
    ROWS = 70, // more than a tile, and than a block of keys
    WIDTH = 128,
    HEADS = 2,
    OUTPUTS = 24,
    TOP_K = 4,
    Q4_0_BYTES = 18,
    PAGES = 2,
    PAGE_BYTES = sizeof(float) * MOE_PAGE_POSITIONS * WIDTH,
};

typedef struct {
    float normed[WIDTH], product[OUTPUTS], attended[WIDTH];
    moe_selected_expert selected[TOP_K];
} row_results;

typedef struct {
    char pages[PAGES][PAGE_BYTES];
    uint8_t weights[OUTPUTS * WIDTH / 32][Q4_0_BYTES];
    float in[ROWS][WIDTH], frequencies[WIDTH / HEADS / 2], angles[ROWS][WIDTH / HEADS];
    moe_selected_expert selected[ROWS][TOP_K];
    row_results results[ROWS];
} test_memory;

static void fill(test_memory *host) {
    uint32_t seed = 1;
    for (size_t i = 0; i < sizeof host->weights; i++) {
        seed = seed * 1664525 + 1013904223;
        bool top_of_scale = i % Q4_0_BYTES == 1;
        host->weights[i / Q4_0_BYTES][i % Q4_0_BYTES] = top_of_scale ? 0x24 : (uint8_t)(seed >> 24);
    }
    for (size_t i = 0; i < (size_t)ROWS * WIDTH; i++)
        host->in[i / WIDTH][i % WIDTH] = (float)(i * 7919 % 257) / 128 - 1;
    for (size_t i = 0; i < MOE_COUNT(host->frequencies); i++)
        host->frequencies[i] = 1 / (float)(i + 1);
}

static moe_view result_view(float *first, size_t rows, size_t width) {
    return (moe_view){first, rows, 1, width, sizeof(row_results) / sizeof(float), width};
}

// Rows from `first` on. Each op starts from the same input, so that no error grows in the next.
static void issue(moe_backend *backend, test_memory *memory, size_t first) {
    const moe_ops *ops = backend->ops;
    size_t rows = ROWS - first, head_width = WIDTH / HEADS;
    row_results *results = &memory->results[first];
    moe_view in = moe_view_of(memory->in[first], rows, WIDTH);
    moe_view normed = moe_view_heads(result_view(results->normed, rows, WIDTH), HEADS);
    moe_view angles = moe_view_of(memory->angles[first], rows, head_width);
    ops->norm(backend, normed, moe_view_heads(in, HEADS), &(moe_norm){.epsilon = 1e-6F});
    ops->rope_angles(backend, angles, memory->frequencies, 1, 0);
    ops->rope(backend, normed, angles, MOE_PAIRS_HALVES);
    ops->activate(backend, normed, moe_activation_of(MOE_ACT_SILU));

    moe_matrix weights = {OUTPUTS, WIDTH, MOE_Q4_0, .plane = {memory->weights}};
    ops->matmul(backend, in, &(moe_product){result_view(results->product, rows, OUTPUTS), &weights},
                1);

    moe_kv cache = {.heads = 1, .width = head_width};
    ops->kv_store(backend, cache, moe_view_part(in, 0, head_width));
    ops->attention(backend, moe_view_heads(result_view(results->attended, rows, WIDTH), HEADS),
                   moe_view_heads(in, HEADS),
                   &(moe_attention){.keys = cache, .values = cache, .scale = 0.25F});

    moe_routing routing = {MOE_SCORE_SOFTMAX, TOP_K, 1, 1, 1, true, 1, .bias = NULL};
    ops->route(backend, memory->selected[first], in, &routing);
}

// results[0] receives those of all rows in one step, and results[1] those after the last row has
// been run again alone.
static bool run(moe_backend *backend, const test_memory *host, row_results (*results)[ROWS],
                moe_error *error) {
    const moe_ops *ops = backend->ops;
    moe_limits limits = {.rows = ROWS,
                         .spans = 1,
                         .positions = ROWS,
                         .input_width = WIDTH,
                         .experts = WIDTH,
                         .top_k = TOP_K,
                         .heads = HEADS,
                         .key_width = WIDTH / HEADS,
                         .value_width = WIDTH / HEADS};
    size_t own = moe_round_up(sizeof *host, 4096);
    size_t bytes = own + ops->workspace_bytes(backend, &limits);
    test_memory *memory = ops->allocate(backend, bytes);
    if (!memory)
        return moe_fail(error, MOE_ERROR_DEVICE, "%s has no memory left; close other programs",
                        backend->name);
    ops->use_workspace(backend, &limits, (char *)memory + own);
    ops->write(backend, memory, host, sizeof *host);
    void *pages[PAGES] = {memory->pages[0], memory->pages[1]};
    moe_selected_expert selected[ROWS][TOP_K] = {0};
    for (size_t pass = 0; pass < 2; pass++) {
        size_t first = pass * (ROWS - 1);
        moe_span span = {.rows = ROWS - first, .position = first, .pages = pages};
        ops->write(backend, memory->results + first, host->results, span.rows * sizeof **results);
        ops->begin(backend, &span, 1);
        issue(backend, memory, first);
        ops->read(backend, results[pass], memory->results, sizeof *results);
        ops->read(backend, selected, memory->selected, sizeof selected);
        for (size_t row = 0; row < ROWS; row++)
            memcpy(results[pass][row].selected, selected[row], sizeof *selected);
        ops->join(backend, error);
    }
    ops->release(backend, memory, bytes);
    return !moe_failed(error);
}

static bool differ(const float *got, const float *expected, size_t count, float tolerance) {
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(got[i] - expected[i]) <= tolerance))
            return true;
    return false;
}

// The results are of about 1. Back ends round activations to int8 or to 16 bits, each in its way.
static const char *first_wrong(const row_results *got, const row_results *expected) {
    for (size_t row = 0; row < ROWS; row++, got++, expected++) {
        if (differ(got->normed, expected->normed, WIDTH, 1e-4F))
            return "its RMSNorm, RoPE or SiLU differs from the CPU's";
        if (differ(got->product, expected->product, OUTPUTS, 2e-2F))
            return "its matrix products differ from the CPU's";
        if (differ(got->attended, expected->attended, WIDTH, 2e-2F))
            return "its attention differs from the CPU's";
        for (size_t i = 0; i < TOP_K; i++)
            if (got->selected[i].expert != expected->selected[i].expert ||
                differ(&got->selected[i].weight, &expected->selected[i].weight, 1, 1e-4F))
                return "its routing differs from the CPU's";
    }
    return NULL;
}

typedef struct {
    test_memory input;
    row_results got[2][ROWS], expected[2][ROWS];
} trial;

static bool judge(const trial *done, const char *name, moe_error *error) {
    const char *wrong = first_wrong(done->got[0], done->expected[0]);
    const void *together = done->got[0], *alone = done->got[1];
    if (!wrong && memcmp(together, alone, sizeof done->got[0]) != 0)
        wrong = "a row's results depend on the rows beside it";
    return !wrong || moe_fail(error, MOE_ERROR_DEVICE,
                              "%s failed its self-test: %s; update its driver, or use "
                              "moe_options.device = cpu",
                              name, wrong);
}

bool moe_vk_self_test(moe_backend *device, moe_error *error) {
    trial *self = calloc(1, sizeof *self);
    if (!self)
        return moe_fail_memory(error);
    fill(&self->input);
    moe_pool *pool = moe_pool_create(1, error);
    moe_backend *cpu = pool ? moe_cpu_create(pool, device->precision, NULL, error) : NULL;
    bool passed = cpu && run(cpu, &self->input, self->expected, error) &&
                  run(device, &self->input, self->got, error) && judge(self, device->name, error);
    if (cpu)
        cpu->ops->destroy(cpu);
    moe_pool_destroy(pool);
    free(self);
    return passed;
}
