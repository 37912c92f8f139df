// The tokenizer files of a checkpoint folder.
#include <string.h>

#include "base/file.h"
#include "text/json_settings.h"
#include "text/json_tables.h"
#include "text/presets.h"

typedef struct {
    moe_tokenizer *tokenizer;
    const char *folder;
    json_object *config; // tokenizer_config.json, or NULL
    moe_fault *fault;
    moe_arena paths;
} loader;

// NULL if there is no such file.
static const char *existing(loader *l, const char *name) {
    return moe_optional_file(&l->paths, l->folder, name, l->fault);
}

typedef bool file_reader(loader *l, const char *text, moe_text_span all);

static bool read_file(loader *l, const char *path, file_reader *read) {
    moe_buffer text = {0};
    bool ok = moe_file_read(path, MOE_JSON_MAX_BYTES, &text, l->fault);
    if (ok) {
        const char *data = text.length ? text.data : "";
        size_t byte_order_mark = strncmp(data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
        ok = read(l, data, (moe_text_span){byte_order_mark, text.length});
        if (!ok)
            moe_fault_prefix(l->fault, "%s", path);
    }
    moe_buffer_free(&text);
    return ok;
}

// The document with 0 in place of two of its values, either of which may be an empty span. With
// `in_place`, all else stays at its byte and line.
static json_object *parse_without(const char *text, size_t length, moe_text_span a, moe_text_span b,
                                  bool in_place, moe_fault *fault) {
    moe_text_span holes[] = {a.start < b.start ? a : b, a.start < b.start ? b : a};
    moe_buffer rest = {0};
    size_t at = 0;
    for (size_t i = 0; i < 2; i++) {
        if (holes[i].start == holes[i].end)
            continue;
        moe_buffer_append(&rest, text + at, holes[i].start - at);
        moe_buffer_text(&rest, "0");
        for (at = holes[i].start + 1; in_place && at < holes[i].end; at++)
            moe_buffer_text(&rest, text[at] == '\n' ? "\n" : " ");
        at = holes[i].end;
    }
    moe_buffer_append(&rest, text + at, length - at);
    if (rest.failed)
        moe_fail_memory(fault);
    json_object *root =
        rest.failed ? NULL : moe_json_parse_file(rest.data, rest.length, "it", fault);
    moe_buffer_free(&rest);
    return root;
}

static bool read_tokenizer_json(loader *l, const char *text, moe_text_span all) {
    moe_tokenizer *t = l->tokenizer;
    moe_text_span model = moe_json_locate(text, all, "model");
    moe_text_span vocabulary = moe_json_locate(text, model, "vocab");
    moe_text_span merges = moe_json_locate(text, model, "merges");
    json_object *root = parse_without(text, all.end, vocabulary, merges, false, &(moe_fault){0});
    if (!root) // again, for a message that points at the right place
        root = parse_without(text, all.end, vocabulary, merges, true, l->fault);
    bool ok = root && moe_tokenizer_read_pipeline(t, root, l->fault) &&
              ((vocabulary.end && merges.end) ||
               moe_fail(l->fault, MOE_FAULT_INPUT, "its model needs \"vocab\" and \"merges\"")) &&
              moe_json_read_vocabulary(text, vocabulary, &t->vocabulary, l->fault) &&
              moe_json_read_merges(text, merges, &t->bpe, &t->vocabulary, l->fault) &&
              moe_tokenizer_read_extras(t, root, l->fault);
    json_object_put(root);
    return ok;
}

static bool read_vocab_json(loader *l, const char *text, moe_text_span all) {
    return moe_json_read_vocabulary(text, all, &l->tokenizer->vocabulary, l->fault);
}

static bool read_merges_txt(loader *l, const char *text, moe_text_span all) {
    moe_buffer joined = {0};
    bool ok = true;
    for (size_t at = all.start, length; ok && at < all.end; at += length + 1) {
        length = strcspn(text + at, "\r\n");
        ok = length == 0 || moe_bpe_add_line(&l->tokenizer->bpe, &l->tokenizer->vocabulary,
                                             text + at, length, &joined, l->fault);
    }
    moe_buffer_free(&joined);
    return ok;
}

// The two older files leave the pre-tokenizer to the class, and the added tokens to the config.
static bool read_older_files(loader *l, const char *vocabulary, const char *merges) {
    const char *class = moe_json_text(l->config, "tokenizer_class");
    const char *preset = !class                                      ? NULL
                         : strncmp(class, "Qwen2Tokenizer", 14) == 0 ? "qwen2"
                         : strncmp(class, "GPT2Tokenizer", 13) == 0  ? "gpt-2"
                                                                     : NULL;
    json_object *added = moe_json_get(l->config, "added_tokens_decoder");
    if (!preset || !json_object_is_type(added, json_type_object) ||
        moe_json_get(l->config, "pretokenize_regex") ||
        json_object_get_boolean(moe_json_get(l->config, "add_prefix_space")))
        return moe_fail(l->fault, MOE_FAULT_UNSUPPORTED,
                        "%s has no tokenizer.json, and its other files do not describe a plain "
                        "Qwen2 or GPT-2 tokenizer; add the model's tokenizer.json",
                        l->folder);
    bool usual_bos;
    if (!moe_tokenizer_use_preset(l->tokenizer, preset, &usual_bos, l->fault) ||
        !read_file(l, vocabulary, read_vocab_json) || !read_file(l, merges, read_merges_txt))
        return false;
    json_object_object_foreach(added, id, entry) {
        if (!moe_tokenizer_read_added(l->tokenizer, entry, strtoll(id, NULL, 10), l->fault)) {
            moe_fault_prefix(l->fault, "%s/tokenizer_config.json", l->folder);
            return false;
        }
    }
    return moe_vocabulary_index(&l->tokenizer->vocabulary, l->fault);
}

static bool read_tables(loader *l) {
    const char *whole = existing(l, "tokenizer.json");
    if (whole)
        return read_file(l, whole, read_tokenizer_json);
    const char *vocabulary = existing(l, "vocab.json"), *merges = existing(l, "merges.txt");
    if (vocabulary && merges)
        return read_older_files(l, vocabulary, merges);
    return moe_fail(l->fault, MOE_FAULT_INPUT,
                    "%s has no tokenizer.json; copy it from the model's repository", l->folder);
}

// The config gives a token as a string, as an object, or not at all.
static int32_t named_token(const loader *l, const char *key) {
    const char *text = moe_json_text(l->config, key);
    if (!text)
        text = moe_json_text(moe_json_get(l->config, key), "content");
    return text ? moe_tokenizer_find(l->tokenizer, text, strlen(text)) : MOE_NO_TOKEN;
}

static bool load(loader *l) {
    const char *config = existing(l, "tokenizer_config.json");
    if (config)
        l->config = moe_json_load(config, l->fault);
    if (moe_failed(l->fault) || !read_tables(l))
        return false;
    l->tokenizer->bos = named_token(l, "bos_token");
    l->tokenizer->eos = named_token(l, "eos_token");
    return moe_tokenizer_frame(
        l->tokenizer, json_object_get_boolean(moe_json_get(l->config, "add_bos_token")),
        json_object_get_boolean(moe_json_get(l->config, "add_eos_token")), l->fault);
}

moe_tokenizer *moe_tokenizer_open(const char *folder, moe_fault *fault) {
    loader l = {.tokenizer = moe_tokenizer_create(fault), .folder = folder, .fault = fault};
    bool ok = l.tokenizer && load(&l);
    json_object_put(l.config);
    moe_arena_free(&l.paths);
    return moe_tokenizer_finish(l.tokenizer, ok, fault);
}
