#include "models/qwen_hybrid/norm_shift.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "models/qwen_hybrid/hybrid.h"
#include "quant/dtype.h"

// Single tensors mislead, but in published files the average of all lies near 0.2 before the shift
// and 1.2 after; an untrained model's is 0 or 1. An average further off than that leaves doubt.
static const double THRESHOLD = 0.6, UNSHIFTED_MEAN = 0.1, SPREAD = 0.25;
// The norms of a head's inputs damp them: published ones average down to -0.6 before the shift.
static const double INPUT_THRESHOLD = 0.2;

enum { MOST_BYTES = 1 << 20 }; // of one tensor that are looked at

static bool is_trunk_norm(const char *name) {
    static const char *const ENDINGS[] = {
        ".hc_norm.weight",     ".q_norm.weight",   ".k_norm.weight",     ".q_layernorm.weight",
        ".k_layernorm.weight", ".norm_key.weight", ".norm_query.weight", ".norm_conv.weight"};
    if (moe_name_starts(name, "layers.0.") || moe_name_starts(name, "hyper_connection_mixer."))
        return false; // a head without its prefix
    for (size_t i = 0; i < MOE_COUNT(ENDINGS); i++)
        if (moe_name_ends(name, ENDINGS[i]))
            return !strstr(name, "mtp.") && !strstr(name, "vis");
    return false;
}

static double mean_of(const moe_config *config, const moe_tensor *tensor, moe_quant_type encoding) {
    const moe_checkpoint *checkpoint = config->checkpoint;
    size_t bytes = moe_min(tensor->bytes, MOST_BYTES), count = bytes / moe_block_bytes(encoding);
    moe_buffer stored = {0};
    double sum = 0;
    if (moe_source_read(checkpoint->source, checkpoint->files[tensor->file].source_file,
                        tensor->offset, bytes, &stored, config->error)) {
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

typedef struct {
    double sum, count;
} average;

static void include(average *means, const moe_config *config, const moe_tensor *tensor) {
    if (!tensor || !tensor->bytes || moe_failed(config->error))
        return;
    moe_quant_type encoding = moe_dtype_named(tensor->dtype).encoding;
    if (moe_is_wide_float(encoding)) {
        means->sum += mean_of(config, tensor, encoding);
        means->count++;
    }
}

static bool exceeds(average means, double threshold) {
    return means.sum > threshold * means.count;
}

static void judge_by_values(const moe_config *config, moe_architecture *shape) {
    const moe_checkpoint *checkpoint = config->checkpoint;
    average means = {0};
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (is_trunk_norm(checkpoint->tensors[i].name))
            include(&means, config, &checkpoint->tensors[i]);
    double mean = means.sum / means.count;
    bool clear = fabs(mean - UNSHIFTED_MEAN) <= SPREAD || fabs(mean - 1 - UNSHIFTED_MEAN) <= SPREAD;
    shape->norms_add_one = !exceeds(means, THRESHOLD);
    shape->norms_mean = (float)mean;
    shape->norms_ground = clear ? MOE_NORMS_BY_AVERAGE : MOE_NORMS_IN_DOUBT;
    // A part cannot score a text, and would keep a guess for good.
    if (!clear && checkpoint->to_be_cut && !checkpoint->part.end)
        moe_fail(config->error, MOE_ERROR_UNSUPPORTED,
                 "%s leaves it open whether its norms hold 1 + w; plan the whole model on disk to "
                 "find out, then set norms_shifted in its config.json and pack that",
                 checkpoint->name);
}

void moe_judge_norms(const moe_config *config, moe_architecture *shape) {
    const moe_checkpoint *checkpoint = config->checkpoint;
    moe_config outer = moe_config_at(config, config->top_level);
    const moe_config *stated = moe_json_get(config->values, "norms_shifted") ? config : &outer;
    if (moe_json_get(stated->values, "norms_shifted")) {
        shape->norms_add_one = !moe_config_flag(stated, "norms_shifted", false);
        shape->norms_ground = MOE_NORMS_BY_CONFIG;
    } else if (checkpoint->gguf_tensors || moe_qwen_hybrid_is_original(checkpoint)) {
        shape->norms_add_one = !checkpoint->gguf_tensors;
        shape->norms_ground = MOE_NORMS_BY_LAYOUT;
    } else if (!checkpoint->source->remote || checkpoint->to_be_cut) {
        // A model on the hub is only planned for or copied, and only a part's copy needs the
        // answer.
        judge_by_values(config, shape);
    }
}

moe_transform moe_judge_head_norms(const moe_config *config, moe_binder *binder) {
    // The head's other norms lie near 1 before the shift, and so tell nothing.
    static const char *const INPUT[] = {"pre_fc_norm_hidden", "pre_fc_norm_embedding"},
                             *const LAYER[] = {"layers.0.input_layernorm",
                                               "layers.0.attn_hyper_connection.hc_norm",
                                               "layers.0.mlp_hyper_connection.hc_norm"};
    const moe_checkpoint *checkpoint = config->checkpoint;
    const moe_tensor *sample = moe_binder_find(binder, MOE_NAMES(INPUT[0], ""));
    bool apart = !*binder->scope ||
                 (sample && strstr(checkpoint->files[sample->file].source_file->name, "mtp"));

    if (checkpoint->source->remote ||
        (!apart && binder->norms_add_one && moe_qwen_hybrid_is_original(checkpoint)))
        return binder->norms_add_one ? MOE_PLUS_ONE : MOE_AS_STORED;
    average input = {0}, layer = {0};
    for (size_t i = 0; i < MOE_COUNT(INPUT); i++)
        include(&input, config, moe_binder_find(binder, MOE_NAMES(INPUT[i], "")));
    for (size_t i = 0; i < MOE_COUNT(LAYER); i++)
        include(&layer, config, moe_binder_find(binder, MOE_NAMES(LAYER[i], "")));
    // Converters shift all, none, or all but the inputs' norms, and the last only with the trunk's.
    bool all = exceeds(input, INPUT_THRESHOLD) && exceeds(layer, THRESHOLD);
    binder->norms_add_one = !all && (binder->norms_add_one || !exceeds(layer, THRESHOLD));
    return all ? MOE_AS_STORED : MOE_PLUS_ONE;
}
