// Random, valid weight matrices in every encoding.
#pragma once

#include "quant/matrix.h"

// Forms are the encodings with their choices of bits, group, scale type and tile. Each encoding
// of weights has at least one.
size_t matrix_forms(void);

// A matrix of one form, without planes. `cols` is rounded up to the next count that it can have.
moe_matrix matrix_form(size_t form, size_t rows, size_t cols);

// Gives `shape` planes of random codes and finite scales, for weights of the order of 0.1. Each
// plane starts `misalignment` (below 64) bytes past a multiple of 64 and ends where its
// allocation does, so that a sanitizer sees any read beyond it.
moe_matrix random_matrix(moe_matrix shape, size_t misalignment, uint64_t *seed);
void free_matrix(moe_matrix *matrix);

// Sets the scale of a GGUF block, and that of its offsets if it has any, to about these.
void put_block_scales(uint8_t *block, moe_quant_type encoding, const float scales[2]);
