// DeepSeek V4.1's attention: a sliding window and, in most layers, selected rows of a compressed
// history that several layers share.
#pragma once

#include "models/deepseek_v41/compressor.h"

typedef struct {
    moe_windowed_config config;
    moe_mqa mqa;
    moe_compressor compressor;
    moe_indexer indexer;
    const moe_compressor *source; // this layer's or the latest before it; NULL before the first
    bool takes_over;              // it is joined to layers on another machine
} moe_windowed_attention;

// `before` is the previous layer's, or NULL if that is not bound.
void moe_windowed_attention_bind(moe_binder *binder, moe_windowed_attention *weights,
                                 const moe_windowed_config *config,
                                 const moe_windowed_attention *before);
void moe_windowed_attention_run(moe_step *step, const moe_windowed_attention *weights, moe_view out,
                                moe_view in);
