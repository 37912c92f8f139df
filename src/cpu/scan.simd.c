// The loop behind moe_cpu_memory_rate.
#include "base/numbers.h"
#include "base/pool.h"
#include "cpu/simd/reg.h"

// One stream alone does not keep enough reads in flight to reach the ceiling.
enum { STREAMS = 4, STREAM_BYTES = MOE_MIB / STREAMS };

moe_task MOE_ISA_NAME(moe_cpu_scan);

void MOE_ISA_NAME(moe_cpu_scan)(void *context, size_t index, size_t thread) {
    (void)thread;
    const char *bytes = (const char *)context + index * MOE_MIB;
    moe_reg seen[STREAMS] = {0};
    // Unlike a sum, a maximum is not slowed by bytes that read as subnormal.
    for (size_t at = 0; at < STREAM_BYTES; at += sizeof(moe_reg))
        for (size_t i = 0; i < STREAMS; i++)
            seen[i] = moe_reg_max(seen[i], moe_reg_load(bytes + i * STREAM_BYTES + at));
    __asm__ volatile("" : : "m"(seen));
}
