#include "backends/vulkan/spirv.h"

static const uint32_t ATTENTION[] =
#include "attention.inc"
    ;
static const uint32_t ATTENTION_MATRICES[] =
#include "attention_matrices.inc"
    ;
static const uint32_t ATTENTION_MERGE[] =
#include "attention_merge.inc"
    ;
static const uint32_t CONVOLVE[] =
#include "convolve.inc"
    ;
static const uint32_t POOL_ROWS[] =
#include "pool_rows.inc"
    ;
static const uint32_t PRODUCT_MATRICES[] =
#include "product_matrices.inc"
    ;
static const uint32_t PRODUCT_TILES[] =
#include "product_tiles.inc"
    ;
static const uint32_t PRODUCT_TILES_DOT[] =
#include "product_tiles_dot.inc"
    ;
static const uint32_t PRODUCT_TRANSPOSED[] =
#include "product_transposed.inc"
    ;
static const uint32_t PRODUCT_VECTOR[] =
#include "product_vector.inc"
    ;
static const uint32_t PRODUCT_VECTOR_DOT[] =
#include "product_vector_dot.inc"
    ;
static const uint32_t QUANTIZE[] =
#include "quantize.inc"
    ;
static const uint32_t RECURRENCE[] =
#include "recurrence.inc"
    ;
static const uint32_t ROUTE[] =
#include "route.inc"
    ;
static const uint32_t ROWS[] =
#include "rows.inc"
    ;
static const uint32_t SELECTION[] =
#include "selection.inc"
    ;
static const uint32_t STREAMS[] =
#include "streams.inc"
    ;
static const uint32_t WINDOW[] =
#include "window.inc"
    ;

#define SHADER(name) [MOE_VK_##name] = {name, sizeof(name)}

const moe_vk_spirv moe_vk_shaders[] = {
    SHADER(ATTENTION),
    SHADER(ATTENTION_MATRICES),
    SHADER(ATTENTION_MERGE),
    SHADER(CONVOLVE),
    SHADER(POOL_ROWS),
    SHADER(PRODUCT_MATRICES),
    SHADER(PRODUCT_TILES),
    SHADER(PRODUCT_TILES_DOT),
    SHADER(PRODUCT_TRANSPOSED),
    SHADER(PRODUCT_VECTOR),
    SHADER(PRODUCT_VECTOR_DOT),
    SHADER(QUANTIZE),
    SHADER(RECURRENCE),
    SHADER(ROUTE),
    SHADER(ROWS),
    SHADER(SELECTION),
    SHADER(STREAMS),
    SHADER(WINDOW),
};
