// The ops that are compiled for each instruction set, under the names that they have in this one.
#pragma once

#include "backends/cpu/rows.h"
#include "backends/cpu/simd/vec.h"

#define MOE_CPU_OP(name) MOE_ISA_NAME(moe_cpu_##name)

void MOE_CPU_OP(copy)(moe_backend *backend, moe_view out, moe_view in);
void MOE_CPU_OP(scale)(moe_backend *backend, moe_view x, float factor);
void MOE_CPU_OP(clamp)(moe_backend *backend, moe_view x, float low, float high);
void MOE_CPU_OP(add)(moe_backend *backend, moe_view x, moe_view y, float factor);
void MOE_CPU_OP(add_bias)(moe_backend *backend, moe_view x, const float *bias);
void MOE_CPU_OP(activate)(moe_backend *backend, moe_view x, moe_activation activation);
void MOE_CPU_OP(gate)(moe_backend *backend, moe_view out, moe_view value, moe_view gate,
                      moe_activation activation);
void MOE_CPU_OP(note_nonfinite)(moe_backend *backend, uint32_t *note, moe_view x, uint32_t mark);
void MOE_CPU_OP(norm)(moe_backend *backend, moe_view out, moe_view in, const moe_norm *norm);
void MOE_CPU_OP(gather_streams)(moe_backend *backend, moe_view out, moe_view streams,
                                moe_view gates);
void MOE_CPU_OP(inject_streams)(moe_backend *backend, moe_view streams, moe_view update,
                                moe_view gates);
void MOE_CPU_OP(rope_angles)(moe_backend *backend, moe_view angles, const float *frequencies,
                             float magnitude, size_t lag);
void MOE_CPU_OP(rope)(moe_backend *backend, moe_view x, moe_view angles, moe_pairs pairs);
void MOE_CPU_OP(kv_store)(moe_backend *backend, moe_kv cache, moe_view in);
void MOE_CPU_OP(attention)(moe_backend *backend, moe_view out, moe_view q,
                           const moe_attention *attention);
void MOE_CPU_OP(scale_by_position)(moe_backend *backend, moe_view x, float alpha, size_t threshold);
void MOE_CPU_OP(quantize_kv)(moe_backend *backend, void *quantized, moe_view in,
                             moe_kv_quant kv_quant);
void MOE_CPU_OP(compressed_kv_store)(moe_backend *backend, moe_compressed_kv compressed,
                                     moe_view in);
void MOE_CPU_OP(pool_rows)(moe_backend *backend, moe_view out, const moe_pooling *how);
void MOE_CPU_OP(select_rows)(moe_backend *backend, moe_index_lists best,
                             const moe_index_search *search);
void MOE_CPU_OP(compressed_attention)(moe_backend *backend, moe_view out, moe_view q,
                                      const moe_compressed_attention *window);
void MOE_CPU_OP(stream_shares)(moe_backend *backend, moe_view logits, moe_view streams,
                               const moe_sinkhorn *sinkhorn);
void MOE_CPU_OP(mix_streams)(moe_backend *backend, moe_view out, moe_view update, moe_view streams,
                             moe_view shares);
void MOE_CPU_OP(gate_streams)(moe_backend *backend, moe_view out, moe_view value,
                              const moe_agreement *agreement);
void MOE_CPU_OP(attend_streams)(moe_backend *backend, moe_view out, moe_view streams,
                                const moe_stream_attention *attention);
void MOE_CPU_OP(convolve)(moe_backend *backend, moe_view out, moe_view in,
                          const moe_convolution *how);
void MOE_CPU_OP(ssm_scan)(moe_backend *backend, moe_view out, const moe_ssm *ssm);
void MOE_CPU_OP(delta_rule)(moe_backend *backend, moe_view out, const moe_delta *delta);
void MOE_CPU_OP(route)(moe_backend *backend, moe_selected_expert *selected, moe_view logits,
                       const moe_routing *routing);
void MOE_CPU_OP(combine)(moe_backend *backend, moe_view out, moe_view parts,
                         const moe_selected_expert *selected);
