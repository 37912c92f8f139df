// What Kimi K3 takes from Kimi Linear.
#pragma once

#include "models/deepseek.h"

extern const moe_alias MOE_KIMI_LINEAR_ALIASES[];
extern const moe_rename MOE_KIMI_LINEAR_TENSORS[];

// Whether the layer has KDA, and not MLA.
bool moe_kimi_is_linear(const moe_config *config, size_t layer);
void moe_kimi_linear_translate_gguf(moe_gguf_translator *t);
