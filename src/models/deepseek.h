// What other families take from DeepSeek V3, whose arithmetic several of them share.
#pragma once

#include "models/block_config.h"
#include "models/mtp.h"

extern const moe_default MOE_DEEPSEEK_V3_DEFAULTS[];

const moe_layer *moe_deepseek_v3_bind_layer(moe_binder *binder, const moe_config *config);

// The GGUF metadata of `moe_config_mla`.
void moe_gguf_translate_mla(moe_gguf_translator *t);
