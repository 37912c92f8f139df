// Finds a model's templates and special tokens where transformers looks for them.
#include "chat/format.h"

#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/file.h"
#include "chat/formats/deepseek_v41.h"

static bool compile(moe_chat_template *slot, const char *name, const char *source, size_t length,
                    moe_fault *fault) {
    for (; length >= 3 && memcmp(source, "\xEF\xBB\xBF", 3) == 0; length -= 3)
        source += 3;
    if (!length || slot->template)
        return true;
    if (!(slot->name = strdup(name)))
        return moe_fail_memory(fault);
    slot->syntax = moe_call_syntax_in(source, length);
    slot->thinks = memmem(source, length, "think>", strlen("think>"));
    if ((slot->template = moe_template_compile(source, length, fault)))
        return true;
    moe_fault_prefix(fault, "the chat template in %s", name);
    return false;
}

static bool has_template(const moe_chat_format *format) {
    return format->plain.template || format->tool_use.template;
}

typedef struct {
    const char *folder;
    moe_arena paths;
    moe_fault *fault;
} reader;

// NULL if the file is absent, and on failure.
static const char *existing(reader *r, const char *name) {
    return moe_optional_file(&r->paths, r->folder, name, r->fault);
}

static void read_template_file(reader *r, const char *name, moe_chat_template *slot) {
    const char *path = existing(r, name);
    moe_buffer text = {0};
    if (path && moe_file_read(path, MOE_TEMPLATE_MAX_SOURCE, &text, r->fault))
        compile(slot, path, text.data, text.length, r->fault);
    moe_buffer_free(&text);
}

static bool read_named(moe_chat_format *format, const char *path, const char *name,
                       json_object *source, moe_fault *fault) {
    if (!name || !json_object_is_type(source, json_type_string))
        return moe_fail(fault, MOE_FAULT_INPUT,
                        "%s: chat_template must be a string or a list of names and templates",
                        path);
    moe_chat_template *slot = strcmp(name, "default") == 0    ? &format->plain
                              : strcmp(name, "tool_use") == 0 ? &format->tool_use
                                                              : NULL;
    return !slot || compile(slot, path, json_object_get_string(source),
                            (size_t)json_object_get_string_len(source), fault);
}

static void read_template_member(moe_chat_format *format, const char *path, json_object *file,
                                 moe_fault *fault) {
    json_object *member = moe_json_get(file, "chat_template");
    if (!member || has_template(format) || moe_failed(fault))
        return;
    if (json_object_is_type(member, json_type_object)) {
        json_object_object_foreach(member, name, source) {
            if (!read_named(format, path, name, source, fault))
                return;
        }
    } else if (!json_object_is_type(member, json_type_array)) {
        read_named(format, path, "default", member, fault);
    }
    for (size_t i = 0; i < moe_json_length(member); i++) {
        json_object *entry = json_object_array_get_idx(member, i);
        if (!read_named(format, path, moe_json_text(entry, "name"), moe_json_get(entry, "template"),
                        fault))
            return;
    }
}

static void read_special_tokens(json_object *tokens, json_object *file, moe_fault *fault) {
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
            moe_chat_put(tokens, key, json_object_new_string(text), fault);
        else
            json_object_object_del(tokens, key);
    }
}

static json_object *load(reader *r, const char *path) {
    return path ? moe_json_load(path, r->fault) : NULL;
}

static void use_built_in(reader *r, moe_chat_format *format) {
    // A damaged config is for the model's loader to report.
    const char *path = existing(r, "config.json");
    moe_fault unread = {0};
    json_object *config = path ? moe_json_load(path, &unread) : NULL;
    if (unread.status == MOE_FAULT_MEMORY || unread.status == MOE_FAULT_IO)
        moe_fail(r->fault, unread.status, "%s", unread.message);
    moe_slice type = moe_chat_string(moe_json_get(config, "model_type"));
    format->deepseek_v41 =
        moe_slice_is(type, "deepseek_v41") || moe_slice_is(type, "deepseek_v41_text");
    json_object_put(config);
    if (!format->deepseek_v41)
        return;
    moe_buffer source = {0};
    moe_deepseek_v41_template(&source);
    if (source.failed)
        moe_fail_memory(r->fault);
    else
        compile(&format->plain, "moestream for DeepSeek V4.1", source.data, source.length,
                r->fault);
    moe_buffer_free(&source);
}

static void read_folder(reader *r, moe_chat_format *format) {
    read_template_file(r, "chat_template.jinja", &format->plain);
    read_template_file(r, "additional_chat_templates/tool_use.jinja", &format->tool_use);

    const char *path = existing(r, "tokenizer_config.json");
    json_object *config = load(r, path);
    read_template_member(format, path, config, r->fault);
    read_special_tokens(format->special_tokens, config, r->fault);
    read_special_tokens(format->special_tokens, moe_json_get(config, "extra_special_tokens"),
                        r->fault);

    // This older file wins, unless the config is new enough to list its added tokens.
    if (!moe_json_get(config, "added_tokens_decoder")) {
        json_object *map = load(r, existing(r, "special_tokens_map.json"));
        read_special_tokens(format->special_tokens, map, r->fault);
        json_object_put(map);
    }
    json_object_put(config);

    // Tokenizers ignore this file of the multimodal processors, so it comes last.
    if (!has_template(format)) {
        path = existing(r, "chat_template.json");
        json_object *file = load(r, path);
        read_template_member(format, path, file, r->fault);
        json_object_put(file);
    }
    if (!has_template(format))
        use_built_in(r, format);
}

static moe_chat_format *new_format(moe_fault *fault) {
    moe_chat_format *format = calloc(1, sizeof *format);
    if (format && (format->special_tokens = json_object_new_object()) &&
        (format->tool_calls = moe_tool_call_cache_create())) {
        format->allowance = MOE_TEMPLATE_AMPLE;
        return format;
    }
    moe_chat_format_close(format);
    moe_fail_memory(fault);
    return NULL;
}

static bool finish(moe_chat_format **format, const moe_fault *fault) {
    if (*format && (moe_failed(fault) || !has_template(*format))) {
        moe_chat_format_close(*format);
        *format = NULL;
    }
    return !moe_failed(fault);
}

bool moe_chat_format_open(const char *folder, moe_chat_format **format, moe_fault *fault) {
    reader r = {.folder = folder, .fault = fault};
    if ((*format = new_format(fault)))
        read_folder(&r, *format);
    moe_arena_free(&r.paths);
    return finish(format, fault);
}

bool moe_chat_format_from_text(const char *name, const char *source, const char *bos_token,
                               const char *eos_token, moe_chat_format **format, moe_fault *fault) {
    if ((*format = new_format(fault)) && source) {
        json_object *tokens = (*format)->special_tokens;
        compile(&(*format)->plain, name, source, strlen(source), fault);
        if (bos_token)
            moe_chat_put(tokens, "bos_token", json_object_new_string(bos_token), fault);
        if (eos_token)
            moe_chat_put(tokens, "eos_token", json_object_new_string(eos_token), fault);
    }
    return finish(format, fault);
}

void moe_chat_format_economize(moe_chat_format *format) {
    format->allowance = MOE_TEMPLATE_FRUGAL;
}

void moe_chat_format_close(moe_chat_format *format) {
    if (!format)
        return;
    moe_template_free(format->plain.template);
    moe_template_free(format->tool_use.template);
    free(format->plain.name);
    free(format->tool_use.name);
    json_object_put(format->special_tokens);
    moe_tool_call_cache_free(format->tool_calls);
    free(format);
}
