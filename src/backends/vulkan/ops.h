// The entries of the back end's tables, by file. ops/ops.h describes each.
#pragma once

#include "backends/vulkan/gpu.h"

#define MOE_VK_OP(name) __typeof__(*((moe_ops *)0)->name) moe_vk_##name
#define MOE_VK_IO(name) __typeof__(*((moe_device_io *)0)->name) moe_vk_##name
#define MOE_VK_SHAPE_CHECK(name) __typeof__(*((moe_ops *)0)->name) moe_vk_check_##name

// memory.c
MOE_VK_OP(allocate);
MOE_VK_OP(release);
MOE_VK_IO(memory);
MOE_VK_IO(pin);
MOE_VK_IO(unpin);

// transfer.c
MOE_VK_OP(write);
MOE_VK_OP(read);
MOE_VK_IO(write_each);
MOE_VK_IO(read_each);
MOE_VK_IO(upload);
MOE_VK_IO(uploaded);
MOE_VK_IO(await);

// row_ops.c
MOE_VK_OP(copy);
MOE_VK_OP(scale);
MOE_VK_OP(clamp);
MOE_VK_OP(add);
MOE_VK_OP(add_bias);
MOE_VK_OP(activate);
MOE_VK_OP(gate);
MOE_VK_OP(note_nonfinite);
MOE_VK_OP(norm);
MOE_VK_OP(rope_angles);
MOE_VK_OP(rope);
MOE_VK_OP(scale_by_position);
MOE_VK_OP(combine);
MOE_VK_OP(gather_streams);
MOE_VK_OP(inject_streams);
MOE_VK_OP(quantize_kv);
MOE_VK_OP(compressed_kv_store);
MOE_VK_SHAPE_CHECK(rope);
MOE_VK_SHAPE_CHECK(quantize_kv);
MOE_VK_SHAPE_CHECK(compressed_kv_store);
// False after declining rows of FP8 or FP4.
bool moe_vk_supports_kv_quant(moe_vk_gpu *gpu, moe_kv_quant kv_quant);

// matmul.c
MOE_VK_OP(matmul);
MOE_VK_OP(matmul_heads);
MOE_VK_SHAPE_CHECK(matmul);
size_t moe_vk_matmul_scratch(const moe_limits *limits);

// experts.c
MOE_VK_OP(experts);
MOE_VK_IO(resident_experts);
size_t moe_vk_experts_scratch(const moe_limits *limits);

// attention.c
MOE_VK_OP(kv_store);
MOE_VK_OP(attention);
MOE_VK_SHAPE_CHECK(kv_store);
MOE_VK_SHAPE_CHECK(attention);
size_t moe_vk_attention_scratch(const moe_limits *limits);

// selection.c
MOE_VK_OP(route);
MOE_VK_OP(select_rows);
MOE_VK_SHAPE_CHECK(route);
MOE_VK_SHAPE_CHECK(select_rows);

// recurrence.c
MOE_VK_OP(convolve);
MOE_VK_OP(pool_rows);
MOE_VK_OP(delta_rule);
MOE_VK_OP(ssm_scan);
MOE_VK_SHAPE_CHECK(delta_rule);
MOE_VK_SHAPE_CHECK(ssm_scan);

// streams.c
MOE_VK_OP(stream_shares);
MOE_VK_OP(mix_streams);
MOE_VK_OP(gate_streams);
MOE_VK_OP(attend_streams);

// chain.c. Adds an op, whose views have `rows` rows, to those that wait to share a dispatch.
void moe_vk_chain_op(moe_vk_gpu *gpu, size_t rows, moe_vk_link link);
