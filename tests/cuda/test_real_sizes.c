// At real sizes, the GPU agrees with the CPU, and with its own bits when rows come a few at a time.
#include <math.h>
#include <stdlib.h>

#include "backends/cpu/cpu.h"
#include "base/platform.h"
#include "gpu.h"
#include "support/op_cases.h"
#include "support/testing.h"
#include "workloads.h"

static const struct {
    workload load;
    float tolerance; // as a share of the largest output
} CASES[] = {
    {MATMUL(70, 2048, 259, MOE_F32), 2e-5F},
    {MATMUL(70, 2056, 259, MOE_F16), 2e-5F},
    {MATMUL(70, 7168, 259, MOE_BF16), 2e-5F},
    {MATMUL(70, 2056, 259, MOE_FP8), 2e-5F},
    {MATMUL(70, 4352, 259, MOE_Q6_K), 2e-5F},
    {MATMUL(1500, 18432, 70, MOE_AFFINE), 2e-5F}, // more int8 rows than the workspace holds
    {EXPERT_LAYER(1300, MOE_Q4_K), 1e-2F},        // more picks than a round holds
    {ATTENTION(1100, 200, 256, 256, 16, 2), 2e-3F},
    {ATTENTION(600, 0, 576, 512, 16, 1), 2e-3F},
    {ATTENTION(9, 20000, 576, 512, 128, 1), 2e-3F}, // more segments than the workspace holds
    {DELTA(300), 2e-5F},
};

static moe_backend *gpu, *cpu;

static float *outputs(const workload *load, moe_backend *backend, size_t step_rows, size_t *count) {
    work w;
    open_work(&w, load, backend, step_rows, 0);
    while (rig_step(&w.rig))
        load->issue(&w, 0);
    *count = w.out.rows * w.out.row_stride;
    float *values = malloc(*count * sizeof(float));
    assert_non_null(values);
    backend->ops->read(backend, values, w.out.data, *count * sizeof(float));
    rig_close(&w.rig);
    assert_no_fault(&w.rig.fault);
    return values;
}

static void agrees(void **state) {
    size_t index = (size_t)((const char *)*state - (const char *)CASES) / sizeof CASES[0], count;
    const workload *load = &CASES[index].load;
    float *expected = outputs(load, cpu, load->rows, &count);
    float *whole = outputs(load, gpu, load->rows, &count), *split = outputs(load, gpu, 5, &count);
    float largest = 0, error = 0;
    size_t unequal = 0;
    for (size_t i = 0; i < count; i++) {
        largest = fmaxf(largest, fabsf(expected[i]));
        error = fmaxf(error, fabsf(whole[i] - expected[i]));
        unequal += whole[i] != split[i]; // NaN too
    }
    free(expected);
    free(whole);
    free(split);
    print_message("%s: error %.2g of the largest output\n", moe_quant_name(load->encoding),
                  error / largest);
    assert_int_equal(unequal, 0);
    assert_true(error < CASES[index].tolerance * largest);
}

static void window_attention_agrees(void **state) {
    (void)state;
    op_rig expected, whole, split, *rigs[] = {&expected, &whole, &split};
    for (size_t i = 0; i < MOE_COUNT(rigs); i++) {
        rig_open(rigs[i], i ? gpu : cpu, rigs[i] == &split ? 5 : RIG_ROWS);
        run_long_window_attention(rigs[i]);
    }
    rig_compare(&whole, &expected, 1e-4F, &whole.fault);
    rig_compare(&split, &whole, 0, &split.fault);
    for (size_t i = 0; i < MOE_COUNT(rigs); i++) {
        rig_close(rigs[i]);
        assert_no_fault(&rigs[i]->fault);
    }
}

int main(void) {
    if (!(gpu = open_gpu(MOE_PRECISION_FAST)))
        return TEST_SKIPPED;
    moe_fault fault = {0};
    moe_pool *pool = moe_pool_create(moe_usable_cores(), &fault);
    if (!pool || !(cpu = moe_cpu_create(pool, MOE_PRECISION_FAST, NULL, &fault)))
        return 1;
    struct CMUnitTest tests[MOE_COUNT(CASES) + 1] = {[MOE_COUNT(CASES)] =
                                                         cmocka_unit_test(window_attention_agrees)};
    for (size_t i = 0; i < MOE_COUNT(CASES); i++)
        tests[i] = (struct CMUnitTest){
            .name = CASES[i].load.name, .test_func = agrees, .initial_state = (void *)&CASES[i]};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    cpu->ops->destroy(cpu);
    gpu->ops->destroy(gpu);
    moe_pool_destroy(pool);
    return failed > 0;
}
