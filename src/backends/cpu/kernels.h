// The ops that are compiled for each instruction set, under the names that they have in this one.
#pragma once

#include "backends/cpu/rows.h"
#include "backends/cpu/simd/vec.h"

#define MOE_OP(name) MOE_ISA_NAME(moe_cpu_##name)

void MOE_OP(copy)(moe_backend *backend, moe_view out, moe_view in);
void MOE_OP(scale)(moe_backend *backend, moe_view x, float factor);
void MOE_OP(clamp)(moe_backend *backend, moe_view x, float low, float high);
void MOE_OP(add)(moe_backend *backend, moe_view x, moe_view y, float factor);
void MOE_OP(add_bias)(moe_backend *backend, moe_view x, const float *bias);
void MOE_OP(gate)(moe_backend *backend, moe_view out, moe_view value, moe_view gate, moe_gate kind);
void MOE_OP(note_nonfinite)(moe_backend *backend, uint32_t *note, moe_view x, uint32_t mark);
void MOE_OP(norm)(moe_backend *backend, moe_view out, moe_view in, const float *weight,
                  float epsilon);
void MOE_OP(norm_streams)(moe_backend *backend, moe_view out, moe_view in, const float *weight,
                          float epsilon, float factor);
void MOE_OP(gather_streams)(moe_backend *backend, moe_view out, moe_view streams, moe_view gates);
void MOE_OP(inject_streams)(moe_backend *backend, moe_view streams, moe_view update,
                            moe_view gates);
void MOE_OP(rope_angles)(moe_backend *backend, moe_view angles, const float *frequencies,
                         float magnitude, size_t lag);
void MOE_OP(rope)(moe_backend *backend, moe_view x, moe_view angles, moe_pairs pairs);
void MOE_OP(cache_store)(moe_backend *backend, moe_cache cache, moe_view in);
void MOE_OP(attention)(moe_backend *backend, moe_view out, moe_view q, moe_cache keys,
                       moe_cache values, float scale);
void MOE_OP(attention_picked)(moe_backend *backend, moe_view out, moe_view q, moe_cache keys,
                              moe_cache values, float scale, moe_picked picked);
void MOE_OP(pack)(moe_backend *backend, void *packed, moe_view in, moe_row_packing packing);
void MOE_OP(series_store)(moe_backend *backend, moe_series series, moe_view in);
void MOE_OP(pool_rows)(moe_backend *backend, moe_view out, moe_view in, moe_view gates,
                       size_t ratio, size_t state_offset);
void MOE_OP(select_rows)(moe_backend *backend, moe_index_lists best,
                         const moe_index_search *search);
void MOE_OP(window_attention)(moe_backend *backend, moe_view out, moe_view q,
                              const moe_window *window);
void MOE_OP(stream_shares)(moe_backend *backend, moe_view logits, moe_view streams,
                           const moe_sinkhorn *sinkhorn);
void MOE_OP(mix_streams)(moe_backend *backend, moe_view out, moe_view update, moe_view streams,
                         moe_view shares);
void MOE_OP(gate_streams)(moe_backend *backend, moe_view out, moe_view value,
                          const moe_agreement *agreement);
void MOE_OP(convolve)(moe_backend *backend, moe_view out, moe_view in, const float *weights,
                      size_t taps, size_t dilation, size_t state_offset);
void MOE_OP(delta_rule)(moe_backend *backend, moe_view out, const moe_delta *delta);
void MOE_OP(route)(moe_backend *backend, moe_pick *picks, moe_view logits,
                   const moe_routing *routing);
void MOE_OP(combine)(moe_backend *backend, moe_view out, moe_view parts, const moe_pick *picks);
