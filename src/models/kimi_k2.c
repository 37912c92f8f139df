// Kimi K2, and K2.5 with its vision tower: DeepSeek V3 under other names. Their GGUF files are
// V3's.
#include "models/deepseek.h"

const moe_family moe_family_kimi_k2 = {
    .model_type = "kimi_k2",
    .defaults = MOE_DEEPSEEK_V3_DEFAULTS,
    .bind_layer = moe_deepseek_v3_bind_layer,
};

const moe_family moe_family_kimi_k25 = {
    .model_type = "kimi_k25",
    .defaults = MOE_DEEPSEEK_V3_DEFAULTS,
    .bind_layer = moe_deepseek_v3_bind_layer,
};
