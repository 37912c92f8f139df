// Floats to MLX's affine encoding, with BF16 scales and biases.
#pragma once

#include "quant/matrix.h"

// `cols` is a multiple of `group`, which is 32 or 64. False if a value is not finite, or is huge.
bool moe_quantize_row(const float *values, size_t cols, size_t bits, size_t group, uint8_t *codes,
                      uint16_t *scales, uint16_t *biases);
