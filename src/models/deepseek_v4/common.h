// The config keys, GGUF metadata and tensor names that DeepSeek V4 and V4.1 share.
#pragma once

#include "models/deepseek_v4/indexer.h"
#include "models/deepseek_v4/mqa.h"
#include "models/family.h"
#include "nn/moe.h"

// Without its RoPE, and with a window that is not rounded.
moe_mqa_config moe_config_mqa(const moe_config *config);
moe_indexer_config moe_config_indexer(const moe_config *config);
moe_sparse_mlp_config moe_config_sqrt_softplus_experts(const moe_config *config);

// Turns the config's RoPE into that of one layer. Layers without a compressed history rotate by
// plain frequencies, and the others by stretched ones of another base.
void moe_config_compress_rope(const moe_config *config, moe_rope_config *rope, bool compresses);

void moe_deepseek_v4_translate_gguf(moe_gguf_translator *t);

extern const moe_rename MOE_DEEPSEEK_V4_TENSORS[];
