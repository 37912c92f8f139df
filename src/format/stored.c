#include "format/stored.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "quant/dtype.h"

enum { FP8_DEFAULT_BLOCK = 128, MX_GROUP = 32, NVFP4_GROUP = 16 };

typedef struct {
    const moe_checkpoint *checkpoint;
    const char *module;
    const moe_tensor *weight;
    moe_stored *stored;
    moe_matrix *matrix; // the stored one's
    moe_fault *fault;
} search;

static const moe_tensor *find_joined(const moe_checkpoint *checkpoint, const char *stem,
                                     const char *suffix) {
    char name[512];
    int length = snprintf(name, sizeof name, "%s%s", stem, suffix);
    return (size_t)length < sizeof name ? moe_checkpoint_find(checkpoint, name) : NULL;
}

const moe_tensor *moe_stored_tensor(const moe_checkpoint *checkpoint, const char *module) {
    const moe_tensor *weight = find_joined(checkpoint, module, ".weight");
    return weight ? weight : moe_checkpoint_find(checkpoint, module);
}

static bool has_dtype(const moe_tensor *tensor, const char *dtype) {
    return strcmp(tensor->dtype, dtype) == 0;
}

static uint64_t last_dimension(const moe_tensor *tensor) {
    return tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
}

static const char *path_of(const search *s, const moe_tensor *tensor) {
    return s->checkpoint->files[tensor->file].path;
}

static const json_object *quantization_setting(const moe_checkpoint *checkpoint, const char *key) {
    const json_object *settings = moe_json_get(checkpoint->config, "quantization_config");
    if (!settings)
        settings =
            moe_json_get(moe_json_get(checkpoint->config, "text_config"), "quantization_config");
    return moe_json_get(settings, key);
}

// Checkpoints that set `expert_dtype` name every weight's scales MODULE.scale.
static bool names_scales_by_module(const moe_checkpoint *checkpoint) {
    return quantization_setting(checkpoint, "expert_dtype");
}

