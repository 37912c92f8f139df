// Integer weights with a scale for each group, and perhaps a zero point: compressed-tensors, GPTQ
// and AWQ.
#include <strings.h>

#include "base/numbers.h"
#include "format/quantization/search.h"
#include "quant/dtype.h"

enum { WORD_BITS = 32, COLUMN_UNIT = 32, GROUP_UNIT = 16 };

// Such a matrix has the columns of each group scattered along its rows, so a block of codes has no
// one scale.
static bool fail_activation_order(const moe_search *s, const char *setting) {
    return moe_fail(s->error, MOE_ERROR_UNSUPPORTED,
                    "%s in %s is quantized in activation order (%s), which cannot be streamed; use "
                    "a copy made without it, or an AWQ, MLX or GGUF one",
                    s->module, s->checkpoint->name, setting);
}

// The config's size of a group, whose last may be cut short; else the one that the scales imply.
static size_t group_size(const moe_search *s, size_t groups) {
    size_t cols = s->matrix->cols;
    int64_t given;
    if (groups > 1 &&
        moe_json_integer(moe_quantization_setting(s->checkpoint, "group_size"), &given) &&
        given > 0 && (uint64_t)given < cols && moe_ceil_div(cols, (size_t)given) == groups)
        return (size_t)given;
    return groups && cols % groups == 0 ? cols / groups : 0;
}

static bool choose(const moe_search *s, moe_quant_type type, size_t bits, const moe_tensor *scales,
                   size_t groups) {
    size_t cols = s->matrix->cols, group = group_size(s, groups);
    moe_quant_type scale_type = moe_dtype_named(scales->dtype).encoding;
    if (!moe_is_wide_float(scale_type))
        return moe_fail_tensor_type(s, scales);
    if (!bits || bits > 8 || !group || group % GROUP_UNIT || cols % COLUMN_UNIT)
        return moe_fail(
            s->error, MOE_ERROR_UNSUPPORTED,
            "%s in %s has shape %s and %zu scales for each of the config's rows of %zu, which "
            "is no width and group that moestream runs; check the config",
            s->weight->name, moe_tensor_path(s, s->weight),
            moe_format_shape(s->weight->shape, s->weight->rank).text, groups, cols);
    moe_set_planar(s->matrix, type, bits, group, scale_type);
    if (moe_has_zero_points(type))
        s->matrix->stored_rows = s->matrix->rows;
    return true;
}

static bool take_words(const moe_search *s, moe_plane plane, const moe_tensor *tensor, size_t rows,
                       size_t cols) {
    return moe_has_dtype(tensor, "I32") ? moe_take_plane(s, plane, tensor, rows, cols, false)
                                        : moe_fail_tensor_type(s, tensor);
}

// A scale for each row may come without its last axis.
static size_t groups_in_row(const moe_search *s, const moe_tensor *scales) {
    return moe_has_shape(scales, s->stored->stack, s->matrix->rows, 1) ? 1
                                                                       : moe_last_dimension(scales);
}

bool moe_locate_packed_integers(const moe_search *s) {
    const moe_tensor *scales = moe_beside_codes(s, "_scale"),
                     *zeros = moe_beside_codes(s, "_zero_point");
    if (!scales)
        return moe_fail_missing_beside(s, "_scale");
    size_t rows = s->matrix->rows, cols = s->matrix->cols, groups = groups_in_row(s, scales);
    if (groups > 1 && moe_beside_codes(s, "_g_idx"))
        return fail_activation_order(s, "actorder: group");
    size_t bits = moe_last_dimension(s->weight) * WORD_BITS / cols;
    return choose(s, zeros ? MOE_INT_ZP : MOE_INT, bits, scales, groups) &&
           take_words(s, MOE_CODES, s->weight, rows, cols * bits / WORD_BITS) &&
           moe_take_plane(s, MOE_SCALES, scales, rows, groups, false) &&
           (!zeros ||
            take_words(s, MOE_OFFSETS, zeros, moe_ceil_div(rows * bits, WORD_BITS), groups));
}

