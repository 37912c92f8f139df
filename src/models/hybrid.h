// The config that the Qwen models from 3.5 on share: Gated DeltaNet in most layers, gated
// attention in the rest, and a mixture with a gated shared expert.
#pragma once

#include "models/config.h"

void moe_config_hybrid(const moe_config *config, moe_architecture *model, double rotating_share);
void moe_config_hybrid_mixture(const moe_config *config, moe_architecture *model);

// Whether the tensors are as published, rather than converted for MLX or GGUF.
bool moe_hybrid_is_original(const moe_checkpoint *checkpoint);
