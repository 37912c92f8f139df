// Finds a model's templates and special tokens where transformers looks for them.
#include "chat/templates.h"

#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/file.h"

static bool compile(moe_chat_template *slot, const char *name, const char *source, size_t length,
                    moe_error *error) {
    for (; length >= 3 && memcmp(source, "\xEF\xBB\xBF", 3) == 0; length -= 3)
        source += 3;
    if (!length || slot->template)
        return true;
    if (!(slot->name = strdup(name)))
        return moe_fail_memory(error);
    moe_buffer_append(&slot->source, source, length);
    if (slot->source.failed)
        return moe_fail_memory(error);
    if ((slot->template = moe_template_compile(source, length, error)))
        return true;
    moe_error_prefix(error, "the chat template in %s", name);
    return false;
}

bool moe_chat_has_template(const moe_chat_templates *templates) {
    return templates->plain.template || templates->tool_use.template;
}

typedef struct {
    const char *folder;
    moe_arena paths;
    moe_error *error;
} reader;

// NULL if the file is absent, and on failure.
static const char *existing(reader *r, const char *name) {
    return moe_optional_file(&r->paths, r->folder, name, r->error);
}

static void read_template_file(const char *path, moe_chat_template *slot, moe_error *error) {
    moe_buffer text = {0};
    if (path && moe_file_read(path, MOE_TEMPLATE_MAX_SOURCE, &text, error))
        compile(slot, path, text.data, text.length, error);
    moe_buffer_free(&text);
}

static bool read_named(moe_chat_templates *templates, const char *path, const char *name,
                       json_object *source, moe_error *error) {
    if (!name || !json_object_is_type(source, json_type_string))
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s: chat_template must be a string or a list of names and templates",
                        path);
    moe_chat_template *slot = strcmp(name, "default") == 0    ? &templates->plain
                              : strcmp(name, "tool_use") == 0 ? &templates->tool_use
                                                              : NULL;
    return !slot || compile(slot, path, json_object_get_string(source),
                            (size_t)json_object_get_string_len(source), error);
}

static void read_template_member(moe_chat_templates *templates, const char *path, json_object *file,
                                 moe_error *error) {
    json_object *member = moe_json_get(file, "chat_template");
    if (!member || moe_chat_has_template(templates) || moe_failed(error))
        return;
    if (json_object_is_type(member, json_type_object)) {
        json_object_object_foreach(member, name, source) {
            if (!read_named(templates, path, name, source, error))
                return;
        }
    } else if (!json_object_is_type(member, json_type_array)) {
        read_named(templates, path, "default", member, error);
    }
    for (size_t i = 0; i < moe_json_length(member); i++) {
        json_object *entry = json_object_array_get_idx(member, i);
        if (!read_named(templates, path, moe_json_text(entry, "name"),
                        moe_json_get(entry, "template"), error))
            return;
    }
}

static void read_special_tokens(json_object *tokens, json_object *file, moe_error *error) {
    if (!json_object_is_type(file, json_type_object))
        return;
    json_object_object_foreach(file, key, value) {
        size_t length = strlen(key);
        if (length < 6 || strcmp(key + length - 6, "_token") != 0)
            continue;
        const char *text = json_object_is_type(value, json_type_string)
                               ? json_object_get_string(value)
                               : moe_json_text(value, "content");
        if (text)
            moe_chat_put(tokens, key, json_object_new_string(text), error);
        else
            json_object_object_del(tokens, key);
    }
}

static json_object *load(reader *r, const char *path) {
    return path ? moe_json_load(path, r->error) : NULL;
}

