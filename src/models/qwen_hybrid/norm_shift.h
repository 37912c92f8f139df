// Zero-centred RMSNorm: these families' norms multiply by 1 + w. MLX conversions of Qwen4 come both
// with and without that 1 added to the stored weights, under the same names and shapes.
#pragma once

#include "models/config.h"
#include "nn/binder.h"

// Sets the shape's reading of the norms, and its ground: the config's norms_shifted if it has one;
// else the layout, where that tells; else what the values suggest.
void moe_judge_norms(const moe_config *config, moe_architecture *shape);

// A head may have been converted apart from its trunk. Given the binder in the head's scope, this
// sets it for the head's norms, and returns the transform for those of the head's two inputs.
moe_transform moe_judge_head_norms(const moe_config *config, moe_binder *binder);
