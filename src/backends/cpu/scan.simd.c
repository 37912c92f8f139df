// The loops behind moe_cpu_memory_rate. Plain reads in one stream do not keep enough in flight to
// reach the ceiling. Some processors do best with several streams, and some with prefetching.
#include "backends/cpu/simd/vec.h"
#include "base/numbers.h"
#include "base/pool.h"

enum { MOST_STREAMS = 4 };

moe_task MOE_ISA_NAME(moe_cpu_scan_streams), MOE_ISA_NAME(moe_cpu_scan_ahead);

MOE_INLINE void scan(const char *bytes, size_t streams, size_t ahead) {
    moe_reg seen[MOST_STREAMS] = {0};
    for (size_t at = 0; at < MOE_MIB / streams; at += sizeof(moe_vec)) {
        for (size_t i = 0; i < streams; i++) {
            const char *line = bytes + i * (MOE_MIB / streams) + at;
            if (ahead)
                __builtin_prefetch(line + ahead, 0, 2);
            // Unlike a sum, a maximum is not slowed by bytes that read as subnormal.
            seen[i] = moe_reg_max(seen[i], moe_reg_load(line));
        }
    }
    __asm__ volatile("" : : "m"(seen));
}

void MOE_ISA_NAME(moe_cpu_scan_streams)(void *context, size_t index, size_t thread) {
    (void)thread;
    scan((const char *)context + index * MOE_MIB, MOST_STREAMS, 0);
}

void MOE_ISA_NAME(moe_cpu_scan_ahead)(void *context, size_t index, size_t thread) {
    (void)thread;
    scan((const char *)context + index * MOE_MIB, 1, 4 * MOE_KIB);
}
