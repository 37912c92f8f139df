#include "models/rope_config.h"

#include <math.h>
#include <string.h>

moe_config moe_config_rope_section(const moe_config *config) {
    // Where a config has both, someone has added rope_scaling by hand to stretch the context.
    moe_config section = moe_config_section(config, "rope_scaling");
    return section.values ? section : moe_config_section(config, "rope_parameters");
}

static double nonzero_or(double value, double fallback) {
    return value > 0 ? value : fallback;
}

static void read_yarn(const moe_config *section, moe_rope_config *rope) {
    double strength = moe_config_number(section, "mscale", 0);
    double overall = moe_config_number(section, "mscale_all_dim", 0);
    double magnitude = strength > 0 && overall > 0 ? moe_yarn_magnitude(rope->factor, strength) /
                                                         moe_yarn_magnitude(rope->factor, overall)
                                                   : moe_yarn_magnitude(rope->factor, 1);
    rope->scaling = MOE_ROPE_YARN;
    rope->magnitude = moe_config_number(section, "attention_factor", magnitude);
    rope->fast_turns = nonzero_or(moe_config_number(section, "beta_fast", 0), 32);
    rope->slow_turns = nonzero_or(moe_config_number(section, "beta_slow", 0), 1);
    rope->whole_pairs = moe_config_flag(section, "truncate", true);
}

// Some settings have stood at the top level, in rope_scaling and in rope_parameters.
static double rope_number(const moe_config *config, const char *key, double fallback) {
    moe_config parameters = *config, section = moe_config_rope_section(config);
    parameters.values = moe_json_get(config->values, "rope_parameters");
    fallback = moe_config_number(&parameters, key, moe_config_number(config, key, fallback));
    return moe_config_number(&section, key, fallback);
}

// Where a family has no partial RoPE, transformers ignores the key, or with scaled RoPE fails on
// it. llama.cpp honours a GGUF file's count of rotating dimensions in any family.
static size_t rotating_width(const moe_config *config, size_t head_dim, double rotating_share,
                             bool scaled) {
    bool whole = rotating_share == MOE_WHOLE_HEADS;
    double share =
        fmin(1, rope_number(config, "partial_rotary_factor", whole ? 1 : rotating_share));
    if (!whole || config->checkpoint->gguf_tensors)
        return (size_t)((double)head_dim * share);
    moe_config_require(config, share == 1 || !scaled,
                       "this family rotates whole heads, so partial_rotary_factor must be 1");
    return head_dim;
}

static const char *type_key(const moe_config *section) {
    return moe_json_get(section->values, "rope_type") ? "rope_type" : "type";
}

const char *moe_config_rope_type(const moe_config *config) {
    moe_config section = moe_config_rope_section(config);
    return moe_config_text(&section, type_key(&section), "default");
}

// For this one key, transformers prefers the top level.
double moe_config_original_context(const moe_config *config) {
    const char *key = "original_max_position_embeddings";
    double context = moe_config_number(config, "max_position_embeddings", 2048);
    return moe_config_number(config, key, rope_number(config, key, context));
}

static moe_rope_config read_rope(const moe_config *config, moe_config section, size_t head_dim,
                                 double rotating_share) {
    double context = moe_config_number(config, "max_position_embeddings", 2048);
    moe_rope_config rope = {.theta = rope_number(config, "rope_theta", 10000), .magnitude = 1};
    rope.original_context = moe_config_original_context(config);
    rope.factor = moe_config_number(&section, "factor", context / rope.original_context);

    const char *kind = moe_config_text(&section, type_key(&section), "default");
    if (strcmp(kind, "yarn") == 0) {
        read_yarn(&section, &rope);
    } else if (strcmp(kind, "llama3") == 0) {
        rope.scaling = MOE_ROPE_BY_PARTS;
        rope.fast_turns = moe_config_number(&section, "high_freq_factor", 4);
        rope.slow_turns = moe_config_number(&section, "low_freq_factor", 1);
    } else if (strcmp(kind, "linear") == 0) {
        rope.scaling = MOE_ROPE_LINEAR;
    } else if (strcmp(kind, "default") != 0) {
        moe_config_refuse(&section, type_key(&section));
    }
    rope.width = rotating_width(config, head_dim, rotating_share, rope.scaling != MOE_ROPE_PLAIN);
    moe_config_require(config, rope.width > 0 && rope.width % 2 == 0,
                       "the rotating part of a head must have an even width");
    moe_config_require(config, rope.theta > 1 && rope.factor > 0 && rope.original_context > 0,
                       "rope_theta must exceed 1, and its scaling must be positive");
    return rope;
}

moe_rope_config moe_config_rope(const moe_config *config, size_t head_dim, double rotating_share) {
    return read_rope(config, moe_config_rope_section(config), head_dim, rotating_share);
}

moe_rope_config moe_config_labelled_rope(const moe_config *config, const char *label,
                                         size_t head_dim, double rotating_share) {
    moe_config all = moe_config_rope_section(config), own = moe_config_section(&all, label);
    return read_rope(&own, own, head_dim, rotating_share);
}
