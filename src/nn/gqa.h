// Grouped-query attention (GQA), which includes multi-head attention.
#pragma once

#include "nn/layer.h"

// RMSNorm on queries and keys: over each head, or over the whole projection.
typedef enum { MOE_QK_PLAIN, MOE_QK_NORM_HEADS, MOE_QK_NORM_WHOLE } moe_qk_norm;

typedef struct {
    size_t heads, kv_heads, head_dim;
    moe_rope_config rope;
    moe_qk_norm qk_norm;
    bool qkv_bias, output_bias; // in a GGUF file, the tensors that are there decide
    bool gated;                 // each query head is followed by a sigmoid gate for its output
    float clip;                 // bound on queries, keys and values; 0 for none
    float scale;
    size_t window;       // a row sees the latest so many positions; 0 for all
    bool sinks;          // each head has a learned score whose value is zero
    bool value_norm;     // RMSNorm without a weight, on each head of values
    bool keys_as_values; // values have no projection: they are the keys before their norm and RoPE
} moe_gqa_config;

moe_mixer_spec moe_gqa(const moe_gqa_config *config);

// Runs such a mixer with each row seeing only the groups of positions in `selected`.
void moe_gqa_run_selected(moe_step *step, const moe_mixer *mixer, moe_view out, moe_view in,
                          moe_selected_groups selected);
