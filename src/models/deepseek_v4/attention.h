// DeepSeek V4's attention. Beside its window, a layer may see a history of its own with one row for
// each group of positions: the top-k of those rows in compressed sparse attention (CSA), and all of
// them in heavily compressed attention (HCA).
#pragma once

#include "models/deepseek_v4/indexer.h"
#include "models/deepseek_v4/mqa.h"
#include "nn/layer.h"

typedef struct {
    moe_mqa_config mqa;
    size_t ratio;               // positions to a compressed row; 0 for the window alone
    moe_indexer_config indexer; // zeroed, except in CSA
} moe_deepseek_v4_attention_config;

// The config must last until the mixer is bound.
moe_mixer_spec moe_deepseek_v4_attention(const moe_deepseek_v4_attention_config *config);
