// Decodes blocks of any type with integer codes: by its tuned decoder, or else by its scalar one.
#pragma once

#include "backends/cuda/weights_codebooks.cuh"
#include "quant/codebook_blocks.h"
#include "quant/gguf_blocks.h"
#include "quant/planar_blocks.h"

namespace moe {

// The CPU makes the same offsets, in moe_finish_scales.
__device__ inline weight_block as_signed(moe_code_form form, const moe_quant_block &from) {
    weight_block block;
    bool centred = form.is_signed || !form.offset;
    uint32_t flip = centred ? EACH_BYTE * 128 : 0;
    uint32_t lift = centred ? EACH_BYTE * (128 - form.zero) : 0;
#pragma unroll
    for (unsigned i = 0; i < BLOCK / 4; i++)
        block.codes[i] = (from.codes[i] + lift) ^ flip;
#pragma unroll
    for (unsigned half = 0; half < 2; half++) {
        float scale = block.scale[half] = from.scale[half], offset = from.offset[half];
        block.offset[half] = !form.offset     ? 0
                             : form.is_signed ? fmaf(form.zero, scale, offset)
                                              : offset;
    }
    return block;
}

// With addresses that a plain load can read.
__device__ inline moe_weight_view plain_view(const weights &w) {
    moe_weight_view view = w;
    view.codes = w.tiles(MOE_CODES) ? address_of(w.codes) : w.codes;
    view.scales = w.tiles(MOE_SCALES) ? address_of(w.scales) : w.scales;
    view.offsets = w.tiles(MOE_OFFSETS) ? address_of(w.offsets) : w.offsets;
    return view;
}

#define MOE_DECODE(key, ...)                                                            \
    case key:                                                                           \
        _Pragma("unroll") for (unsigned i = 0; i < COUNT; i++) blocks[i] = __VA_ARGS__; \
        break;

template <unsigned COUNT>
__device__ __forceinline__ void decode_scalar(weight_block (&blocks)[COUNT], const weights &w,
                                              const unsigned (&rows)[COUNT], unsigned index) {
    const moe_weight_view view = plain_view(w);
#define MOE_PLANAR_CASE(name, ...) \
    MOE_DECODE(MOE_##name, as_signed(w.form, moe_block_of_##name(&view, rows[i], index)))
#define MOE_GGUF_CASE(name, id, gguf_id, values, bytes, ...)                                \
    MOE_DECODE(MOE_##name,                                                                  \
               as_signed({__VA_ARGS__},                                                     \
                         moe_block_of_##name(                                               \
                             address_of(w.row(rows[i]) + index / (values / BLOCK) * bytes), \
                             index % (values / BLOCK))))
    switch (w.encoding) {
        MOE_PLANAR_TYPES(MOE_PLANAR_CASE)
        MOE_GGUF_TYPES(MOE_GGUF_CASE)
    default: // floats, which have kernels of their own
        __trap();
    }
#undef MOE_GGUF_CASE
#undef MOE_PLANAR_CASE
    float factor = factor_of(w);
#pragma unroll
    for (unsigned i = 0; i < 2 * COUNT; i++) {
        blocks[i / 2].scale[i % 2] *= factor;
        blocks[i / 2].offset[i % 2] *= factor;
    }
}

template <unsigned COUNT>
__device__ __forceinline__ void decode_tuned(weight_block (&blocks)[COUNT], const weights &w,
                                             const unsigned (&rows)[COUNT], unsigned index) {
#define MOE_TUNED_CASE(name, type, bits, ...) \
    MOE_DECODE(decoder_kind::name, __VA_ARGS__(w, rows[i], index))
    switch (w.decoder) {
        MOE_TUNED_CASE(AFFINE_4_BF16, AFFINE, 4, affine_block<4, true>)
        MOE_TUNED_DECODERS(MOE_TUNED_CASE)
    default:
        __trap();
    }
#undef MOE_TUNED_CASE
}

// Block `index` of several rows, for an integer product. The switch is outside the loop so that
// their loads overlap.
//
// The scalar decoders need more registers, which a kernel would pay for whatever its weights. So
// kernels come in two builds, one with each kind of decoder.
template <bool TUNED, unsigned COUNT>
__device__ __forceinline__ void decode_blocks(weight_block (&blocks)[COUNT], const weights &w,
                                              const unsigned (&rows)[COUNT], unsigned index) {
    if constexpr (TUNED)
        decode_tuned(blocks, w, rows, index);
    else
        decode_scalar(blocks, w, rows, index);
        // 22 bits, for scaled_dot. Only float32 scales and factors give more.
#pragma unroll
    for (unsigned i = 0; i < 2 * COUNT; i++) {
        float &scale = blocks[i / 2].scale[i % 2];
        scale = __uint_as_float(__float_as_uint(scale) & ~3U);
    }
}

#undef MOE_DECODE

} // namespace moe
