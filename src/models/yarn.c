#include "models/yarn.h"

#include <math.h>
#include <string.h>

#include "models/rope_config.h"

static const double LONGEST_CONTEXT = 1 << 24;

static bool has_yarn(const moe_config *config) {
    return strcmp(moe_config_rope_type(config), "yarn") == 0;
}

// RoPE settings for each kind of layer leave it open which of them a factor is meant for.
static bool varies_by_layer(const moe_config *config) {
    moe_config section = moe_config_rope_section(config);
    if (!section.values)
        return false;
    json_object_object_foreach((json_object *)section.values, key, value) {
        (void)key;
        if (json_object_is_type(value, json_type_object))
            return true;
    }
    return false;
}

size_t moe_yarn_base(const moe_config *config) {
    bool plain = strcmp(moe_config_rope_type(config), "default") == 0 && !varies_by_layer(config) &&
                 !moe_checkpoint_find(config->checkpoint, "rope_freqs.weight");
    return plain || has_yarn(config)
               ? (size_t)fmin(moe_config_original_context(config), LONGEST_CONTEXT)
               : 0;
}

static double own_factor(const moe_config *config) {
    moe_config section = moe_config_rope_section(config);
    return has_yarn(config) ? moe_config_number(&section, "factor", 1) : 0;
}

size_t moe_yarn_context(const moe_config *config) {
    return (size_t)fmin(own_factor(config) * (double)moe_yarn_base(config), LONGEST_CONTEXT);
}

static bool takes(const moe_config *config, double factor) {
    const char *name = config->checkpoint->name;
    if (!moe_yarn_base(config))
        return moe_fail(config->error, MOE_ERROR_UNSUPPORTED,
                        "%s has its own way with long contexts, which YaRN would undo; leave out "
                        "moe_options.yarn",
                        name);
    return factor >= own_factor(config) ||
           moe_fail(config->error, MOE_ERROR_ARGUMENT,
                    "%s already has YaRN with a factor of %g; give moe_options.yarn a larger one, "
                    "or leave it out",
                    name, own_factor(config));
}

json_object *moe_config_with_yarn(const moe_config *config, double factor) {
    if (!takes(config, factor))
        return NULL;
    json_object *values = NULL;
    bool ok = json_object_deep_copy((json_object *)config->values, &values, NULL) == 0;
    moe_config copy = moe_config_at(config, values);
    json_object *section = (json_object *)moe_config_rope_section(&copy).values;
    if (ok && !section)
        ok = moe_json_set(values, "rope_scaling", section = json_object_new_object());
    if (ok && moe_json_set(section, "rope_type", json_object_new_string("yarn")) &&
        moe_json_set(section, "factor", json_object_new_double(factor)))
        return values;
    json_object_put(values);
    moe_fail_memory(config->error);
    return NULL;
}
