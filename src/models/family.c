#include "models/family.h"

#include <string.h>

static const moe_family *const FAMILIES[] = {
#define MOE_FAMILY(name) &moe_family_##name,
#include "models/families.def"
#undef MOE_FAMILY
};

static const char *name_of(const moe_family *family, bool in_gguf) {
    return in_gguf ? family->gguf_architecture : family->model_type;
}

static bool is_named(const char *wanted, const char *name) {
    return name && moe_name_starts(wanted, name) &&
           (!wanted[strlen(name)] || strcmp(wanted + strlen(name), "_text") == 0);
}

static const moe_family *find(const moe_checkpoint *checkpoint, const char *wanted, bool in_gguf,
                              moe_error *error) {
    for (size_t i = 0; wanted && i < MOE_COUNT(FAMILIES); i++)
        if (is_named(wanted, name_of(FAMILIES[i], in_gguf)) ||
            (in_gguf && is_named(wanted, FAMILIES[i]->other_gguf_architecture)))
            return FAMILIES[i];
    moe_buffer known = {0};
    for (size_t i = 0; i < MOE_COUNT(FAMILIES); i++)
        if (name_of(FAMILIES[i], in_gguf))
            moe_buffer_printf(&known, "%s%s", known.length ? ", " : "",
                              name_of(FAMILIES[i], in_gguf));
    moe_fail(error, MOE_ERROR_UNSUPPORTED, "%s: %s is %.60s; moestream runs %s", checkpoint->name,
             in_gguf ? "the GGUF architecture" : "model_type", wanted ? wanted : "missing",
             known.failed ? "others" : known.data);
    moe_buffer_free(&known);
    return NULL;
}

static bool translate_gguf(const moe_checkpoint *checkpoint, json_object **config,
                           moe_error *error) {
    const moe_family *family = find(checkpoint, checkpoint->gguf_architecture, true, error);
    if (!family)
        return false;
    if (json_object_deep_copy(checkpoint->config, config, NULL) != 0)
        return moe_fail_memory(error);
    moe_gguf_translator t = {checkpoint, checkpoint->gguf_architecture, *config, false};
    moe_gguf_set_text(&t, "model_type", family->model_type);
    if (family->gguf_keys)
        moe_gguf_set_all(&t, family->gguf_keys);
    if (family->translate_gguf)
        family->translate_gguf(&t);
    return !t.failed || moe_fail_memory(error);
}

const moe_family *moe_family_of(const moe_checkpoint *checkpoint, json_object **config,
                                moe_error *error) {
    *config = checkpoint->gguf_architecture ? NULL : json_object_get(checkpoint->config);
    if (checkpoint->gguf_architecture && !translate_gguf(checkpoint, config, error))
        return NULL;
    return find(checkpoint, moe_json_text(*config, "model_type"), false, error);
}
