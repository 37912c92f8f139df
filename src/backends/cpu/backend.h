// The CPU back end's state, for the files that implement its ops.
#pragma once

#include "backends/cpu/cpu.h"

typedef enum {
    MOE_CPU_SCALAR,
    MOE_CPU_AVX2,    // with FMA and F16C
    MOE_CPU_AVXVNNI, // AVX2 with its own dot products
    MOE_CPU_AVX512,  // F, BW, VL, DQ and VNNI
    MOE_CPU_NEON,    // with the dot-product extension
    MOE_CPU_ISAS,
} moe_cpu_isa;

// Every *.simd.c is compiled once for each instruction set, and exports MOE_ISA_NAME(name).
// MOE_ISA_DECLARE declares all of them, and MOE_ISA_TABLE lists their addresses by moe_cpu_isa.
#if defined(__x86_64__)
#define MOE_ISA_DECLARE(type, name) \
    extern type name##_scalar, name##_avx2, name##_avxvnni, name##_avx512
#define MOE_ISA_TABLE(name) \
    { &name##_scalar, &name##_avx2, &name##_avxvnni, &name##_avx512, NULL }
#elif defined(__aarch64__)
#define MOE_ISA_DECLARE(type, name) extern type name##_scalar, name##_neon
#define MOE_ISA_TABLE(name) \
    { &name##_scalar, NULL, NULL, NULL, &name##_neon }
#else
#define MOE_ISA_DECLARE(type, name) extern type name##_scalar
#define MOE_ISA_TABLE(name) \
    { &name##_scalar, NULL, NULL, NULL, NULL }
#endif

typedef struct {
    moe_backend base;
    moe_pool *pool;
    moe_cpu_isa isa;
    bool amx;           // beside AVX-512
    bool integers_only; // see moe_cpu_for_offload

    moe_limits limits;
    void *workspace; // aligned to 64 bytes; each op has all of it, and keeps nothing there
    size_t workspace_bytes;

    const moe_span *spans;
    size_t span_count;
    moe_error error; // the first failure since the last join
} moe_cpu;

static inline moe_cpu *moe_cpu_of(moe_backend *backend) {
    return (moe_cpu *)backend;
}

// Records a failure if an op was asked for more than the limits allow.
bool moe_cpu_workspace_holds(moe_cpu *cpu, size_t bytes, const char *op);
