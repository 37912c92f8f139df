// Vector decoders: each decodes one run of blocks, a block in each lane, on every instruction set.
#pragma once

#include "backends/cpu/matmul/decode_codebooks.h"
#include "backends/cpu/matmul/decode_gguf.h"
#include "backends/cpu/matmul/decode_planar.h"

// Decoding fills the lanes beyond a row's last `cols` columns with whatever follows them.
MOE_INLINE void moe_clear_beyond(moe_block_form form, size_t cols, moe_weight_blocks *out) {
    if (__builtin_expect(cols >= MOE_RUN, 1))
        return;
    MOE_UNROLL
    for (unsigned part = 0; part < form.parts; part++) {
        moe_words live = moe_words_below(moe_lane_index() * MOE_BLOCK + part * 16, (uint32_t)cols);
        out->scale[part] = moe_reg_of_bits(moe_words_of_bits(out->scale[part]) & live);
        if (form.offset)
            out->offset[part] = moe_reg_of_bits(moe_words_of_bits(out->offset[part]) & live);
    }
}

MOE_INLINE void moe_decode(moe_block_layout layout, const moe_weight_reader *reader,
                           moe_block_cursor at, moe_run run, moe_weight_blocks *out) {
    moe_block_form form = moe_layout_form(layout);
    out->scale[1] = out->offset[0] = out->offset[1] = moe_reg_zero();
    switch (layout) {
    case MOE_LAYOUT_Q4_0:
    case MOE_LAYOUT_Q4_1:
        moe_decode_nibble_block(run, form.offset, false, out);
        break;
    case MOE_LAYOUT_Q5_0:
    case MOE_LAYOUT_Q5_1:
        moe_decode_nibble_block(run, form.offset, true, out);
        break;
    case MOE_LAYOUT_IQ4_NL:
        moe_decode_nibble_block(run, false, false, out);
        moe_translate(MOE_IQ4_CODES, out);
        break;
    case MOE_LAYOUT_Q8_0:
        moe_decode_q8_0(run, out);
        break;
    case MOE_LAYOUT_Q2_K:
        moe_decode_q2_k(run, out);
        break;
    case MOE_LAYOUT_Q3_K:
        moe_decode_q3_k(run, out);
        break;
    case MOE_LAYOUT_Q4_K:
    case MOE_LAYOUT_Q5_K:
        moe_decode_q4_k(run, layout == MOE_LAYOUT_Q5_K, out);
        break;
    case MOE_LAYOUT_Q6_K:
        moe_decode_q6_k(run, out);
        break;
    case MOE_LAYOUT_IQ4_XS:
        moe_decode_iq4_xs(run, out);
        break;
    case MOE_LAYOUT_MXFP4:
        moe_decode_mxfp4(run, out);
        break;
    case MOE_LAYOUT_IQ1_S:
        moe_decode_iq1_s(run, out);
        break;
    case MOE_LAYOUT_IQ1_M:
        moe_decode_iq1_m(run, out);
        break;
    case MOE_LAYOUT_IQ2_XXS:
        moe_decode_iq2_xxs(run, out);
        break;
    case MOE_LAYOUT_IQ2_XS:
        moe_decode_iq2_xs(run, out);
        break;
    case MOE_LAYOUT_IQ2_S:
        moe_decode_iq2_s(run, out);
        break;
    case MOE_LAYOUT_IQ3_XXS:
        moe_decode_iq3_xxs(run, out);
        break;
    case MOE_LAYOUT_IQ3_S:
        moe_decode_iq3_s(run, out);
        break;
    case MOE_LAYOUT_Q1_0:
        moe_decode_q1_0(run, out);
        break;
    case MOE_LAYOUT_Q2_0:
        moe_decode_q2_0(run, out);
        break;
    case MOE_LAYOUT_NVFP4:
        moe_decode_nvfp4(run, out);
        break;
    case MOE_LAYOUT_FP4_16:
    case MOE_LAYOUT_FP4_32:
        moe_decode_fp4_scales(reader, at.plane[MOE_SCALES], form.parts, out);
        moe_decode_stream(run, form, out);
        moe_translate(MOE_E2M1_CODES, out);
        break;
    case MOE_LAYOUT_AFFINE_2:
    case MOE_LAYOUT_AFFINE_3:
    case MOE_LAYOUT_AFFINE_4:
    case MOE_LAYOUT_AFFINE_5:
    case MOE_LAYOUT_AFFINE_6:
    case MOE_LAYOUT_AFFINE_8:
        out->scale[0] = out->scale[1] = moe_read_scales(reader, at.plane[MOE_SCALES]);
        out->offset[0] = out->offset[1] = moe_read_scales(reader, at.plane[MOE_OFFSETS]);
        moe_decode_stream(run, form, out);
        break;
    case MOE_LAYOUT_INT_4:
    case MOE_LAYOUT_INT_8:
        out->scale[0] = moe_read_scales(reader, at.plane[MOE_SCALES]);
        out->offset[0] = out->scale[0] * moe_reg_splat(layout == MOE_LAYOUT_INT_4 ? -8 : -128);
        moe_decode_stream(run, form, out);
        break;
    case MOE_LAYOUT_INT_ZP_4:
        out->scale[0] = moe_read_scales(reader, at.plane[MOE_SCALES]);
        out->offset[0] = out->scale[0] * -moe_read_zero_points(reader, at);
        moe_decode_stream(run, form, out);
        break;
    case MOE_LAYOUT_I8:
        out->scale[0] = moe_read_scales(reader, at.plane[MOE_SCALES]);
        moe_decode_stream(run, form, out);
        MOE_EACH_WORD(i) out->codes[i] ^= MOE_BYTES(0x80);
        break;
    case MOE_LAYOUT_SCALAR:
    case MOE_LAYOUT_FLOATS:
        __builtin_trap();
    }
}

enum { MOE_PREFETCH_BYTES = 2048 };

// Decodes a run of a row that needs no guard, and asks for the bytes that are well ahead of it.
MOE_INLINE void moe_stream_run(moe_block_layout layout, const moe_weight_reader *reader, size_t row,
                               size_t run, moe_weight_blocks *weights) {
    moe_block_cursor at = moe_block_cursor_at(layout, reader, row, run);
    moe_prefetch(at.plane[MOE_CODES] + MOE_PREFETCH_BYTES,
                 moe_eight_blocks(layout) * MOE_REG_LANES / 8);
    if (moe_has_scale_plane(layout))
        moe_prefetch(at.plane[MOE_SCALES] + MOE_PREFETCH_BYTES / 8, 1);
    if (moe_has_bias_plane(layout))
        moe_prefetch(at.plane[MOE_OFFSETS] + MOE_PREFETCH_BYTES / 8, 1);
    moe_decode(layout, reader, at, moe_run_at(layout, at), weights);
}
