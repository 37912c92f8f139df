// Measures the rates that bound this machine's speed: of its memory, and of its int8 arithmetic.
#include <math.h>
#include <stdatomic.h>

#include "backends/cpu/matmul/kernels.h"
#include "base/numbers.h"
#include "base/platform.h"

enum { PASSES = 4 };

// Each brings in one MiB of the block that is its context.
MOE_ISA_DECLARE(moe_task, moe_cpu_scan_streams);
MOE_ISA_DECLARE(moe_task, moe_cpu_scan_ahead);

double moe_cpu_memory_rate(moe_backend *backend, const void *block, size_t bytes) {
    static moe_task *const scans[2][MOE_CPU_ISAS] = {MOE_ISA_TABLE(moe_cpu_scan_streams),
                                                     MOE_ISA_TABLE(moe_cpu_scan_ahead)};
    const moe_cpu *cpu = moe_cpu_of(backend);
    double best = 0;
    for (size_t pass = 0; pass < PASSES && bytes >= MOE_MIB; pass++) {
        double start = moe_now();
        moe_pool_run(cpu->pool, bytes / MOE_MIB, scans[pass % 2][cpu->isa], (void *)block);
        best = fmax(best, (double)moe_round_down(bytes, MOE_MIB) / (moe_now() - start));
    }
    return best;
}

typedef struct {
    moe_cpu_isa isa;
    atomic_size_t multiplied;
} spinning;

static void spin_task(void *context, size_t index, size_t thread) {
    static moe_spin_kernel *const spin[] = MOE_ISA_TABLE(moe_spin_int8);
    (void)index;
    (void)thread;
    spinning *s = context;
    atomic_fetch_add(&s->multiplied, spin[s->isa]());
}

double moe_cpu_int8_rate(moe_backend *backend) {
    enum { TRIALS = 5, TASKS_PER_THREAD = 32 };
    moe_cpu *cpu = moe_cpu_of(backend);
    double best = 0;
    for (size_t trial = 0; trial < TRIALS; trial++) {
        spinning s = {cpu->isa, 0};
        double start = moe_now();
        moe_pool_run(cpu->pool, TASKS_PER_THREAD * moe_pool_threads(cpu->pool), spin_task, &s);
        best = fmax(best, (double)atomic_load(&s.multiplied) / (moe_now() - start));
    }
    return best;
}
