// FP8 and FP4 weights, with scales by block, row or matrix.
#include "base/numbers.h"
#include "format/quantization/search.h"
#include "quant/dtype.h"

enum { FP8_DEFAULT_BLOCK = 128, MX_GROUP = 32, NVFP4_GROUP = 16 };

// Checkpoints that set `expert_dtype` name every weight's scales MODULE.scale.
static bool names_scales_by_module(const moe_checkpoint *checkpoint) {
    return moe_quantization_setting(checkpoint, "expert_dtype");
}

// compressed-tensors has it in one of its groups of settings.
static const json_object *block_setting(const moe_checkpoint *checkpoint) {
    const json_object *block = moe_quantization_setting(checkpoint, "weight_block_size");
    const json_object *groups = moe_quantization_setting(checkpoint, "config_groups");
    if (block || !json_object_is_type(groups, json_type_object))
        return block;
    json_object_object_foreach(groups, name, group) {
        (void)name;
        if (!block)
            block = moe_json_get(moe_json_get(group, "weights"), "block_structure");
    }
    return block;
}

static size_t fp8_block(const moe_search *s, size_t axis) {
    const json_object *block = block_setting(s->checkpoint);
    int64_t size;
    return moe_json_length(block) == 2 &&
                   moe_json_integer(json_object_array_get_idx(block, axis), &size) && size > 0 &&
                   size <= INT32_MAX
               ? (size_t)size
               : FP8_DEFAULT_BLOCK;
}

static bool holds_exponents(const moe_tensor *scales) {
    return moe_has_dtype(scales, "F8_E8M0") || moe_has_dtype(scales, "U8");
}

bool moe_locate_fp8(const moe_search *s) {
    const moe_tensor *scales = moe_beside_codes(s, "_scale_inv");
    if (!scales && !(scales = moe_beside_codes(s, "_scale")) &&
        !(scales = moe_tensor_named(s->checkpoint, s->module, ".scale")) &&
        !(scales = moe_tensor_named(s->checkpoint, s->module, ".qscale_weight")))
        return names_scales_by_module(s->checkpoint)
                   ? moe_fail_missing_tensor(s, s->module, ".scale")
                   : moe_fail_missing_beside(s, "_scale_inv");
    bool exponents = holds_exponents(scales);
    moe_quant_type scale_type = exponents ? MOE_E8M0 : moe_dtype_named(scales->dtype).encoding;
    if (!exponents && !moe_is_wide_float(scale_type))
        return moe_fail_tensor_type(s, scales);

    // One scale for each block, each row, each group of a row, or the whole matrix.
    size_t rows = s->matrix->rows, cols = s->matrix->cols;
    size_t groups = moe_last_dimension(scales);
    size_t group =
        groups && cols % groups == 0 && cols / groups % 16 == 0 ? cols / groups : MX_GROUP;
    const size_t tiles[][2] = {
        {fp8_block(s, 0), fp8_block(s, 1)}, {1, cols}, {1, group}, {rows, cols}};
    bool single = moe_has_shape(scales, 1, 1, 1);
    const size_t *tile = tiles[single ? MOE_COUNT(tiles) - 1 : 0];
    // Dimensions of 1 aside, a [32, 4096] matrix has as many blocks as rows. Then the axis tells.
    bool by_row = rows > 1 && scales->shape[s->stored->stack > 1] == rows && fp8_block(s, 0) > 1;
    for (size_t i = MOE_COUNT(tiles); i-- > (by_row ? 1 : 0);)
        if (moe_has_shape(scales, s->stored->stack, moe_ceil_div(rows, tiles[i][0]),
                          moe_ceil_div(cols, tiles[i][1])))
            tile = tiles[i];
    moe_set_planar(s->matrix, MOE_FP8, 8, tile[1], scale_type);
    s->matrix->tile_rows = tile[0];
    return moe_take_plane(s, MOE_CODES, s->weight, rows, cols, false) &&
           moe_take_plane(s, MOE_SCALES, scales, moe_ceil_div(rows, tile[0]),
                          moe_ceil_div(cols, tile[1]), single);
}

