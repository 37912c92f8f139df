// The config keys of Qwen4's own blocks.
#pragma once

#include "format/gguf_config.h"
#include "models/qwen4/indexed_attention.h"
#include "models/qwen4/ngram_embedding.h"
#include "nn/gated_delta.h"

void moe_qwen4_read_shape(const moe_config *config, moe_architecture *shape);
size_t moe_qwen4_residual_rank(const moe_config *config);
// `groups` is 0 in a model without an indexer.
moe_indexed_attention_config moe_qwen4_attention(const moe_config *config);
moe_gated_delta_config moe_qwen4_delta(const moe_config *config);
moe_ngram_config moe_qwen4_ngrams(const moe_config *config);

void moe_qwen4_translate_gguf(moe_gguf_translator *t);
