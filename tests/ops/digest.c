// Prints a hash of the results of every conformance case on one instruction set, so that machines
// which cannot run each other's code can be compared. It needs no library but C's.
#include <inttypes.h>
#include <stdio.h>

#include "backends/cpu/cpu.h"
#include "support/op_cases.h"

static void print_case(moe_backend *backend, const op_case *op, moe_error *error) {
    // Kernels for many rows, and for few.
    static const size_t steps[] = {RIG_ROWS, 3};
    for (size_t variant = 0; variant < op_variants(op); variant++) {
        printf("%s %zu %s", op->name, variant,
               backend->precision == MOE_PRECISION_F32 ? "f32" : "fast");
        for (size_t i = 0; i < 2; i++) {
            op_rig rig;
            rig_open(&rig, backend, steps[i]);
            op->run(&rig, variant);
            printf(" %016" PRIx64, rig_digest(&rig));
            rig_close(&rig);
            if (moe_failed(&rig.error))
                moe_fail(error, rig.error.status, "%s %zu: %s", op->name, variant,
                         rig.error.message);
        }
        printf("\n");
    }
}

// Usage: ops_digest [INSTRUCTION_SET]
int main(int argc, char **argv) {
    moe_error error = {0};
    moe_pool *pool = moe_pool_create(2, &error);
    for (moe_precision precision = MOE_PRECISION_FAST; pool && precision <= MOE_PRECISION_F32;
         precision++) {
        moe_backend *backend = moe_cpu_create(pool, precision, argc > 1 ? argv[1] : NULL, &error);
        if (!backend)
            break;
        for (const op_case *op = op_cases; op < op_cases + OP_CASES; op++)
            if (precision == MOE_PRECISION_F32 || op->fast_tolerance > 0)
                print_case(backend, op, &error);
        backend->ops->destroy(backend);
    }
    moe_pool_destroy(pool);
    if (moe_failed(&error))
        fprintf(stderr, "%s\n", error.message);
    return moe_failed(&error);
}