static bool has_shape(const moe_tensor *tensor, size_t stack, size_t rows, size_t cols) {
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

typedef struct {
    char text[MOE_MAX_RANK * 22 + 3];
} shape_text;

static shape_text format_shape(const uint64_t *shape, size_t rank) {
    shape_text out = {"["};
    size_t length = 1;
    for (size_t axis = 0; axis < rank; axis++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRIu64,
                                   axis ? ", " : "", shape[axis]);
    out.text[length] = ']';
    return out;
}

// `unit` follows the expected shape in the message.
static bool fail_shape(const search *s, const moe_tensor *tensor, size_t rows, size_t cols,
                       const char *unit) {
    const uint64_t wanted[] = {s->stored->stack, rows, cols};
    size_t skip = wanted[0] != 1 ? 0 : rows != 1 || tensor->rank > 1 ? 1 : 2;
    return moe_fail(s->fault, MOE_FAULT_INPUT,
                    "%s in %s has shape %s, but the config calls for %s%s; use the config that "
                    "came with these weights",
                    tensor->name, path_of(s, tensor),
                    format_shape(tensor->shape, tensor->rank).text,
                    format_shape(wanted + skip, MOE_COUNT(wanted) - skip).text, unit);
}

static bool fail_missing(const search *s, const char *stem, const char *suffix) {
    return moe_fail(s->fault, MOE_FAULT_INPUT,
                    "%s lacks the tensor %s%s; check that config.json and every shard are this "
                    "model's, or " MOE_MALFORMED_REMEDY,
                    s->checkpoint->name, stem, suffix);
}

static bool fail_dtype(const search *s, const moe_tensor *tensor) {
    return moe_fail(s->fault, MOE_FAULT_UNSUPPORTED,
                    "%s in %s has type %s, which moestream does not run; use %s", tensor->name,
                    path_of(s, tensor), tensor->dtype,
                    s->checkpoint->gguf_tensors ? "another quantization, such as Q4_K_M or IQ4_XS"
                                                : "a float, FP8, MLX or GGUF copy of the model");
}

// Records why a module cannot be read, if the reason is a quantization scheme that is not ours.
static bool is_foreign(const search *s) {
    static const struct {
        const char *suffix, *scheme;
    } MARKS[] = {
        {".qweight", "GPTQ or AWQ"},
        {".pre_quant_scale", "AWQ"},
        {".weight.absmax", "bitsandbytes"},
        {".SCB", "bitsandbytes"},
        {".weight_packed", "compressed-tensors"},
    };
    const char *scheme = NULL;
    for (size_t i = 0; i < MOE_COUNT(MARKS) && !scheme; i++)
        if (find_joined(s->checkpoint, s->module, MARKS[i].suffix))
            scheme = MARKS[i].scheme;
    const char *method =
        json_object_get_string((json_object *)quantization_setting(s->checkpoint, "quant_method"));
    bool usable = s->weight && !has_dtype(s->weight, "I8") && !has_dtype(s->weight, "I32");
    if (method && (scheme || !usable) && strcmp(method, "fp8") != 0 &&
        strcmp(method, "modelopt") != 0)
        scheme = method;
    if (scheme)
        moe_fail(s->fault, MOE_FAULT_UNSUPPORTED,
                 "%s in %s is quantized with %s, which moestream does not run; use a float, FP8, "
                 "MLX or GGUF copy of the model",
                 s->module, s->checkpoint->name, scheme);
    return scheme;
}

// A plane that all matrices of the stack share is a tensor of one number.
static bool place(const search *s, moe_plane plane, const moe_tensor *tensor, size_t rows,
                  size_t cols, bool may_share) {
    moe_stored *stored = s->stored;
    bool shared = may_share && has_shape(tensor, 1, 1, 1);
    bool stacked = !shared && tensor->rank && tensor->shape[0] == stored->stack;
    if (!shared && (!has_shape(tensor, stored->stack, rows, cols) ||
                    (!stacked && moe_tensor_span(tensor) != tensor->bytes)))
        return fail_shape(s, tensor, rows, cols, "");
    uint64_t bytes = shared ? tensor->bytes : tensor->bytes / stored->stack;
    if (bytes != moe_plane_bytes(s->matrix, plane)) // blocks that run across rows
        return fail_shape(s, tensor, rows, cols, "");
    stored->tensor[plane] = tensor;
    stored->extent[plane] = (moe_extent){tensor->file, tensor->offset, bytes};
    stored->stride[plane] = shared ? 0 : stacked ? tensor->stride : bytes;
    return true;
}

static void set_encoding(moe_matrix *matrix, moe_quant_type encoding, size_t bits, size_t group,
                         moe_quant_type scale_type) {
    matrix->encoding = encoding;
    matrix->bits = bits;
    matrix->group = group;
    matrix->scale_type = scale_type;
}

static bool is_float(moe_quant_type encoding) {
    return encoding == MOE_F32 || encoding == MOE_F16 || encoding == MOE_BF16;
}

// The scales' type and the two widths tell MLX's modes apart, so its config is not needed.
static bool choose_mlx_mode(const search *s, const moe_tensor *scales, size_t bits, size_t group) {
    moe_quant_type scale_type = moe_dtype_named(scales->dtype).encoding;
    bool bytes = has_dtype(scales, "U8");
    if (!bytes && !is_float(scale_type))
        return fail_dtype(s, scales);
    if (!bytes && bits >= 2 && bits <= 8 && bits != 7 &&
        (group == 32 || group == 64 || group == 128))
        set_encoding(s->matrix, MOE_AFFINE, bits, group, scale_type);
    else if (bytes && (bits == 4 || bits == 8) && group == MX_GROUP)
        set_encoding(s->matrix, bits == 4 ? MOE_FP4 : MOE_FP8, bits, group, MOE_E8M0);
    else if (bytes && bits == 4 && group == NVFP4_GROUP)
        set_encoding(s->matrix, MOE_FP4, bits, group, MOE_E4M3);
    else
        return false;
    return true;
}

static bool locate_mlx(const search *s) {
    const moe_tensor *scales = find_joined(s->checkpoint, s->module, ".scales");
    const moe_tensor *biases = find_joined(s->checkpoint, s->module, ".biases");
    if (!scales)
        return fail_missing(s, s->module, ".scales");
    size_t rows = s->matrix->rows, cols = s->matrix->cols;
    size_t words = last_dimension(s->weight), groups = last_dimension(scales);
    size_t bits = words * 32 / cols, group = groups ? cols / groups : 0;
    if (bits * cols != words * 32 || group * groups != cols ||
        !has_shape(s->weight, s->stored->stack, rows, words))
        return fail_shape(s, s->weight, rows, cols, " values packed into 32-bit words");
    if (!choose_mlx_mode(s, scales, bits, group))
        return moe_fail(s->fault, MOE_FAULT_UNSUPPORTED,
                        "%s in %s has shape %s: with the config's %zu columns that is %zu bits in "
                        "groups of %zu, which moestream does not run; check the config",
                        s->weight->name, path_of(s, s->weight),
                        format_shape(s->weight->shape, s->weight->rank).text, cols, bits, group);
    if (!place(s, MOE_CODES, s->weight, rows, words, false) ||
        !place(s, MOE_SCALES, scales, rows, groups, false))
        return false;
    if (s->matrix->encoding != MOE_AFFINE)
        return true;
    if (!biases)
        return fail_missing(s, s->module, ".biases");
    return has_dtype(biases, scales->dtype) ? place(s, MOE_OFFSETS, biases, rows, groups, false)
                                            : fail_dtype(s, biases);
}

static size_t fp8_block(const search *s, size_t axis) {
    const json_object *block = quantization_setting(s->checkpoint, "weight_block_size");
    int64_t size;
    return moe_json_length(block) == 2 &&
                   moe_json_integer(json_object_array_get_idx(block, axis), &size) && size > 0 &&
                   size <= INT32_MAX
               ? (size_t)size
               : FP8_DEFAULT_BLOCK;
}

static bool holds_exponents(const moe_tensor *scales) {
    return has_dtype(scales, "F8_E8M0") || has_dtype(scales, "U8");
}

static bool locate_fp8(const search *s) {
    const moe_tensor *scales = find_joined(s->checkpoint, s->weight->name, "_scale_inv");
    if (!scales && !(scales = find_joined(s->checkpoint, s->weight->name, "_scale")) &&
        !(scales = find_joined(s->checkpoint, s->module, ".scale")))
        return names_scales_by_module(s->checkpoint)
                   ? fail_missing(s, s->module, ".scale")
                   : fail_missing(s, s->weight->name, "_scale_inv");
    bool exponents = holds_exponents(scales);
    moe_quant_type scale_type = exponents ? MOE_E8M0 : moe_dtype_named(scales->dtype).encoding;
    if (!exponents && !is_float(scale_type))
        return fail_dtype(s, scales);

    // One scale for each block, each row, each 32 values, or the whole matrix.
    size_t rows = s->matrix->rows, cols = s->matrix->cols;
    const size_t tiles[][2] = {
        {fp8_block(s, 0), fp8_block(s, 1)}, {1, cols}, {1, MX_GROUP}, {rows, cols}};
    bool single = has_shape(scales, 1, 1, 1);
    const size_t *tile = tiles[single ? MOE_COUNT(tiles) - 1 : 0];
    // Dimensions of 1 aside, a [32, 4096] matrix has as many blocks as rows. Then the axis tells.
    bool by_row = rows > 1 && scales->shape[s->stored->stack > 1] == rows && fp8_block(s, 0) > 1;
    for (size_t i = MOE_COUNT(tiles); i-- > (by_row ? 1 : 0);)
        if (has_shape(scales, s->stored->stack, moe_ceil_div(rows, tiles[i][0]),
                      moe_ceil_div(cols, tiles[i][1])))
            tile = tiles[i];
    set_encoding(s->matrix, MOE_FP8, 8, tile[1], scale_type);
    s->matrix->tile_rows = tile[0];
    return place(s, MOE_CODES, s->weight, rows, cols, false) &&
           place(s, MOE_SCALES, scales, moe_ceil_div(rows, tile[0]), moe_ceil_div(cols, tile[1]),
                 single);
}

static bool locate_modelopt_fp4(const search *s) {
    const moe_tensor *scales = find_joined(s->checkpoint, s->weight->name, "_scale");
    const moe_tensor *factor = find_joined(s->checkpoint, s->weight->name, "_scale_2");
    size_t rows = s->matrix->rows, cols = s->matrix->cols;
    if (!scales && !factor)
        return fail_dtype(s, s->weight);
    if (!scales || !factor)
        return fail_missing(s, s->weight->name, scales ? "_scale_2" : "_scale");
    if (!has_dtype(scales, "F8_E4M3") || !has_dtype(factor, "F32"))
        return fail_dtype(s, has_dtype(factor, "F32") ? scales : factor);
    if (cols % NVFP4_GROUP)
        return fail_shape(s, s->weight, rows, cols, " values, two to a byte");
    set_encoding(s->matrix, MOE_FP4, 4, NVFP4_GROUP, MOE_E4M3);
    s->matrix->has_factor = true;
    return place(s, MOE_CODES, s->weight, rows, cols / 2, false) &&
           place(s, MOE_SCALES, scales, rows, cols / NVFP4_GROUP, false) &&
           place(s, MOE_OFFSETS, factor, 1, 1, true);
}

// FP4 codes in bytes, with a power of two for each 32.
static bool locate_scaled_fp4(const search *s, const moe_tensor *scales) {
    size_t rows = s->matrix->rows, cols = s->matrix->cols;
    if (!holds_exponents(scales))
        return fail_dtype(s, scales);
    if (cols % MX_GROUP)
        return fail_shape(s, s->weight, rows, cols, " values, two to a byte");
    set_encoding(s->matrix, MOE_FP4, 4, MX_GROUP, MOE_E8M0);
    return place(s, MOE_CODES, s->weight, rows, cols / 2, false) &&
           place(s, MOE_SCALES, scales, rows, cols / MX_GROUP, false);
}

bool moe_stored_locate(const moe_checkpoint *checkpoint, const char *module, size_t stack,
                       size_t rows, size_t cols, moe_stored *stored, moe_fault *fault) {
    *stored = (moe_stored){.matrix = {.rows = rows, .cols = cols, .tile_rows = 1}, .stack = stack};
    const moe_tensor *weight = moe_stored_tensor(checkpoint, module);
    search s = {checkpoint, module, weight, stored, &stored->matrix, fault};
    if (is_foreign(&s))
        return false;
    if (!weight)
        return fail_missing(&s, module, moe_name_ends(module, "bias") ? "" : ".weight");
    if (!stack || !rows || !cols)
        return fail_shape(&s, weight, rows, cols, "");
    if (has_dtype(weight, "U32"))
        return locate_mlx(&s);
    const moe_tensor *scale = find_joined(checkpoint, module, ".scale");
    if (scale && (has_dtype(weight, "I8") || has_dtype(weight, "U8")))
        return locate_scaled_fp4(&s, scale);
    if (has_dtype(weight, "I8") && names_scales_by_module(checkpoint))
        return fail_missing(&s, module, ".scale");
    if (has_dtype(weight, "U8"))
        return locate_modelopt_fp4(&s);
    if (has_dtype(weight, "F8_E4M3") && !checkpoint->gguf_tensors)
        return locate_fp8(&s);
    stored->matrix.encoding = moe_dtype_named(weight->dtype).encoding;
    return stored->matrix.encoding == MOE_QUANT_TYPES || moe_name_starts(weight->dtype, "F8_") ||
                   scale
               ? fail_dtype(&s, weight)
               : place(&s, MOE_CODES, weight, rows, cols, false);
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
