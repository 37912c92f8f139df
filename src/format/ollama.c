#include "format/ollama.h"

#include <string.h>

#include "base/file.h"
#include "base/numbers.h"

#define MEDIA_TYPE "application/vnd.ollama.image."

enum { STORE_DEPTH = 4, HASH_DIGITS = 64, MAX_SETTING_BYTES = 1 << 20 };

static const char MESSAGES[] = "ollama-messages.json", PARAMETERS[] = "ollama-params.json",
                  SYSTEM[] = "ollama-system.txt", TEMPLATE[] = "ollama-template.txt";

const char *const moe_ollama_settings[] = {MESSAGES, PARAMETERS, SYSTEM, TEMPLATE, NULL};

// Other layers, such as the licence, do not bear on a reply.
static const struct {
    const char *type, *name, *refusal;
} LAYERS[] = {
    {"model", MOE_OLLAMA_MODEL, NULL},
    {"projector", "mmproj.gguf", NULL},
    {"draft", "mtp-" MOE_OLLAMA_MODEL, NULL},
    {"params", PARAMETERS, NULL},
    {"template", TEMPLATE, NULL},
    {"prompt", TEMPLATE, NULL},
    {"system", SYSTEM, NULL},
    {"messages", MESSAGES, NULL},
    {"adapter", NULL,
     "has a LoRA adapter, which moestream does not apply; use a model with the adapter merged in"},
    {"tensor", NULL,
     "is stored a tensor to a blob, for Ollama's MLX engine; use a GGUF tag of the model"},
};

// The length of the store's path, with its slash; or SIZE_MAX.
static size_t store_length(const char *path) {
    static const char FOLDER[] = "manifests/";
    size_t end = strlen(path), length = strlen(FOLDER);
    for (size_t slashes = 0; end && (slashes += path[end - 1] == '/') < STORE_DEPTH;)
        end--;
    return end >= length && moe_name_starts(path + end - length, FOLDER) &&
                   (end == length || path[end - length - 1] == '/')
               ? end - length
               : SIZE_MAX;
}

bool moe_is_ollama_manifest(const char *path) {
    return store_length(path) != SIZE_MAX && !moe_name_ends(path, ".gguf") && moe_is_file(path);
}

static const char *blob_path(const char *manifest, const json_object *layer, moe_arena *arena,
                             moe_error *error) {
    const char *digest = moe_json_text(layer, "digest"), *path = NULL;
    const char *hash = digest && moe_name_starts(digest, "sha256:") ? strchr(digest, ':') + 1 : "";
    if (strspn(hash, "0123456789abcdefABCDEF") != HASH_DIGITS || hash[HASH_DIGITS])
        moe_fail(error, MOE_ERROR_INPUT, "%s has a damaged digest; get it again with `ollama pull`",
                 manifest);
    else if (!(path = moe_arena_printf(arena, "%.*sblobs/sha256-%s", (int)store_length(manifest),
                                       manifest, hash)))
        moe_fail_memory(error);
    else if (!moe_is_file(path))
        moe_fail(error, MOE_ERROR_INPUT, "%s lacks its blob %s; get it again with `ollama pull`",
                 manifest, path);
    return moe_failed(error) ? NULL : path;
}

// Ollama then writes the prompt with code of its own, and the TEMPLATE is a placeholder.
// The config may be absent or damaged, but a failure to read it must not change the prompt.
static bool has_renderer(const char *manifest, const json_object *root, moe_arena *arena,
                         moe_error *error) {
    moe_error unread = {0};
    const char *path = blob_path(manifest, moe_json_get(root, "config"), arena, &unread);
    json_object *config = path ? moe_json_load(path, &unread) : NULL;
    if (moe_failed(&unread) && unread.status != MOE_ERROR_INPUT)
        moe_fail(error, unread.status, "%s", unread.message);
    const char *renderer = moe_json_text(config, "renderer");
    bool named = renderer && *renderer;
    json_object_put(config);
    return named;
}

