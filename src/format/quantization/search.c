#include "format/quantization/search.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

const moe_tensor *moe_tensor_named(const moe_checkpoint *checkpoint, const char *stem,
                                   const char *suffix) {
    char name[512];
    int length = snprintf(name, sizeof name, "%s%s", stem, suffix);
    return (size_t)length < sizeof name ? moe_checkpoint_find(checkpoint, name) : NULL;
}

bool moe_has_dtype(const moe_tensor *tensor, const char *dtype) {
    return strcmp(tensor->dtype, dtype) == 0;
}

uint64_t moe_last_dimension(const moe_tensor *tensor) {
    return tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
}

const char *moe_tensor_path(const moe_search *s, const moe_tensor *tensor) {
    return s->checkpoint->files[tensor->file].path;
}

const json_object *moe_quantization_setting(const moe_checkpoint *checkpoint, const char *key) {
    const json_object *settings = moe_json_get(checkpoint->config, "quantization_config");
    if (!settings)
        settings =
            moe_json_get(moe_json_get(checkpoint->config, "text_config"), "quantization_config");
    return moe_json_get(settings, key);
}

bool moe_has_shape(const moe_tensor *tensor, size_t stack, size_t rows, size_t cols) {
    const uint64_t wanted[] = {stack, rows, cols};
    size_t axis = 0;
    for (size_t i = 0; i <= MOE_COUNT(wanted); i++) {
        while (axis < tensor->rank && tensor->shape[axis] == 1)
            axis++;
        if (i < MOE_COUNT(wanted) && wanted[i] != 1 &&
            (axis == tensor->rank || tensor->shape[axis++] != wanted[i]))
            return false;
    }
    return axis == tensor->rank;
}

moe_shape_text moe_format_shape(const uint64_t *shape, size_t rank) {
    moe_shape_text out = {"["};
    size_t length = 1;
    for (size_t axis = 0; axis < rank; axis++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRIu64,
                                   axis ? ", " : "", shape[axis]);
    out.text[length] = ']';
    return out;
}

bool moe_fail_tensor_shape(const moe_search *s, const moe_tensor *tensor, size_t rows, size_t cols,
                           const char *unit) {
    const uint64_t wanted[] = {s->stored->stack, rows, cols};
    size_t skip = wanted[0] != 1 ? 0 : rows != 1 || tensor->rank > 1 ? 1 : 2;
    return moe_fail(s->error, MOE_ERROR_INPUT,
                    "%s in %s has shape %s, but the config calls for %s%s; use the config that "
                    "came with these weights",
                    tensor->name, moe_tensor_path(s, tensor),
                    moe_format_shape(tensor->shape, tensor->rank).text,
                    moe_format_shape(wanted + skip, MOE_COUNT(wanted) - skip).text, unit);
}

bool moe_fail_missing_tensor(const moe_search *s, const char *stem, const char *suffix) {
    return moe_fail(s->error, MOE_ERROR_INPUT,
                    "%s lacks the tensor %s%s; check that config.json and every shard are this "
                    "model's, or " MOE_MALFORMED_REMEDY,
                    s->checkpoint->name, stem, suffix);
}

bool moe_fail_tensor_type(const moe_search *s, const moe_tensor *tensor) {
    return moe_fail(s->error, MOE_ERROR_UNSUPPORTED,
                    "%s in %s has type %s, which moestream does not run; use %s", tensor->name,
                    moe_tensor_path(s, tensor), tensor->dtype,
                    s->checkpoint->gguf_tensors ? "another quantization, such as Q4_K_M"
                                                : "a float, FP8, MLX or GGUF copy of the model");
}

bool moe_take_plane(const moe_search *s, moe_plane plane, const moe_tensor *tensor, size_t rows,
                    size_t cols, bool may_share) {
    moe_stored *stored = s->stored;
    bool shared = may_share && moe_has_shape(tensor, 1, 1, 1);
    bool stacked = !shared && tensor->rank && tensor->shape[0] == stored->stack;
    if (!shared && (!moe_has_shape(tensor, stored->stack, rows, cols) ||
                    (!stacked && moe_tensor_span(tensor) != tensor->bytes)))
        return moe_fail_tensor_shape(s, tensor, rows, cols, "");
    uint64_t bytes = shared ? tensor->bytes : tensor->bytes / stored->stack;
    if (bytes != moe_plane_bytes(s->matrix, plane)) // blocks that run across rows
        return moe_fail_tensor_shape(s, tensor, rows, cols, "");
    stored->tensor[plane] = tensor;
    stored->extent[plane] = (moe_extent){tensor->file, tensor->offset, bytes};
    stored->stride[plane] = shared ? 0 : stacked ? tensor->stride : bytes;
    return true;
}

void moe_set_planar(moe_matrix *matrix, moe_quant_type encoding, size_t bits, size_t group,
                    moe_quant_type scale_type) {
    matrix->encoding = encoding;
    matrix->bits = bits;
    matrix->group = group;
    matrix->scale_type = scale_type;
}

const char *moe_quantization_text(const moe_checkpoint *checkpoint, const char *key) {
    const char *text =
        json_object_get_string((json_object *)moe_quantization_setting(checkpoint, key));
    return text ? text : "";
}

bool moe_fail_scheme(const moe_search *s, const char *scheme) {
    return moe_fail(
        s->error, MOE_ERROR_UNSUPPORTED,
        "%s in %s is quantized with %s, which moestream does not run; use a float, FP8, "
        "MLX or GGUF copy of the model",
        s->module, s->checkpoint->name, scheme);
}

// What comes between the module's name and the suffix of a tensor beside the codes.
static const char *infix(const moe_search *s) {
    return moe_name_starts(s->weight->name + strlen(s->module), ".weight") ? ".weight" : "";
}

const moe_tensor *moe_beside_codes(const moe_search *s, const char *suffix) {
    char ending[64];
    snprintf(ending, sizeof ending, "%s%s", infix(s), suffix);
    return moe_tensor_named(s->checkpoint, s->module, ending);
}

bool moe_fail_missing_beside(const moe_search *s, const char *suffix) {
    char ending[64];
    snprintf(ending, sizeof ending, "%s%s", infix(s), suffix);
    return moe_fail_missing_tensor(s, s->module, ending);
}
