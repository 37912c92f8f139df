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
    {EXPERT_LAYER(1300, MOE_Q4_K), 1e-2F},        // more selections than a round holds
    {ATTENTION(1100, 200, 256, 256, 16, 2), 2e-3F},
    {ATTENTION(333, 430, 128, 128, 32, 4), 2e-3F},
    {ATTENTION(701, 0, 64, 64, 15, 3), 2e-3F},
    {ATTENTION(600, 0, 576, 512, 16, 1), 2e-3F},
    {ATTENTION(9, 20000, 576, 512, 128, 1), 2e-3F}, // more segments than the workspace holds
    {ATTENTION(300, 700, 512, 512, 16, 2), 2e-3F},
    {WINDOW(1100, 200, 128, 64, 64, 8), 2e-3F},
    {WINDOW(1300, 5000, 1024, 256, 16, 8), 2e-3F},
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
    assert_no_error(&w.rig.error);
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

static void compressed_attention_agrees(void **state) {
    (void)state;
    op_rig expected, whole, split, *rigs[] = {&expected, &whole, &split};
    for (size_t i = 0; i < MOE_COUNT(rigs); i++) {
        rig_open(rigs[i], i ? gpu : cpu, rigs[i] == &split ? 5 : RIG_ROWS);
        run_long_compressed_attention(rigs[i]);
    }
    rig_compare(&whole, &expected, 1e-4F, &whole.error);
    rig_compare(&split, &whole, 0, &split.error);
    for (size_t i = 0; i < MOE_COUNT(rigs); i++) {
        rig_close(rigs[i]);
        assert_no_error(&rigs[i]->error);
    }
}

enum { RESIDENT_EXPERTS = 5, SLOT_BYTES = 1 << 20 };

// Appends bytes of the device's memory to a slot, and returns their new place.
static const void *move_to(op_rig *rig, char **slot, const void *from, size_t bytes) {
    if (!from)
        return NULL;
    void *host = rig_host(rig, bytes, 1), *to = *slot;
    rig->ops->read(rig->backend, host, from, bytes);
    rig->ops->write(rig->backend, to, host, bytes);
    *slot += moe_round_up(bytes, 256);
    return to;
}

static moe_expert expert_in(op_rig *rig, char *slot, size_t width, size_t variant) {
    moe_expert expert = {.interleaved = variant % 3 == 1};
    moe_matrix *matrices[] = {&expert.gate, &expert.up, &expert.down};
    moe_bias *biases[] = {&expert.gate_bias, &expert.up_bias, &expert.down_bias};
    for (size_t i = variant % 3 != 0; i < MOE_COUNT(matrices); i++) {
        size_t rows = i == 1 && expert.interleaved ? 2 * width : width;
        moe_matrix *matrix = matrices[i];
        *matrix = *rig_matrix(rig, (moe_matrix){rows, width, .encoding = MOE_Q8_0});
        matrix->plane[MOE_CODES] =
            move_to(rig, &slot, matrix->plane[MOE_CODES], moe_matrix_bytes(matrix));
        if (variant % 2)
            *biases[i] = random_bias(rig, rows, 0);
        biases[i]->data = move_to(rig, &slot, biases[i]->data, rows * sizeof(uint16_t));
    }
    return expert;
}

static void check_resident_experts(op_rig *rig, size_t variant, size_t rows) {
    enum { WIDTH = 288, PLACES = MOE_MAX_RESIDENT_SELECTED };
    rig_plain_rows(rig, rows);
    rig_limit(rig, (moe_limits){.experts = RESIDENT_EXPERTS,
                                .top_k = 2,
                                .expert_input = WIDTH,
                                .expert_intermediate_size = WIDTH});
    char *slots = rig_memory(rig, (size_t)RESIDENT_EXPERTS * SLOT_BYTES);
    moe_expert experts[RESIDENT_EXPERTS];
    int64_t shifts[RESIDENT_EXPERTS];
    for (size_t e = 0; e < RESIDENT_EXPERTS; e++) {
        shifts[e] = (int64_t)(e * 2 % RESIDENT_EXPERTS * SLOT_BYTES);
        experts[e] = expert_in(rig, slots + shifts[e], WIDTH, variant);
    }
    moe_selected_expert selected[PLACES];
    moe_expert_job jobs[PLACES];
    uint32_t places[PLACES];
    for (uint32_t i = 0; i < PLACES; i++) {
        places[i] = i;
        selected[i] = (moe_selected_expert){i % 2 ? 1 + i * 3 / 2 % (RESIDENT_EXPERTS - 1) : 0, 1};
        jobs[i] = (moe_expert_job){experts[selected[i].expert], places + i, 1};
    }
    moe_resident_experts resident = {rig_upload(rig, selected, sizeof selected), experts,
                                     rig_upload(rig, shifts, sizeof shifts)};
    moe_view in = rig_input(rig, 1, WIDTH, 1);
    moe_view by_jobs = rig_output(rig, 2, WIDTH), by_table = rig_output(rig, 2, WIDTH);
    while (rig_step(rig)) {
        gpu->ops->experts(gpu, by_jobs, in, jobs, 2 * rows, activations[variant]);
        gpu->io->resident_experts(gpu, by_table, in, &resident, activations[variant]);
    }
    rig_keep(rig, by_jobs);
    rig_keep(rig, by_table);
    assert_memory_equal(rig->results->values, rig->results->next->values,
                        rig->results->count * sizeof(float));
}

static void resident_experts_have_the_bits_of_jobs(void **state) {
    (void)state;
    for (size_t variant = 0; variant < 2 * (size_t)ACTIVATIONS; variant++) {
        size_t rows = variant % 2 ? 150 : 7;
        op_rig rig;
        rig_open(&rig, gpu, rows);
        check_resident_experts(&rig, variant / 2, rows);
        rig_close(&rig);
        assert_no_error(&rig.error);
    }
}

static void a_shape_beyond_a_kernel_is_declined_without_running(void **state) {
    (void)state;
    moe_error failure = {0};
    gpu->shape_checks->delta_rule(gpu, (moe_view){0}, &(moe_delta){.k.width = 256});
    assert_true(gpu->ops->join(gpu, &failure));
    gpu->shape_checks->delta_rule(gpu, (moe_view){0}, &(moe_delta){.k.width = 257});
    assert_false(gpu->ops->join(gpu, &failure));
    assert_error_says(&failure, "257 numbers in a key");
    assert_true(gpu->ops->join(gpu, &failure));
}

int main(int argc, char **argv) {
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    if (!(gpu = open_gpu(MOE_PRECISION_FAST)))
        return TEST_SKIPPED;
    moe_error failure = {0};
    moe_pool *pool = moe_pool_create(moe_usable_cores(), &failure);
    if (!pool || !(cpu = moe_cpu_create(pool, MOE_PRECISION_FAST, NULL, &failure)))
        return 1;
    struct CMUnitTest tests[MOE_COUNT(CASES) + 3] = {
        [MOE_COUNT(CASES)] = cmocka_unit_test(compressed_attention_agrees),
        cmocka_unit_test(resident_experts_have_the_bits_of_jobs),
        cmocka_unit_test(a_shape_beyond_a_kernel_is_declined_without_running)};
    for (size_t i = 0; i < MOE_COUNT(CASES); i++)
        tests[i] = (struct CMUnitTest){
            .name = CASES[i].load.name, .test_func = agrees, .initial_state = (void *)&CASES[i]};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    cpu->ops->destroy(cpu);
    gpu->ops->destroy(gpu);
    moe_pool_destroy(pool);
    return failed > 0;
}
