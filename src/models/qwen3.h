// What later Qwen families take from Qwen3.
#pragma once

#include "models/block_config.h"

// Whether the layer has experts, by decoder_sparse_step and mlp_only_layers.
bool moe_qwen3_is_sparse(const moe_config *config, const moe_binder *binder);
