// Inkling's attention: GQA without RoPE. Each query makes its own relative position bias and its
// own sink, and the keys and values pass a short convolution.
#pragma once

#include "models/inkling2/convolution.h"

typedef struct {
    size_t heads, kv_heads, head_dim;
    size_t window;       // 0 in a full layer
    size_t kernel_size;  // of the convolutions
    size_t relative_dim; // for each head: the numbers that mix the profiles of bias by distance
    size_t extent;       // the length of those profiles
    float qk_clip, relative_clip; // the greatest lengths of a head
    // Full layers sharpen their attention past this position; see the op `scale_by_position`.
    size_t log_scale_floor;
    float log_scale_alpha;
} moe_inkling_attention_config;

// What makes the keys, or the values.
typedef struct {
    moe_matrix projection;
    moe_inkling_convolution convolution;
    moe_layer_kv cache[MOE_INKLING_MAX_ITERATIONS];
} moe_inkling_kv;

typedef struct {
    moe_inkling_attention_config config;
    moe_matrix query, gate, relative, sink, output;
    const float *query_scale, *relative_scale; // [heads, width]
    const float *profiles;                     // [relative_dim, extent]
    moe_inkling_kv keys, values;
} moe_inkling_attention;

void moe_inkling_attention_bind(moe_binder *binder, moe_inkling_attention *attention,
                                const moe_inkling_attention_config *config);

// Queries, keys and values may each have an input of their own. The caller takes the scratch back.
void moe_inkling_attention_run(moe_step *step, const moe_inkling_attention *attention, moe_view out,
                               moe_view query_in, moe_view key_in, moe_view value_in);
