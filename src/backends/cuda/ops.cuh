// The entries of the op table and of moe_device_io, by the file that defines them.
#pragma once

#include "backends/cuda/backend.cuh"

namespace moe {

// memory.cu
size_t free_without_context(int device);
void measure_context(gpu &g, size_t free_before);
void *allocate(moe_backend *backend, size_t bytes);
void release(moe_backend *backend, void *block, size_t bytes);
void memory(moe_backend *backend, size_t *used, size_t *available);
bool pin(moe_backend *backend, void *host, size_t bytes, moe_error *error);
void unpin(moe_backend *backend, void *host);

// transfer.cu
void open_transfers(gpu &g);
void close_transfers(gpu &g);
void write(moe_backend *backend, void *to, const void *host, size_t bytes);
void write_tables(gpu &g, void *to);
void read(moe_backend *backend, void *host, const void *from, size_t bytes);
void write_each(moe_backend *backend, const moe_transfer *transfers, size_t count);
void read_each(moe_backend *backend, const moe_transfer *transfers, size_t count);
bool join(moe_backend *backend, moe_error *error);
moe_ticket mark(moe_backend *backend);
moe_ticket upload(moe_backend *backend, const moe_transfer *transfers, size_t count,
                  moe_ticket after);
bool uploaded(moe_backend *backend, moe_ticket ticket, bool wait);
double upload_seconds_per_byte(moe_backend *backend);
void await(moe_backend *backend, moe_ticket ticket);

// chain.cu
void load_chains(gpu &g);
bool supports_route(gpu &g, size_t experts, const moe_routing &routing);

// row_ops.cu
void copy(moe_backend *backend, moe_view out, moe_view in);
void scale(moe_backend *backend, moe_view x, float factor);
void clamp(moe_backend *backend, moe_view x, float low, float high);
void add(moe_backend *backend, moe_view x, moe_view y, float factor);
void add_bias(moe_backend *backend, moe_view x, const float *bias);
void gate(moe_backend *backend, moe_view out, moe_view value, moe_view gate,
          moe_activation activation);
void activate(moe_backend *backend, moe_view x, moe_activation activation);
void note_nonfinite(moe_backend *backend, uint32_t *note, moe_view x, uint32_t mark);
void norm(moe_backend *backend, moe_view out, moe_view in, const moe_norm *norm);
void gather_streams(moe_backend *backend, moe_view out, moe_view streams, moe_view gates);
void inject_streams(moe_backend *backend, moe_view streams, moe_view update, moe_view gates);
void rope(moe_backend *backend, moe_view x, moe_view angles, moe_pairs pairs);
void kv_store(moe_backend *backend, moe_kv cache, moe_view in);
void route(moe_backend *backend, moe_selected_expert *selected, moe_view logits,
           const moe_routing *routing);
void combine(moe_backend *backend, moe_view out, moe_view parts,
             const moe_selected_expert *selected);

// rope.cu
void load_rope(gpu &g);
void rope_angles(moe_backend *backend, moe_view angles, const float *frequencies, float magnitude,
                 size_t lag);
void scale_by_position(moe_backend *backend, moe_view x, float alpha, size_t threshold);

// product.cu
void load_products(gpu &g);
size_t product_scratch(const moe_limits &limits);
void matmul(moe_backend *backend, moe_view in, const moe_product *products, size_t count);
void matmul_heads(moe_backend *backend, moe_view out, moe_view in, const moe_head_weights *weights);

// experts.cu
void load_experts(gpu &g);
size_t experts_scratch(const moe_limits &limits);
void experts(moe_backend *backend, moe_view out, moe_view in, const moe_expert_job *jobs,
             size_t count, moe_activation activation);
void resident_experts(moe_backend *backend, moe_view out, moe_view in,
                      const moe_resident_experts *resident, moe_activation activation);

// expert_activation.cu
void load_expert_activation(gpu &g);

// sliding_window.cu
void load_sliding_window(gpu &g);
void store_window(gpu &g, moe_kv cache, moe_view in);

// attention.cu
void load_attention(gpu &g);
void attention(moe_backend *backend, moe_view out, moe_view q, const moe_attention *attention);

// attention_flash.cu
void load_flash_attention(gpu &g);
size_t flash_attention_scratch(const moe_limits &limits);
bool supports_flash_attention(gpu &g, size_t key_width, size_t value_width);
void flash_attention(gpu &g, moe_view out, moe_view q, const moe_attention &attention);

// attention_prefill.cu
void load_prefill_attention(gpu &g);

// attention_segments.cu
void load_segment_attention(gpu &g);

// compressed_kv.cu
void load_compressed(gpu &g);
void quantize_kv(moe_backend *backend, void *quantized, moe_view in, moe_kv_quant kv_quant);
void compressed_kv_store(moe_backend *backend, moe_compressed_kv compressed, moe_view in);
void pool_rows(moe_backend *backend, moe_view out, const moe_pooling *pooling);

// selection.cu
void load_selection(gpu &g);
void select_rows(moe_backend *backend, moe_index_lists best, const moe_index_search *search);

// compressed_attention.cu
void load_compressed_attention(gpu &g);
bool supports_compressed_attention(gpu &g, size_t width);
size_t compressed_attention_scratch(const moe_limits &limits);
void compressed_attention(moe_backend *backend, moe_view out, moe_view q,
                          const moe_compressed_attention *window);

// hyper_connections.cu
void load_hyper_connections(gpu &g);
void stream_shares(moe_backend *backend, moe_view logits, moe_view streams,
                   const moe_sinkhorn *sinkhorn);
void mix_streams(moe_backend *backend, moe_view out, moe_view update, moe_view streams,
                 moe_view shares);
void gate_streams(moe_backend *backend, moe_view out, moe_view value,
                  const moe_agreement *agreement);
void attend_streams(moe_backend *backend, moe_view out, moe_view streams,
                    const moe_stream_attention *attention);

// convolve.cu
void load_convolve(gpu &g);
void convolve(moe_backend *backend, moe_view out, moe_view in, const moe_convolution *convolution);

// delta_rule.cu
void load_delta_rule(gpu &g);
bool supports_recurrence(gpu &g, size_t key_width);
void delta_rule(moe_backend *backend, moe_view out, const moe_delta *delta);
void ssm_scan(moe_backend *backend, moe_view out, const moe_ssm *ssm);

// shape_checks.cu
const moe_ops *shape_checks();

} // namespace moe
