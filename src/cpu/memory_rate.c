#include <math.h>

#include "base/numbers.h"
#include "base/platform.h"
#include "cpu/backend.h"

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
