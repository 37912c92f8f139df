// Takes every kernel down each of its paths in few launches, for compute-sanitizer, under which the
// tests would run for many minutes. Those check the values; this checks only that no op fails.
//
// Usage: cuda_run_kernels all-forms|few-forms PART PARTS, which runs every PARTS-th case from PART
// on.
#include <stdlib.h>

#include "gpu.h"
#include "support/op_cases.h"
#include "workloads.h"

enum { FEW_ROWS = 8 };

// Kernels use shared memory in one way for all floats, one for all weights with a scale to 32, and
// one for those with a scale to 16. This step through the forms meets one of each.
enum { FEW_FORMS_STEP = 14 };

// What the conformance cases do not reach.
static const workload LOADS[] = {
    MATMUL(20, 520, 70, MOE_F32),         MATMUL(20, 520, 70, MOE_F16),
    MATMUL(20, 520, 70, MOE_BF16),        MATMUL(20, 520, 70, MOE_FP8),
    MATMUL(9, 4352, 3000, MOE_AFFINE),    MATMUL(130, 512, 17000, MOE_Q4_K),
    ATTENTION(70, 230, 128, 128, 128, 1), ATTENTION(70, 230, 256, 256, 128, 1),
    ATTENTION(140, 200, 16, 136, 128, 1), ATTENTION(9, 3500, 16, 512, 128, 1),
};

static size_t part, parts, cases;

static bool is_own(void) {
    return cases++ % parts == part;
}

static bool finish(op_rig *rig, const char *name) {
    rig_close(rig);
    if (moe_failed(&rig->error))
        printf("%s: %s\n", name, rig->error.message);
    return !moe_failed(&rig->error);
}

static bool run_cases(moe_backend *gpu, size_t step_rows, size_t form_step) {
    bool ok = true;
    for (const op_case *op = op_cases; op < op_cases + OP_CASES; op++) {
        if (gpu->precision == MOE_PRECISION_FAST && op->fast_tolerance == 0)
            continue;
        size_t step = op->for_each_form ? form_step : 1;
        for (size_t variant = 0; variant < op_variants(op); variant += step) {
            if (!is_own())
                continue;
            op_rig rig;
            rig_open(&rig, gpu, step_rows);
            op->run(&rig, variant);
            ok &= finish(&rig, op->name);
        }
    }
    return ok;
}

static bool run_loads(moe_backend *gpu, size_t step_rows) {
    bool ok = true;
    for (const workload *load = LOADS; load < LOADS + MOE_COUNT(LOADS); load++) {
        if (!is_own())
            continue;
        work w;
        open_work(&w, load, gpu, step_rows, 0);
        rig_step(&w.rig);
        load->issue(&w, 0);
        ok &= finish(&w.rig, load->name);
    }
    if (step_rows == RIG_ROWS && is_own()) {
        op_rig rig;
        rig_open(&rig, gpu, step_rows);
        run_long_compressed_attention(&rig);
        ok &= finish(&rig, "compressed_attention");
    }
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 4 || (part = strtoul(argv[2], NULL, 10)) >= (parts = strtoul(argv[3], NULL, 10)))
        return 2;
    size_t form_step = strcmp(argv[1], "few-forms") == 0 ? FEW_FORMS_STEP : 1;
    moe_backend *exact = open_gpu(MOE_PRECISION_F32), *fast = open_gpu(MOE_PRECISION_FAST);
    if (!exact || !fast)
        return 1;
    bool ok = run_cases(fast, RIG_ROWS, form_step) && run_loads(fast, RIG_ROWS) &&
              run_loads(fast, FEW_ROWS) && run_cases(exact, RIG_ROWS, form_step) &&
              run_cases(fast, FEW_ROWS, form_step);
    exact->ops->destroy(exact);
    fast->ops->destroy(fast);
    return !ok;
}