static void read_folder(reader *r, moe_chat_templates *templates) {
    if (!moe_chat_has_template(templates)) {
        read_template_file(existing(r, "chat_template.jinja"), &templates->plain, r->error);
        read_template_file(existing(r, "additional_chat_templates/tool_use.jinja"),
                           &templates->tool_use, r->error);
    }

    const char *path = existing(r, "tokenizer_config.json");
    json_object *config = load(r, path);
    read_template_member(templates, path, config, r->error);
    read_special_tokens(templates->special_tokens, config, r->error);
    read_special_tokens(templates->special_tokens, moe_json_get(config, "extra_special_tokens"),
                        r->error);

    // This older file wins, unless the config is new enough to list its added tokens.
    if (!moe_json_get(config, "added_tokens_decoder")) {
        json_object *map = load(r, existing(r, "special_tokens_map.json"));
        read_special_tokens(templates->special_tokens, map, r->error);
        json_object_put(map);
    }
    json_object_put(config);

    // Tokenizers ignore this file of the multimodal processors, so it comes last.
    if (!moe_chat_has_template(templates)) {
        path = existing(r, "chat_template.json");
        json_object *file = load(r, path);
        read_template_member(templates, path, file, r->error);
        json_object_put(file);
    }
}

static moe_chat_templates *finish(moe_chat_templates *templates, const moe_error *error) {
    if (!moe_failed(error))
        return templates;
    moe_chat_templates_close(templates);
    return NULL;
}

static moe_chat_templates *create(const char *replacement, moe_error *error) {
    moe_chat_templates *templates = calloc(1, sizeof *templates);
    if (templates)
        pthread_mutex_init(&templates->inference_lock, NULL);
    if (templates && (templates->special_tokens = json_object_new_object()) &&
        (templates->tool_calls = moe_tool_call_cache_create())) {
        templates->allowance = MOE_TEMPLATE_AMPLE;
        read_template_file(replacement, &templates->plain, error);
        if (replacement && !templates->plain.template)
            moe_fail(error, MOE_ERROR_INPUT, "%s is empty; name a file with a Jinja template",
                     replacement);
    } else {
        moe_fail_memory(error);
    }
    return finish(templates, error);
}

moe_chat_templates *moe_chat_templates_open(const char *folder, const char *replacement,
                                            moe_error *error) {
    reader r = {.folder = folder, .error = error};
    moe_chat_templates *templates = create(replacement, error);
    if (templates)
        read_folder(&r, templates);
    moe_arena_free(&r.paths);
    return finish(templates, error);
}

moe_chat_templates *moe_chat_templates_from_text(const char *name, const char *source,
                                                 const char *bos_token, const char *eos_token,
                                                 const char *replacement, moe_error *error) {
    moe_chat_templates *templates = create(replacement, error);
    if (templates && source)
        compile(&templates->plain, name, source, strlen(source), error);
    if (templates && bos_token)
        moe_chat_put(templates->special_tokens, "bos_token", json_object_new_string(bos_token),
                     error);
    if (templates && eos_token)
        moe_chat_put(templates->special_tokens, "eos_token", json_object_new_string(eos_token),
                     error);
    return finish(templates, error);
}

bool moe_chat_templates_use_built_in(moe_chat_templates *templates, const char *model_type,
                                     moe_error *error) {
    if (moe_chat_has_template(templates) ||
        !(templates->built_in = moe_chat_format_by_model_type(model_type)))
        return true;
    const moe_built_in_template *built_in = templates->built_in->built_in;
    moe_buffer source = {0};
    built_in->write(&source);
    bool compiled = source.failed ? moe_fail_memory(error)
                                  : compile(&templates->plain, built_in->name, source.data,
                                            source.length, error);
    moe_buffer_free(&source);
    return compiled;
}

void moe_chat_templates_economize(moe_chat_templates *templates, pthread_mutex_t *rendering) {
    templates->rendering = rendering;
    templates->allowance = MOE_TEMPLATE_FRUGAL;
}

static void free_template(moe_chat_template *slot) {
    moe_template_free(slot->template);
    free(slot->name);
    moe_buffer_free(&slot->source);
}

void moe_chat_templates_close(moe_chat_templates *templates) {
    if (!templates)
        return;
    free_template(&templates->plain);
    free_template(&templates->tool_use);
    json_object_put(templates->special_tokens);
    moe_tool_call_cache_free(templates->tool_calls);
    pthread_mutex_destroy(&templates->inference_lock);
    free(templates);
}