bool moe_locate_signed_bytes(const moe_search *s) {
    const moe_tensor *scales = moe_beside_codes(s, "_scale");
    size_t rows = s->matrix->rows, groups = groups_in_row(s, scales);
    if (moe_beside_codes(s, "_zero_point"))
        return moe_fail_scheme(s, "unpacked asymmetric integers");
    if (groups > 1 && moe_beside_codes(s, "_g_idx"))
        return fail_activation_order(s, "actorder: group");
    return choose(s, MOE_I8, 8, scales, groups) &&
           moe_take_plane(s, MOE_CODES, s->weight, rows, s->matrix->cols, false) &&
           moe_take_plane(s, MOE_SCALES, scales, rows, groups, false);
}

static bool is_set(const moe_search *s, const char *key) {
    return json_object_get_boolean(moe_quantization_setting(s->checkpoint, key));
}

// Only the config tells GPTQ's two versions apart, and whether g_idx is more than column / group.
static bool check_gptq(const moe_search *s, size_t groups, moe_quant_type *type) {
    const char *format = moe_quantization_text(s->checkpoint, "checkpoint_format");
    if (!*format)
        format = moe_quantization_text(s->checkpoint, "format");
    if (!*moe_quantization_text(s->checkpoint, "quant_method"))
        return moe_fail(s->error, MOE_ERROR_INPUT,
                        "%s has GPTQ weights, but its config.json lacks quantization_config; copy "
                        "quantize_config.json in under that key, with \"quant_method\": \"gptq\"",
                        s->checkpoint->name);
    if (*format && strcasecmp(format, "gptq") != 0 && strcasecmp(format, "gptq_v2") != 0)
        return moe_fail_scheme(s, format);
    if (groups > 1 && is_set(s, "desc_act") && !is_set(s, "static_groups") &&
        !json_object_get_boolean(
            moe_json_get(moe_quantization_setting(s->checkpoint, "meta"), "static_groups")))
        return fail_activation_order(s, "desc_act");
    *type = strcasecmp(format, "gptq_v2") == 0 ? MOE_GPTQ_V2 : MOE_GPTQ;
    return true;
}

// GPTQ packs its words along the inputs, and AWQ along the outputs.
bool moe_locate_qweight(const moe_search *s) {
    const moe_tensor *scales = moe_tensor_named(s->checkpoint, s->module, ".scales");
    const moe_tensor *zeros = moe_tensor_named(s->checkpoint, s->module, ".qzeros");
    const char *version = moe_quantization_text(s->checkpoint, "version");
    if (strncasecmp(version, "gemv", 4) == 0 || strcasecmp(version, "marlin") == 0)
        return moe_fail_scheme(s, "AWQ in a layout other than GEMM");
    if (!scales || !zeros)
        return moe_fail_missing_tensor(s, s->module, scales ? ".qzeros" : ".scales");
    size_t rows = s->matrix->rows, cols = s->matrix->cols;
    size_t groups = scales->rank > 1 ? scales->shape[scales->rank - 2] : 1;
    size_t bits = moe_last_dimension(zeros) * WORD_BITS / rows;
    bool awq = bits == 4 && moe_has_shape(s->weight, s->stored->stack, cols, rows / 8);
    moe_quant_type type = MOE_AWQ;
    if ((!awq && !check_gptq(s, groups, &type)) || !choose(s, type, bits, scales, groups))
        return false;
    size_t row_words = rows * bits / WORD_BITS;
    return take_words(s, MOE_CODES, s->weight, awq ? cols : cols * bits / WORD_BITS,
                      awq ? row_words : rows) &&
           moe_take_plane(s, MOE_SCALES, scales, groups, rows, false) &&
           take_words(s, MOE_OFFSETS, zeros, groups, row_words);
}
