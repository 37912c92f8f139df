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

enum { AMX = MOE_CPU_ISAS, CHOICES };
static const char *const NAMES[CHOICES] = {"scalar", "avx2", "avxvnni", "avx512", "neon", "amx"};

#if defined(__x86_64__)
static bool has_bits(unsigned leaf, unsigned subleaf, size_t reg, unsigned bits) {
    unsigned regs[4];
    return __get_cpuid_count(leaf, subleaf, &regs[0], &regs[1], &regs[2], &regs[3]) &&
           (regs[reg] & bits) == bits;
}

static bool runs(size_t choice) {
    enum { EAX, EBX, ECX, EDX, AVX_VNNI = 1 << 4, AMX_TILE_AND_INT8 = 3 << 24 };
    switch (choice) {
    case MOE_CPU_AVX2:
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
               has_bits(1, 0, ECX, bit_F16C);
    case MOE_CPU_AVXVNNI:
        return runs(MOE_CPU_AVX2) && has_bits(7, 1, EAX, AVX_VNNI);
    case MOE_CPU_AVX512:
        return runs(MOE_CPU_AVX2) && __builtin_cpu_supports("avx512f") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vnni");
    case AMX:
        return runs(MOE_CPU_AVX512) && has_bits(7, 0, EDX, AMX_TILE_AND_INT8) && moe_enable_amx();
    default:
        return choice == MOE_CPU_SCALAR;
    }
}
#else
static bool runs(size_t choice) {
    return choice == MOE_CPU_SCALAR || (choice == MOE_CPU_NEON && moe_has_arm_dot_product());
}
#endif

static size_t best_choice(void) {
    size_t choice = CHOICES - 1;
    while (!runs(choice))
        choice--;
    return choice;
}

static bool choose(const char *name, size_t *choice, moe_error *error) {
    for (*choice = 0; *choice < CHOICES; ++*choice)
        if (strcmp(name, NAMES[*choice]) == 0)
            return runs(*choice) ||
                   moe_fail(error, MOE_ERROR_UNSUPPORTED, "this processor does not run %s; use %s",
                            name, NAMES[best_choice()]);
    return moe_fail(error, MOE_ERROR_ARGUMENT,
                    "unknown instruction set '%s'; use scalar, avx2, avxvnni, avx512, amx or neon",
                    name);
}

moe_backend *moe_cpu_create(moe_pool *pool, moe_precision precision, const char *isa,
                            moe_error *error) {
    size_t choice;
    if (!choose(isa ? isa : NAMES[best_choice()], &choice, error))
        return NULL;
    moe_cpu *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        moe_fail_memory(error);
        return NULL;
    }
    moe_cpu_isa vectors = choice == AMX ? MOE_CPU_AVX512 : (moe_cpu_isa)choice;
    *cpu = (moe_cpu){.base = {.ops = TABLES[vectors], .precision = precision},
                     .pool = pool,
                     .isa = vectors,
                     .amx = choice == AMX};
    snprintf(cpu->base.name, sizeof cpu->base.name, "%s", NAMES[choice]);
    return &cpu->base;
}

moe_backend *moe_cpu_for_offload(const moe_backend *backend, moe_error *error) {
    moe_backend *second =
        moe_cpu_create(((const moe_cpu *)backend)->pool, MOE_PRECISION_FAST, backend->name, error);
    if (second)
        moe_cpu_of(second)->integers_only = true;
    return second;
}
