// The kernels that multiply a decoded superblock by tokens.
#pragma once

#include "backends/cpu/matmul/blocks.h"

// The tokens of a patch, whose sums stay in registers. Each block of a patch takes one instalment
// of the pass's lookahead.
enum { MOE_PATCH = MOE_REG_LANES == 1 ? 1 : MOE_REGISTERS == 32 ? 6 : 4 };

moe_pass_kernel *MOE_ISA_NAME(moe_patch_kernel_for)(moe_block_form form);

// For AVX2 and AVX-512. False, with nothing done, unless the tile is one token and MLX's usual 4
// bits.
bool moe_multiply_affine_rows(const moe_tile *tile, void *scratch);

// AMX, for types that are not halved. For the lookahead, a patch is MOE_TOKEN_GROUP tokens. A
// thread's passes lie between a call of the first function and one of the second.
moe_pass_kernel *moe_amx_begin(void);
void moe_amx_end(void);
