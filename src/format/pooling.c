#include "format/pooling.h"

#include <string.h>

#include "base/numbers.h"
#include "format/text_files.h"

// sentence-transformers has named a mode in two ways: as a value, and before that by a flag.
static const struct {
    const char *name, *flag;
    int64_t gguf_type;
} MODES[] = {
    [MOE_POOL_MEAN] = {"mean", "pooling_mode_mean_tokens", 1},
    [MOE_POOL_FIRST] = {"cls", "pooling_mode_cls_token", 2},
    [MOE_POOL_LAST] = {"lasttoken", "pooling_mode_lasttoken", 3},
    [MOE_POOL_WEIGHTED_MEAN] = {"weightedmean", "pooling_mode_weightedmean_tokens", -1},
};

// 0 stands for none.
static int64_t gguf_type(const moe_checkpoint *checkpoint) {
    int64_t type = 0;
    if (!checkpoint->gguf_numbers)
        return 0;
    json_object_object_foreach(checkpoint->gguf_numbers, key, value) {
        if (moe_name_ends(key, ".pooling_type"))
            moe_json_integer(value, &type);
    }
    return type;
}

bool moe_names_pooling(const moe_checkpoint *checkpoint) {
    return checkpoint->gguf_tensors ? gguf_type(checkpoint) != 0
                                    : moe_source_find(checkpoint->source, MOE_MODULES_FILE) != NULL;
}

static bool refuse(const moe_checkpoint *checkpoint, const char *what, moe_error *error) {
    return moe_fail(
        error, MOE_ERROR_UNSUPPORTED,
        "%s has %.200s, which moestream does not run; use a model that takes plain text, "
        "and pools by the mean, the first token or the last",
        checkpoint->name, what);
}

static bool read_gguf(const moe_checkpoint *checkpoint, moe_embedding_pooling *pooling,
                      moe_error *error) {
    if (moe_checkpoint_find(checkpoint, "dense_2.weight"))
        return refuse(checkpoint, "a Dense module after its pooling", error);
    for (size_t i = 0; i < MOE_COUNT(MODES); i++)
        if (MODES[i].gguf_type == gguf_type(checkpoint)) {
            *pooling = (moe_embedding_pooling){(moe_pooling_mode)i, .normalize = true};
            return true;
        }
    return refuse(checkpoint, "a reranker's pooling_type", error);
}

static bool read_modules(const moe_checkpoint *checkpoint, moe_embedding_pooling *pooling,
                         moe_error *error) {
    enum { MOST_BYTES = 1 << 20 };
    const moe_source_file *file = moe_source_find(checkpoint->source, MOE_MODULES_FILE);
    moe_buffer text = {0};
    json_object *modules = NULL;
    if (moe_source_read(checkpoint->source, file, 0, moe_min(file->size, MOST_BYTES), &text,
                        error) &&
        moe_json_prepare(text.data, text.length, MOE_MODULES_FILE, error))
        modules = moe_json_take(text.data, text.length, &(size_t){0}, error);
    if (!moe_json_length(modules))
        moe_fail(error, MOE_ERROR_INPUT, "%s/%s is not a JSON list of modules; download it again",
                 checkpoint->name, MOE_MODULES_FILE);
    for (size_t i = 0; i < moe_json_length(modules); i++) {
        const char *type = moe_json_text(json_object_array_get_idx(modules, i), "type");
        type = type ? type : "a module without a type";
        if (moe_name_ends(type, ".Normalize"))
            pooling->normalize = true;
        else if (!moe_name_ends(type, ".Transformer") && !moe_name_ends(type, ".Pooling"))
            refuse(checkpoint, type, error);
    }
    json_object_put(modules);
    moe_buffer_free(&text);
    return !moe_failed(error);
}

// The one mode that the config asks for, by its name or its flag; NULL if it asks for several.
static const char *mode_asked(json_object *config) {
    json_object *given = moe_json_get(config, "pooling_mode");
    if (moe_json_length(given) == 1)
        given = json_object_array_get_idx(given, 0);
    if (given)
        return json_object_is_type(given, json_type_string) ? json_object_get_string(given) : NULL;
    const char *asked = MODES[MOE_POOL_MEAN].name;
    size_t count = 0;
    json_object_object_foreach(config, key, value) {
        if (moe_name_starts(key, "pooling_mode_") && json_object_get_boolean(value))
            asked = key, count++;
    }
    return count > 1 ? NULL : asked;
}

static bool read_mode(const moe_checkpoint *checkpoint, moe_embedding_pooling *pooling,
                      moe_error *error) {
    const moe_source_file *file = moe_source_find(checkpoint->source, MOE_POOLING_FILE);
    if (!file)
        return moe_fail(error, MOE_ERROR_INPUT, "%s has %s but no %s; download that too",
                        checkpoint->name, MOE_MODULES_FILE, MOE_POOLING_FILE);
    json_object *config = moe_source_json(checkpoint->source, file, error);
    const char *asked = config ? mode_asked(config) : NULL;
    size_t mode = asked ? 0 : MOE_COUNT(MODES);
    while (mode < MOE_COUNT(MODES) && strcmp(asked, MODES[mode].name) != 0 &&
           strcmp(asked, MODES[mode].flag) != 0)
        mode++;
    if (mode < MOE_COUNT(MODES))
        pooling->mode = (moe_pooling_mode)mode;
    else
        refuse(checkpoint, asked ? asked : "several pooling modes", error);
    json_object_put(config);
    return !moe_failed(error);
}

// It may have a text changed before it is tokenized.
static bool check_input(const moe_checkpoint *checkpoint, moe_error *error) {
    const moe_source_file *file = moe_source_find(checkpoint->source, MOE_INPUT_SETTINGS_FILE);
    json_object *settings = file ? moe_source_json(checkpoint->source, file, error) : NULL;
    if (json_object_get_boolean(moe_json_get(settings, "do_lower_case")))
        refuse(checkpoint, "do_lower_case in " MOE_INPUT_SETTINGS_FILE, error);
    if (moe_json_get(moe_json_get(settings, "modality_config"), "message"))
        refuse(checkpoint, "the modality 'message' in " MOE_INPUT_SETTINGS_FILE, error);
    json_object_put(settings);
    return !moe_failed(error);
}

bool moe_pooling_read(const moe_checkpoint *checkpoint, moe_embedding_pooling *pooling,
                      moe_error *error) {
    *pooling = (moe_embedding_pooling){0};
    if (!moe_names_pooling(checkpoint))
        return moe_fail(
            error, MOE_ERROR_UNSUPPORTED,
            "%s is no embedding model, since its files name no pooling; use one that is published "
            "for sentence-transformers",
            checkpoint->name);
    return checkpoint->gguf_tensors
               ? read_gguf(checkpoint, pooling, error)
               : read_modules(checkpoint, pooling, error) &&
                     read_mode(checkpoint, pooling, error) && check_input(checkpoint, error);
}
