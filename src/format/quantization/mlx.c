// MLX's quantization modes: .weight in 32-bit words, .scales, and for affine .biases.
#include "format/quantization/search.h"
#include "quant/dtype.h"

enum { MX_GROUP = 32, NVFP4_GROUP = 16 };

// The scales' type and the two widths tell MLX's modes apart, so its config is not needed.
static bool choose_mlx_mode(const moe_search *s, const moe_tensor *scales, size_t bits,
                            size_t group) {
    moe_quant_type scale_type = moe_dtype_named(scales->dtype).encoding;
    bool bytes = moe_has_dtype(scales, "U8");
    if (!bytes && !moe_is_wide_float(scale_type))
        return moe_fail_tensor_type(s, scales);
    if (!bytes && bits >= 2 && bits <= 8 && bits != 7 &&
        (group == 32 || group == 64 || group == 128))
        moe_set_planar(s->matrix, MOE_AFFINE, bits, group, scale_type);
    else if (bytes && (bits == 4 || bits == 8) && group == MX_GROUP)
        moe_set_planar(s->matrix, bits == 4 ? MOE_FP4 : MOE_FP8, bits, group, MOE_E8M0);
    else if (bytes && bits == 4 && group == NVFP4_GROUP)
        moe_set_planar(s->matrix, MOE_FP4, bits, group, MOE_E4M3);
    else
        return false;
    return true;
}

bool moe_locate_mlx(const moe_search *s) {
    const moe_tensor *scales = moe_tensor_named(s->checkpoint, s->module, ".scales");
    const moe_tensor *biases = moe_tensor_named(s->checkpoint, s->module, ".biases");
    if (!scales)
        return moe_fail_missing_tensor(s, s->module, ".scales");
    size_t rows = s->matrix->rows, cols = s->matrix->cols;
    size_t words = moe_last_dimension(s->weight), groups = moe_last_dimension(scales);
    size_t bits = words * 32 / cols, group = groups ? cols / groups : 0;
    if (bits * cols != words * 32 || group * groups != cols ||
        !moe_has_shape(s->weight, s->stored->stack, rows, words))
        return moe_fail_tensor_shape(s, s->weight, rows, cols, " values packed into 32-bit words");
    if (!choose_mlx_mode(s, scales, bits, group))
        return moe_fail(s->error, MOE_ERROR_UNSUPPORTED,
                        "%s in %s has shape %s: with the config's %zu columns that is %zu bits in "
                        "groups of %zu, which moestream does not run; check the config",
                        s->weight->name, moe_tensor_path(s, s->weight),
                        moe_format_shape(s->weight->shape, s->weight->rank).text, cols, bits,
                        group);
    if (!moe_take_plane(s, MOE_CODES, s->weight, rows, words, false) ||
        !moe_take_plane(s, MOE_SCALES, scales, rows, groups, false))
        return false;
    const moe_tensor *factor = moe_beside_codes(s, "_scale_2"); // of NVFP4 kept as published
    s->matrix->has_factor = factor && s->matrix->encoding == MOE_FP4;
    if (s->matrix->has_factor)
        return moe_has_dtype(factor, "F32") ? moe_take_plane(s, MOE_OFFSETS, factor, 1, 1, true)
                                            : moe_fail_tensor_type(s, factor);
    if (s->matrix->encoding != MOE_AFFINE)
        return true;
    if (!biases)
        return moe_fail_missing_tensor(s, s->module, ".biases");
    return moe_has_dtype(biases, scales->dtype)
               ? moe_take_plane(s, MOE_OFFSETS, biases, rows, groups, false)
               : moe_fail_tensor_type(s, biases);
}
