#include "cpu/host.h"
#include "cpu/kernels.h"
#include "cpu/matmul/matmul.h"

const moe_ops MOE_ISA_NAME(moe_cpu_ops) = {
    .destroy = moe_cpu_destroy,
    .allocate = moe_cpu_allocate,
    .release = moe_cpu_release,
    .workspace_bytes = moe_cpu_workspace_bytes,
    .use_workspace = moe_cpu_use_workspace,
    .write = moe_cpu_transfer,
    .read = moe_cpu_transfer,
    .begin = moe_cpu_begin,
    .join = moe_cpu_join,
    .copy = MOE_OP(copy),
    .scale = MOE_OP(scale),
    .clamp = MOE_OP(clamp),
    .add = MOE_OP(add),
    .add_bias = MOE_OP(add_bias),
    .gate = MOE_OP(gate),
    .norm = MOE_OP(norm),
    .matmul = moe_cpu_matmul,
    .matmul_heads = moe_cpu_matmul_heads,
    .rope_angles = MOE_OP(rope_angles),
    .rope = MOE_OP(rope),
    .cache_store = MOE_OP(cache_store),
    .attention = MOE_OP(attention),
    .convolve = MOE_OP(convolve),
    .delta_rule = MOE_OP(delta_rule),
    .route = MOE_OP(route),
    .experts = moe_cpu_experts,
    .combine = MOE_OP(combine),
};
