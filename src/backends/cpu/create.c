// Choosing an instruction set.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "backends/cpu/backend.h"
#include "base/platform.h"

MOE_ISA_DECLARE(const moe_ops, moe_cpu_ops);

static const moe_ops *const TABLES[MOE_CPU_ISAS] = MOE_ISA_TABLE(moe_cpu_ops);
static const char *const NAMES[MOE_CPU_ISAS] = {"scalar", "avx2", "avx512", "neon"};

// A processor also runs every earlier instruction set that has a table.
static moe_cpu_isa best_isa(void) {
#if defined(__x86_64__)
    unsigned eax, ebx, ecx, edx;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_F16C))
        return MOE_CPU_SCALAR;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512vnni");
    return wide ? MOE_CPU_AVX512 : MOE_CPU_AVX2;
#else
    return moe_has_arm_dot_product() ? MOE_CPU_NEON : MOE_CPU_SCALAR;
#endif
}

static bool choose_isa(const char *name, moe_cpu_isa *isa, moe_error *error) {
    moe_cpu_isa best = best_isa();
    *isa = best;
    if (!name)
        return true;
    for (*isa = 0; *isa < MOE_CPU_ISAS; ++*isa)
        if (strcmp(name, NAMES[*isa]) == 0)
            return (*isa <= best && TABLES[*isa]) ||
                   moe_fail(error, MOE_ERROR_UNSUPPORTED, "this processor does not run %s; use %s",
                            name, NAMES[best]);
    return moe_fail(error, MOE_ERROR_ARGUMENT,
                    "unknown instruction set '%s'; use scalar, avx2, avx512 or neon", name);
}

moe_backend *moe_cpu_create(moe_pool *pool, moe_precision precision, const char *isa,
                            moe_error *error) {
    moe_cpu_isa chosen;
    if (!choose_isa(isa, &chosen, error))
        return NULL;
    moe_cpu *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        moe_fail_memory(error);
        return NULL;
    }
    *cpu = (moe_cpu){
        .base = {.ops = TABLES[chosen], .precision = precision}, .pool = pool, .isa = chosen};
    snprintf(cpu->base.name, sizeof cpu->base.name, "%s", NAMES[chosen]);
    return &cpu->base;
}

moe_backend *moe_cpu_in_cuda_order(const moe_backend *backend, moe_error *error) {
    const moe_cpu *cpu = (const moe_cpu *)backend;
    moe_backend *cuda_order = moe_cpu_create(cpu->pool, MOE_PRECISION_FAST, NAMES[cpu->isa], error);
    if (cuda_order)
        moe_cpu_of(cuda_order)->in_cuda_order = true;
    return cuda_order;
}
