#include "format/stored.h"

#include <string.h>

#include "base/numbers.h"
#include "format/quantization/search.h"
#include "quant/dtype.h"

const moe_tensor *moe_stored_tensor(const moe_checkpoint *checkpoint, const char *module) {
    static const char *const SUFFIXES[] = {".weight", "",         ".weight_packed",
                                           "_packed", ".qweight", "_blocks"};
    const moe_tensor *codes = NULL;
    for (size_t i = 0; i < MOE_COUNT(SUFFIXES) && !codes; i++)
        codes = moe_tensor_named(checkpoint, module, SUFFIXES[i]);
    return codes;
}

// Records why a module cannot be read, if the reason is a quantization scheme that is not ours.
static bool is_foreign(const moe_search *s) {
    static const struct {
        const char *suffix, *scheme;
    } SIGNS[] = {
        {".pre_quant_scale", "AWQ with its input scales kept apart"},
        {".weight.absmax", "bitsandbytes"},
        {".SCB", "bitsandbytes"},
    };
    static const char *const OURS[] = {"fp8",  "mxfp8", "mxfp4", "modelopt", "compressed-tensors",
                                       "gptq", "awq"};
    const char *scheme = NULL, *method = moe_quantization_text(s->checkpoint, "quant_method");
    for (size_t i = 0; i < MOE_COUNT(SIGNS) && !scheme; i++)
        if (moe_tensor_named(s->checkpoint, s->module, SIGNS[i].suffix))
            scheme = SIGNS[i].scheme;
    bool ours = !*method;
    for (size_t i = 0; i < MOE_COUNT(OURS); i++)
        ours |= strcmp(method, OURS[i]) == 0;
    if (!ours &&
        (scheme || !s->weight || moe_has_dtype(s->weight, "I8") || moe_has_dtype(s->weight, "I32")))
        scheme = method;
    return scheme && !moe_fail_scheme(s, scheme);
}

// MODULE.scale multiplies a GGUF matrix of any type, with one number for each of a stack. One with
// a number for each column is a weight of its own.
static bool locate_gguf(const moe_search *s) {
    const moe_tensor *factor = moe_tensor_named(s->checkpoint, s->module, ".scale");
    size_t rows = s->matrix->rows, cols = s->matrix->cols;
    if (factor && cols > 1 && cols != s->stored->stack && moe_has_shape(factor, 1, 1, cols))
        factor = NULL;
    if (factor && !moe_has_dtype(factor, "F32"))
        return moe_fail_tensor_type(s, factor);
    if (factor && s->matrix->encoding == MOE_E4M3)
        return moe_locate_fp8(s);
    s->matrix->has_factor = factor;
    return moe_take_plane(s, MOE_CODES, s->weight, rows, cols, false) &&
           (!factor || moe_take_plane(s, MOE_OFFSETS, factor, 1, 1, true));
}

// The names and types of the tensors tell the schemes apart, since one checkpoint may mix them.
static bool locate(const moe_search *s) {
    const moe_tensor *weight = s->weight;
    moe_quant_type type = moe_dtype_named(weight->dtype).encoding;
    if (moe_has_dtype(weight, "U32"))
        return moe_locate_mlx(s);
    if (type != MOE_QUANT_TYPES)
        s->matrix->encoding = type;
    if (s->checkpoint->gguf_tensors)
        return type == MOE_QUANT_TYPES ? moe_fail_tensor_type(s, weight) : locate_gguf(s);
    if (moe_name_ends(weight->name, ".qweight"))
        return moe_locate_qweight(s);
    if (moe_name_ends(weight->name, "_packed") && moe_has_dtype(weight, "I32"))
        return moe_locate_packed_integers(s);
    if (moe_has_dtype(weight, "I8") && moe_beside_codes(s, "_scale"))
        return moe_locate_signed_bytes(s);
    if (moe_has_dtype(weight, "U8") || moe_has_dtype(weight, "I8"))
        return moe_locate_fp4(s);
    if (type == MOE_E4M3)
        return moe_locate_fp8(s);
    if (type == MOE_QUANT_TYPES || type == MOE_E8M0 ||
        moe_tensor_named(s->checkpoint, s->module, ".scale"))
        return moe_fail_tensor_type(s, weight);
    return moe_take_plane(s, MOE_CODES, weight, s->matrix->rows, s->matrix->cols, false);
}

bool moe_stored_locate(const moe_checkpoint *checkpoint, const char *module, size_t stack,
                       size_t rows, size_t cols, moe_stored *stored, moe_error *error) {
    *stored = (moe_stored){.matrix = {.rows = rows, .cols = cols, .tile_rows = 1}, .stack = stack};
    const moe_tensor *weight = moe_stored_tensor(checkpoint, module);
    moe_search s = {checkpoint, module, weight, stored, &stored->matrix, error};
    if (is_foreign(&s))
        return false;
    if (!weight)
        return moe_fail_missing_tensor(&s, module, moe_name_ends(module, "bias") ? "" : ".weight");
    return stack && rows && cols ? locate(&s) : moe_fail_tensor_shape(&s, weight, rows, cols, "");
}

moe_stored moe_stored_slice(const moe_stored *stored, size_t index, size_t first, size_t count) {
    moe_stored slice = *stored;
    size_t skip[MOE_PLANES];
    slice.matrix = moe_matrix_slice(&stored->matrix, first, count, skip);
    slice.stack = 1;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        if (!stored->tensor[plane])
            continue;
        slice.extent[plane].offset += index * stored->stride[plane] + skip[plane];
        slice.extent[plane].bytes = moe_plane_bytes(&slice.matrix, plane);
    }
    return slice;
}
