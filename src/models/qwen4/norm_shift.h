// MLX conversions of qwen4_exp come both with and without the 1 added to their norms' weights,
// under the same names and shapes.
#pragma once

#include "models/config.h"
#include "nn/binder.h"

// The config's norms_shifted if it has one; else what the values suggest.
bool moe_norms_are_shifted(const moe_config *config);

// A head may have been converted apart from its trunk. Given the binder in the head's scope, this
// replaces the trunk's convention in `shape` by the head's.
void moe_judge_head_norms(const moe_config *config, const moe_binder *binder,
                          moe_architecture *shape);
