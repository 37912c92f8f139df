// The CPU's offload of the GPU's experts. It must be near the CPU's own result, and have one set of
// bits on every instruction set, however the rows are split: the GPU's. Those are taken from a GPU
// where there is one, and from cuda_experts.txt everywhere.
//
// Usage: ops_cuda_order [--record]. With a GPU, --record prints that file anew.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "base/numbers.h"
#include "support/op_cases.h"
#include "support/random_matrix.h"
#include "support/testing.h"

static moe_pool *pool;

// Plain experts in each matrix form, and then each form of expert.
static size_t case_count(void) {
    return matrix_forms() + QUANTIZED_EXPERT_FORMS;
}

typedef struct {
    char text[64];
} case_name;

// Empty for weights that are never offloaded. It does not depend on the order of the forms.
static case_name name_of(size_t index) {
    case_name name = {""};
    if (index >= matrix_forms()) {
        snprintf(name.text, sizeof name.text, "form/%zu", index - matrix_forms());
        return name;
    }
    moe_matrix shape = matrix_form(index, 1, 1);
    if (moe_meets_int8(&shape))
        snprintf(name.text, sizeof name.text, "%s/%zu/%zu/%s%s", moe_quant_name(shape.encoding),
                 shape.bits, shape.group, moe_quant_name(shape.scale_type),
                 shape.has_factor ? "/factor" : "");
    return name;
}

static void run_case(op_rig *rig, moe_backend *backend, size_t step_rows, size_t index) {
    rig_open(rig, backend, step_rows);
    if (index < matrix_forms())
        run_wide_experts(rig, index);
    else
        run_expert_forms(rig, index - matrix_forms());
}

static void assert_agree(moe_backend *backend, size_t step_rows, moe_backend *reference,
                         float tolerance) {
    for (size_t index = 0; index < case_count(); index++) {
        if (!*name_of(index).text)
            continue;
        op_rig got, expected;
        run_case(&got, backend, step_rows, index);
        run_case(&expected, reference, RIG_ROWS, index);
        rig_compare(&got, &expected, tolerance, &got.error);
        rig_close(&got);
        rig_close(&expected);
        if (moe_failed(&got.error))
            print_error("%s\n", name_of(index).text);
        assert_no_error(&expected.error);
        assert_no_error(&got.error);
    }
}

static uint64_t hash_of(moe_backend *backend, size_t index) {
    op_rig rig;
    run_case(&rig, backend, RIG_ROWS, index);
    uint64_t hash = rig_digest(&rig);
    rig_close(&rig);
    assert_no_error(&rig.error);
    return hash;
}

static void destroy(moe_backend *backend) {
    if (backend)
        backend->ops->destroy(backend);
}

// NULL if this processor does not run the instruction set.
static moe_backend *open_cuda_order(const char *isa) {
    moe_error error = {0};
    moe_backend *cpu = moe_cpu_create(pool, MOE_PRECISION_FAST, isa, &error);
    moe_backend *cuda_order = cpu ? moe_cpu_for_offload(cpu, &error) : NULL;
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
    moe_error error = {0};
    moe_backend *cuda_order = open_cuda_order(NULL);
    moe_backend *cpu = moe_cpu_create(pool, MOE_PRECISION_FAST, NULL, &error);
    assert_agree(cuda_order, RIG_ROWS, cpu, tolerance_of_experts());
    destroy(cpu);
    destroy(cuda_order);
}

static void has_the_same_bits_on_every_instruction_set(void **state) {
    (void)state;
    const char *isas[] = {"scalar", "avx2", "avxvnni", "avx512", "amx", "neon"};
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
    moe_error error = {0};
    moe_backend *gpu = moe_cuda_create(MOE_PRECISION_FAST, &error);
    if (!gpu) {
        print_message("%s\n", error.message);
        skip();
    }
    moe_backend *cuda_order = open_cuda_order(NULL);
    assert_agree(gpu, 1, cuda_order, 0);
    assert_agree(gpu, RIG_ROWS, cuda_order, 0);
    destroy(cuda_order);
    destroy(gpu);
}

// A weight type that is newer than the record is left to the test above.
static void has_the_bits_that_a_gpu_recorded(void **state) {
    (void)state;
    FILE *file = fopen(source_path("tests/ops/cuda_experts.txt"), "r");
    assert_non_null(file);
    moe_backend *cuda_order = open_cuda_order(NULL);
    size_t checked = 0;
    for (char line[128], own[128]; fgets(line, sizeof line, file);) {
        if (*line == '#')
            continue;
        size_t index = 0, length = strcspn(line, " ");
        for (; index < case_count(); index++) {
            case_name name = name_of(index);
            if (strlen(name.text) == length && strncmp(name.text, line, length) == 0)
                break;
        }
        assert_true(index < case_count());
        snprintf(own, sizeof own, "%s %016" PRIx64 "\n", name_of(index).text,
                 hash_of(cuda_order, index));
        assert_string_equal(own, line);
        checked++;
    }
    assert_true(checked > QUANTIZED_EXPERT_FORMS);
    destroy(cuda_order);
    fclose(file);
}

static int record(void) {
    moe_error error = {0};
    moe_backend *gpu = moe_cuda_create(MOE_PRECISION_FAST, &error);
    if (!gpu) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    printf("# From `ops_cuda_order --record` on %s\n", gpu->name);
    for (size_t index = 0; index < case_count(); index++)
        if (*name_of(index).text)
            printf("%s %016" PRIx64 "\n", name_of(index).text, hash_of(gpu, index));
    destroy(gpu);
    return 0;
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "--record") == 0)
        return record();
    moe_error error = {0};
    if (!(pool = moe_pool_create(2, &error)))
        return 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(is_near_the_cpu),
                                       cmocka_unit_test(has_the_same_bits_on_every_instruction_set),
                                       cmocka_unit_test(has_the_bits_of_the_gpu),
                                       cmocka_unit_test(has_the_bits_that_a_gpu_recorded)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    moe_pool_destroy(pool);
    return failed > 0;
}
