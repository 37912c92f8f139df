#include "quant/codebooks.h"

#define MOE_CODEBOOK const uint32_t
#include "quant/codebooks.inc"
