// The CPU's mirror of the GPU's experts. It must be near the CPU's own result, and have one set of
// bits on every instruction set, however the rows are split: the GPU's, where there is one.
#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "base/numbers.h"
#include "support/op_cases.h"
#include "support/random_matrix.h"
#include "support/testing.h"

static moe_pool *pool;

static void assert_agree(moe_backend *backend, size_t step_rows, moe_backend *reference,
                         float tolerance) {
    for (size_t form = 0; form < matrix_forms(); form++) {
        moe_matrix shape = matrix_form(form, 1, 1);
        if (!moe_meets_int8(&shape))
            continue;
        op_rig got, expected;
        rig_open(&got, backend, step_rows);
        rig_open(&expected, reference, RIG_ROWS);
        run_wide_experts(&got, form);
        run_wide_experts(&expected, form);
        rig_compare(&got, &expected, tolerance, &got.fault);
        rig_close(&got);
        rig_close(&expected);
        if (moe_failed(&got.fault))
            print_error("form %zu, %s\n", form, moe_quant_name(shape.encoding));
        assert_no_fault(&expected.fault);
        assert_no_fault(&got.fault);
    }
}

static void destroy(moe_backend *backend) {
    if (backend)
        backend->ops->destroy(backend);
}

// NULL if this processor does not run the instruction set.
static moe_backend *open_cuda_order(const char *isa) {
    moe_fault fault = {0};
    moe_backend *cpu = moe_cpu_create(pool, MOE_PRECISION_FAST, isa, &fault);
    moe_backend *cuda_order = cpu ? moe_cpu_in_cuda_order(cpu, &fault) : NULL;
    destroy(cpu);
    return cuda_order;
}

static float tolerance_of_experts(void) {
    const op_case *op = op_cases;
    while (op->run != run_experts)
        op++;
    return op->fast_tolerance;
}

static void is_near_the_cpu(void **state) {
    (void)state;
    moe_fault fault = {0};
    moe_backend *cuda_order = open_cuda_order(NULL);
    moe_backend *cpu = moe_cpu_create(pool, MOE_PRECISION_FAST, NULL, &fault);
    assert_agree(cuda_order, RIG_ROWS, cpu, tolerance_of_experts());
    destroy(cpu);
    destroy(cuda_order);
}

static void has_the_same_bits_on_every_instruction_set(void **state) {
    (void)state;
    const char *isas[] = {"scalar", "avx2", "avx512", "neon"};
    moe_backend *best = open_cuda_order(NULL);
    for (size_t i = 0; i < MOE_COUNT(isas); i++) {
        moe_backend *cuda_order = open_cuda_order(isas[i]);
        if (cuda_order)
            assert_agree(cuda_order, i % 2 ? 1 : 5, best, 0);
        destroy(cuda_order);
    }
    destroy(best);
}

static void has_the_bits_of_the_gpu(void **state) {
    (void)state;
    moe_fault fault = {0};
    moe_backend *gpu = moe_cuda_create(MOE_PRECISION_FAST, &fault);
    if (!gpu) {
        print_message("%s\n", fault.message);
        skip();
    }
    moe_backend *cuda_order = open_cuda_order(NULL);
    assert_agree(gpu, 1, cuda_order, 0);
    assert_agree(gpu, RIG_ROWS, cuda_order, 0);
    destroy(cuda_order);
    destroy(gpu);
}

int main(void) {
    moe_fault fault = {0};
    if (!(pool = moe_pool_create(2, &fault)))
        return 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(is_near_the_cpu),
                                       cmocka_unit_test(has_the_same_bits_on_every_instruction_set),
                                       cmocka_unit_test(has_the_bits_of_the_gpu)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    moe_pool_destroy(pool);
    return failed > 0;
}
