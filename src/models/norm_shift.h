// MLX conversions of qwen4_exp come both with and without the 1 added to their norms' weights,
// under the same names and shapes.
#pragma once

#include "models/config.h"

// The config's norms_shifted if it has one; else what the values suggest.
bool moe_norms_are_shifted(const moe_config *config);