// Of two layers with one name the later counts, as it does for Ollama.
static void add_layer(const char *manifest, const json_object *layer, bool has_template,
                      moe_source_file *files, size_t *count, moe_arena *arena, moe_error *error) {
    const char *type = moe_json_text(layer, "mediaType");
    for (size_t i = 0; type && moe_name_starts(type, MEDIA_TYPE) && i < MOE_COUNT(LAYERS); i++) {
        if (strcmp(type + strlen(MEDIA_TYPE), LAYERS[i].type) != 0 ||
            (LAYERS[i].name == TEMPLATE && !has_template))
            continue;
        if (LAYERS[i].refusal) {
            moe_fail(error, MOE_ERROR_UNSUPPORTED, "%s %s", manifest, LAYERS[i].refusal);
            return;
        }
        size_t place = 0;
        while (place < *count && files[place].name != LAYERS[i].name)
            place++;
        files[place] = (moe_source_file){.name = LAYERS[i].name,
                                         .path = blob_path(manifest, layer, arena, error)};
        *count += place == *count;
    }
}

moe_source *moe_ollama_open(const char *manifest, moe_error *error) {
    json_object *root = moe_json_load(manifest, error);
    const json_object *layers = moe_json_get(root, "layers");
    moe_source_file files[MOE_COUNT(LAYERS)];
    moe_arena arena = {0};
    size_t count = 0;
    bool has_template = !has_renderer(manifest, root, &arena, error);
    for (size_t i = 0; i < moe_json_length(layers) && !moe_failed(error); i++)
        add_layer(manifest, json_object_array_get_idx(layers, i), has_template, files, &count,
                  &arena, error);
    moe_source *source =
        moe_failed(error) ? NULL : moe_source_open_files(manifest, files, count, error);
    moe_arena_free(&arena);
    json_object_put(root);
    if (!source || moe_source_find(source, MOE_OLLAMA_MODEL))
        return source;
    source->close(source);
    moe_fail(error, MOE_ERROR_UNSUPPORTED,
             "%s has no weights on this machine, as Ollama's cloud models do not; use another tag",
             manifest);
    return NULL;
}

bool moe_ollama_apply_parameters(moe_checkpoint *checkpoint, moe_error *error) {
    static const struct {
        const char *theirs, *ours;
    } SAMPLING[] = {
        {"temperature", "temperature"},
        {"top_k", "top_k"},
        {"top_p", "top_p"},
        {"min_p", "min_p"},
        {"repeat_penalty", "repetition_penalty"},
        {"presence_penalty", "presence_penalty"},
        {"frequency_penalty", "frequency_penalty"},
        {"repeat_last_n", "repeat_last_n"},
        {"typical_p", "typical_p"},
    };
    const moe_source_file *file = moe_source_find(checkpoint->source, PARAMETERS);
    json_object *parameters = file ? moe_source_json(checkpoint->source, file, error) : NULL;
    if (!parameters)
        return !file;
    json_object *defaults = checkpoint->generation_config;
    bool ok = moe_checkpoint_set_stop_strings(checkpoint, moe_json_get(parameters, "stop")) &&
              (!moe_json_get(parameters, "temperature") ||
               moe_json_set(defaults, "do_sample", json_object_new_boolean(true)));
    for (size_t i = 0; ok && i < MOE_COUNT(SAMPLING); i++) {
        json_object *value = moe_json_get(parameters, SAMPLING[i].theirs);
        ok = !value || moe_json_set(defaults, SAMPLING[i].ours, json_object_get(value));
    }
    json_object_put(parameters);
    return ok || moe_fail_memory(error);
}

static bool read_setting(moe_source *source, const char *name, moe_arena *arena, const char **text,
                         moe_error *error) {
    const moe_source_file *file = moe_source_find(source, name);
    *text = NULL;
    if (!file || !file->size)
        return true;
    if (file->size > MAX_SETTING_BYTES)
        return moe_fail_too_large(error, name, MAX_SETTING_BYTES);
    moe_buffer bytes = {0};
    bool ok = moe_source_read(source, file, 0, file->size, &bytes, error) &&
              ((*text = moe_arena_text(arena, bytes.data, bytes.length)) || moe_fail_memory(error));
    moe_buffer_free(&bytes);
    return ok;
}

bool moe_ollama_read_modelfile(moe_source *source, moe_arena *arena, moe_modelfile *modelfile,
                               moe_error *error) {
    return read_setting(source, TEMPLATE, arena, &modelfile->template, error) &&
           read_setting(source, SYSTEM, arena, &modelfile->system, error) &&
           read_setting(source, MESSAGES, arena, &modelfile->messages, error);
}
