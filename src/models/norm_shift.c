#include "models/norm_shift.h"

#include <string.h>

#include "base/numbers.h"
#include "format/dtype.h"
#include "models/hybrid.h"

// Single tensors mislead, but the average of all lies near 0.2 before the shift and 1.2 after.
static const double THRESHOLD = 0.6;

enum { MOST_BYTES = 1 << 20 }; // of one tensor that are looked at

static bool is_trunk_norm(const char *name) {
    static const char *const ENDINGS[] = {
        ".hc_norm.weight",     ".q_norm.weight",   ".k_norm.weight",     ".q_layernorm.weight",
        ".k_layernorm.weight", ".norm_key.weight", ".norm_query.weight", ".norm_conv.weight"};
    for (size_t i = 0; i < MOE_COUNT(ENDINGS); i++)
        if (moe_name_ends(name, ENDINGS[i]))
            return !strstr(name, "mtp.") && !strstr(name, "vis");
    return false;
}

static double mean_of(const moe_config *config, const moe_tensor *tensor, moe_encoding encoding) {
    const moe_checkpoint *checkpoint = config->checkpoint;
    size_t bytes = moe_min(tensor->bytes, MOST_BYTES), count = bytes / moe_block_bytes(encoding);
    moe_buffer stored = {0};
    double sum = 0;
    if (moe_source_read(checkpoint->source, checkpoint->files[tensor->file].source_file,
                        tensor->offset, bytes, &stored, config->fault)) {
        moe_matrix column = {
            .encoding = encoding, .rows = count, .cols = 1, .plane = {stored.data}};
        for (size_t i = 0; i < count; i++) {
            float value;
            moe_dequantize_row(&column, i, &value);
            sum += value;
        }
    }
    moe_buffer_free(&stored);
    return sum / (double)count;
}

static bool values_look_shifted(const moe_config *config) {
    const moe_checkpoint *checkpoint = config->checkpoint;
    double sum = 0, count = 0;
    for (size_t i = 0; i < checkpoint->tensor_count && !moe_failed(config->fault); i++) {
        const moe_tensor *tensor = &checkpoint->tensors[i];
        if (!tensor->bytes || !is_trunk_norm(tensor->name))
            continue;
        moe_encoding encoding = moe_dtype_named(tensor->dtype).encoding;
        if (encoding == MOE_F32 || encoding == MOE_F16 || encoding == MOE_BF16) {
            sum += mean_of(config, tensor, encoding);
            count++;
        }
    }
    return sum > THRESHOLD * count;
}

bool moe_norms_are_shifted(const moe_config *config) {
    moe_config outer = {config->checkpoint, config->checkpoint->config, config->fault};
    const moe_config *stated = moe_json_get(config->values, "norms_shifted") ? config : &outer;
    if (moe_json_get(stated->values, "norms_shifted"))
        return moe_config_flag(stated, "norms_shifted", false);
    // A model on the hub is only planned for or copied, and neither depends on the answer.
    return !config->checkpoint->source->remote && !moe_hybrid_is_original(config->checkpoint) &&
           values_look_shifted(config);
}
