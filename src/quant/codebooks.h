// The codebooks of GGUF's IQ types, and the levels that their entries name.
#pragma once

#include "quant/block.h"

#ifdef __CUDACC__
#define MOE_CODEBOOK static const __device__ uint32_t
#include "quant/codebooks.inc"
#else
extern const uint32_t MOE_IQ1_S_GRID[2048], MOE_IQ2_XXS_GRID[256], MOE_IQ2_XS_GRID[512],
    MOE_IQ2_S_GRID[1024], MOE_IQ3_XXS_GRID[256], MOE_IQ3_S_GRID[512];
#endif

// The code for a nibble of an entry, to which 8 is added where the weight is negative.
#define MOE_SIGNED_LEVELS(zero, a, b, c, d, e, f, g, h)                                         \
    {                                                                                           \
        (zero) + (a), (zero) + (b), (zero) + (c), (zero) + (d), (zero) + (e), (zero) + (f),     \
            (zero) + (g), (zero) + (h), (zero) - (a), (zero) - (b), (zero) - (c), (zero) - (d), \
            (zero) - (e), (zero) - (f), (zero) - (g), (zero) - (h)                              \
    }
MOE_DECODER_TABLE uint8_t MOE_IQ2_CODES[16] = MOE_SIGNED_LEVELS(128, 8, 25, 43, 0, 0, 0, 0, 0);
MOE_DECODER_TABLE uint8_t MOE_IQ3_XXS_CODES[16] =
    MOE_SIGNED_LEVELS(128, 4, 12, 20, 28, 36, 44, 52, 62);
MOE_DECODER_TABLE uint8_t MOE_IQ3_S_CODES[16] = MOE_SIGNED_LEVELS(16, 1, 3, 5, 7, 9, 11, 13, 15);

// IQ1's weights are -1, 0 or 1, and all eight of an entry are moved up or down by an eighth. In
// eighths and plus 9, that is these; 8 is added to a nibble for down.
MOE_DECODER_TABLE uint8_t MOE_IQ1_CODES[16] = {2, 10, 18, 0, 0, 0, 0, 0, 0, 8, 16};
