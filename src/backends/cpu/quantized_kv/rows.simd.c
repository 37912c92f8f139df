#include "backends/cpu/quantized_kv/rows.h"

#include "ops/kv_quant.h"

enum { LEAST_GROUP = 16 };

// The bits of a code, moved into a half float, are its value over this.
static const float FP8_FACTOR = 0x1p8F, FP4_FACTOR = 0x1p14F;

MOE_INLINE void unpack_stretch(float *values, const uint8_t *codes, bool fp8, unsigned shift,
                               float scale) {
    uint16_t halves[LEAST_GROUP];
    _Pragma("GCC unroll 1") // left as a loop, it is vectorized
        for (size_t i = 0; i < LEAST_GROUP; i++) {
        uint16_t code = (uint16_t)(codes[i] >> shift);
        halves[i] = (uint16_t)(fp8 ? (code & 0x80) << 8 | (code & 0x7F) << 7
                                   : (code & 8) << 12 | (code & 7) << 9);
    }
    for (size_t i = 0; i < LEAST_GROUP; i += MOE_REG_LANES)
        moe_reg_store(values + i,
                      moe_reg_load_f16(halves + i) * (fp8 ? FP8_FACTOR : FP4_FACTOR) * scale);
}

MOE_INLINE void unpack(float *values, const uint8_t *row, moe_kv_quant kv_quant, size_t width) {
    size_t bytes = moe_kv_quant_code_bytes(kv_quant, width);
    for (size_t i = 0; i < width; i += LEAST_GROUP) {
        float scale = moe_scale_value(kv_quant, row[bytes + i / moe_kv_quant_group(kv_quant)]);
        if (i < bytes)
            unpack_stretch(values + i, row + i, kv_quant == MOE_KV_FP8, 0, scale);
        else
            unpack_stretch(values + i, row + i - bytes, false, 4, scale);
    }
}

void MOE_ISA_NAME(moe_unpack_row)(float *values, const uint8_t *row, moe_kv_quant kv_quant,
                                  size_t width) {
    if (kv_quant == MOE_KV_FP8)
        unpack(values, row, MOE_KV_FP8, width);
    else if (kv_quant == MOE_KV_FP4)
        unpack(values, row, MOE_KV_FP4, width);
    else if (kv_quant == MOE_KV_FP4_FINE)
        unpack(values, row, MOE_KV_FP4_FINE, width);
    else
        memcpy(values, row, width * sizeof(float));
}

void MOE_ISA_NAME(moe_block_set_query)(const moe_quantized_block *block, size_t head,
                                       const float *query) {
    for (size_t first = 0; first < block->width; first += MOE_PANEL)
        memcpy(block->queries + first * block->heads + head * MOE_PANEL, query + first,
               moe_min(MOE_PANEL, block->width - first) * sizeof(float));
}

void MOE_ISA_NAME(moe_block_score)(const moe_quantized_block *block, size_t count) {
    size_t beyond = moe_round_up(count, MOE_REG_LANES) - count; // are read, and may be slow junk
    memset(block->rows + count * block->width, 0, beyond * block->width * sizeof(float));
    for (size_t first = 0; first < block->width; first += MOE_PANEL) {
        moe_cached_part keys = moe_block_part(block, count, first);
        moe_panel_product product = {
            block->scores, MOE_PANEL,    first == 0, block->queries + first * block->heads,
            block->panel,  block->heads, keys.width};
        MOE_ISA_NAME(moe_panel_of_keys)(block->panel, &keys);
        MOE_ISA_NAME(moe_panel_multiply)(&product, (moe_lookahead){0});
    }
}
