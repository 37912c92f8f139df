// DeepSeek V4.1's config keys.
#pragma once

#include "format/gguf_config.h"
#include "models/config.h"
#include "models/deepseek_v41/engram_hash.h"
#include "models/deepseek_v41/windowed_attention.h"
#include "nn/hyper_connection.h"
#include "nn/moe.h"

void moe_deepseek_v41_read_shape(const moe_config *config, moe_architecture *shape);

// Each for the binder's layer, which may be a stage of the draft head.
moe_windowed_config moe_deepseek_v41_attention(const moe_config *config, const moe_binder *binder);
moe_engram_config moe_deepseek_v41_engram(const moe_config *config, const moe_binder *binder);
moe_sparse_mlp_config moe_deepseek_v41_experts(const moe_config *config, const moe_binder *binder);

void moe_deepseek_v41_translate_gguf(moe_gguf_translator *t);