// The codes may have an axis for the groups of a row, and one for the 16 bytes of each.
static bool take_fp4_codes(const moe_search *s) {
    size_t rows = s->matrix->rows, cols = s->matrix->cols;
    if (cols % s->matrix->group)
        return moe_fail_tensor_shape(s, s->weight, rows, cols, " values, two to a byte");
    moe_tensor flat = *s->weight;
    if (moe_name_ends(flat.name, "_blocks") && flat.rank > 2 &&
        moe_last_dimension(&flat) == MX_GROUP / 2)
        flat.shape[--flat.rank - 1] *= MX_GROUP / 2;
    bool taken = moe_take_plane(s, MOE_CODES, &flat, rows, cols / 2, false);
    s->stored->tensor[MOE_CODES] = s->weight;
    return taken;
}

static bool take_number(const moe_search *s, moe_plane plane, const moe_tensor *number) {
    if (number && !moe_has_dtype(number, "F32"))
        return moe_fail_tensor_type(s, number);
    return !number || moe_take_plane(s, plane, number, 1, 1, true);
}

// NVFP4 has a second level of scale for each matrix: a factor, a divisor, or both.
static bool take_nvfp4_numbers(const moe_search *s) {
    static const char *const SUFFIXES[][2] = {
        {"_scale_2", NULL}, {NULL, "_global_scale"}, {"_amax", "_outer_scale_denominator"}};
    for (size_t i = 0; i < MOE_COUNT(SUFFIXES); i++) {
        const char *const *names = SUFFIXES[i];
        const moe_tensor *factor = names[0] ? moe_beside_codes(s, names[0]) : NULL;
        const moe_tensor *divisor = names[1] ? moe_beside_codes(s, names[1]) : NULL;
        if (!factor && !divisor)
            continue;
        if (names[0] && names[1] && !(factor && divisor))
            return moe_fail_missing_beside(s, names[factor != NULL]);
        s->matrix->has_factor = factor;
        s->matrix->has_divisor = divisor;
        return take_number(s, MOE_OFFSETS, factor) && take_number(s, MOE_DIVISOR, divisor);
    }
    return moe_fail_missing_beside(s, moe_name_ends(s->weight->name, "_packed") ? "_global_scale"
                                                                                : "_scale_2");
}

// The suffix under which a checkpoint of this kind would have the scales, or NULL if nothing says
// that the bytes are FP4.
static const char *scales_suffix(const moe_search *s) {
    if (moe_name_ends(s->weight->name, "_blocks"))
        return "_scales";
    return moe_name_ends(s->weight->name, "_packed") || moe_beside_codes(s, "_scale") ||
                   moe_beside_codes(s, "_scale_2")
               ? "_scale"
               : NULL;
}

// The type of the scales tells MXFP4 from NVFP4.
bool moe_locate_fp4(const moe_search *s) {
    const char *suffix = scales_suffix(s);
    const moe_tensor *scales =
        suffix ? moe_beside_codes(s, suffix) : moe_tensor_named(s->checkpoint, s->module, ".scale");
    if (!scales && suffix)
        return moe_fail_missing_beside(s, suffix);
    if (!scales)
        return names_scales_by_module(s->checkpoint)
                   ? moe_fail_missing_tensor(s, s->module, ".scale")
                   : moe_fail_tensor_type(s, s->weight);
    bool nvfp4 = suffix && moe_has_dtype(scales, "F8_E4M3");
    if (!nvfp4 && !holds_exponents(scales))
        return moe_fail_tensor_type(s, scales);
    size_t group = nvfp4 ? NVFP4_GROUP : MX_GROUP;
    moe_set_planar(s->matrix, MOE_FP4, 4, group, nvfp4 ? MOE_E4M3 : MOE_E8M0);
    return take_fp4_codes(s) &&
           moe_take_plane(s, MOE_SCALES, scales, s->matrix->rows, s->matrix->cols / group, false) &&
           (!nvfp4 || take_nvfp4_numbers(s));
}
