// The tokenizer files of a checkpoint folder.
#include <errno.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "format/text_files.h"
#include "text/json_settings.h"
#include "text/json_tables.h"
#include "text/presets.h"
#include "text/sentencepiece.h"
#include "text/tiktoken.h"

typedef struct {
    moe_tokenizer *tokenizer;
    const char *folder;
    json_object *config; // tokenizer_config.json, or NULL
    moe_error *error;
    moe_arena paths;

    // From the Python module beside a tiktoken file.
    moe_buffer pattern;
    bool nfc;

    bool usual_bos; // whether prompts begin with BOS, unless the config says
} loader;

// NULL if there is no such file.
static const char *existing(loader *l, const char *name) {
    return moe_optional_file(&l->paths, l->folder, name, l->error);
}

typedef bool file_reader(loader *l, const char *text, moe_text_span all);

static bool read_file(loader *l, const char *path, file_reader *read) {
    moe_buffer text = {0};
    bool ok = moe_file_read(path, MOE_JSON_MAX_BYTES, &text, l->error);
    if (ok) {
        const char *data = text.length ? text.data : "";
        size_t byte_order_mark = strncmp(data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
        ok = read(l, data, (moe_text_span){byte_order_mark, text.length});
        if (!ok)
            moe_error_prefix(l->error, "%s", path);
    }
    moe_buffer_free(&text);
    return ok;
}

// The document with 0 in place of two of its values, either of which may be an empty span. With
// `in_place`, all else stays at its byte and line.
static json_object *parse_without(const char *text, size_t length, moe_text_span a, moe_text_span b,
                                  bool in_place, moe_error *error) {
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
        moe_fail_memory(error);
    json_object *root =
        rest.failed ? NULL : moe_json_parse_file(rest.data, rest.length, "it", error);
    moe_buffer_free(&rest);
    return root;
}

static bool read_tokenizer_json(loader *l, const char *text, moe_text_span all) {
    moe_tokenizer *t = l->tokenizer;
    moe_text_span model = moe_json_locate(text, all, "model");
    moe_text_span vocabulary = moe_json_locate(text, model, "vocab");
    moe_text_span merges = moe_json_locate(text, model, "merges");
    json_object *root = parse_without(text, all.end, vocabulary, merges, false, &(moe_error){0});
    if (!root) // again, for a message that points at the right place
        root = parse_without(text, all.end, vocabulary, merges, true, l->error);
    bool ok = root && moe_tokenizer_read_pipeline(t, root, l->error) &&
              ((vocabulary.end && merges.end) ||
               moe_fail(l->error, MOE_ERROR_INPUT, "its model needs \"vocab\" and \"merges\"")) &&
              moe_json_read_vocabulary(text, vocabulary, &t->vocabulary, l->error) &&
              moe_json_read_merges(text, merges, &t->bpe, &t->vocabulary, l->error) &&
              moe_tokenizer_read_extras(t, root, l->error);
    json_object_put(root);
    return ok;
}

static bool read_vocab_json(loader *l, const char *text, moe_text_span all) {
    return moe_json_read_vocabulary(text, all, &l->tokenizer->vocabulary, l->error);
}

static bool read_merges_txt(loader *l, const char *text, moe_text_span all) {
    moe_buffer joined = {0};
    bool ok = true;
    for (size_t at = all.start, length; ok && at < all.end; at += length + 1) {
        length = strcspn(text + at, "\r\n");
        ok = length == 0 || moe_bpe_add_line(&l->tokenizer->bpe, &l->tokenizer->vocabulary,
                                             text + at, length, &joined, l->error);
    }
    moe_buffer_free(&joined);
    return ok;
}

// The first by name of the folder's files that `fits`, or NULL.
static const char *first_fitting(loader *l, bool (*fits)(const char *name)) {
    DIR *listing = opendir(l->folder);
    if (!listing && errno != ENOENT && errno != ENOTDIR)
        moe_error_errno(l->error, "list", l->folder);
    const char *first = NULL;
    for (const char *name; listing && (name = moe_folder_next(listing, l->folder, l->error));)
        if (fits(name) && (!first || strcmp(name, first) < 0) &&
            !(first = moe_arena_text(&l->paths, name, strlen(name))))
            moe_fail_memory(l->error);
    if (listing)
        closedir(listing);
    return first ? existing(l, first) : NULL;
}

static bool read_module(loader *l, const char *text, moe_text_span all) {
    moe_tiktoken_find_pattern(text + all.start, &l->pattern);
    l->nfc = moe_tiktoken_uses_nfc(text + all.start);
    return !l->pattern.failed || moe_fail_memory(l->error);
}

static const moe_preset *find_preset(loader *l) {
    const char *class = moe_json_text(l->config, "tokenizer_class");
    const moe_preset *preset = moe_preset_of_folder(class, NULL);
    const char *path = preset ? NULL : existing(l, "config.json");
    json_object *model = path ? moe_json_load(path, l->error) : NULL;
    preset = preset ? preset : moe_preset_of_folder(NULL, moe_json_text(model, "model_type"));
    json_object_put(model);
    return preset;
}

// tiktoken drops whatever its pattern does not match.
static bool use_pattern(loader *l, const char *pattern, bool nfc, bool tiktoken) {
    moe_tokenizer *t = l->tokenizer;
    t->normalizer = (moe_normalizer){.decompose = nfc, .compose = nfc};
    return moe_splitter_add_split(&t->splitter, pattern, strlen(pattern),
                                  tiktoken ? MOE_SYNTAX_TIKTOKEN : MOE_SYNTAX_ONIGURUMA,
                                  tiktoken ? MOE_SPLIT_REMOVED : MOE_SPLIT_ISOLATED, tiktoken,
                                  l->error) &&
           moe_splitter_add_byte_level(&t->splitter, false, false, l->error) &&
           moe_tokenizer_finish_pipeline(t, l->error);
}

// For files that hold only a vocabulary. What the folder spells out comes before what it names.
static bool find_pre_tokenizer(loader *l, bool tiktoken) {
    const char *module = tiktoken ? first_fitting(l, moe_is_tokenizer_module) : NULL;
    if (module && !read_file(l, module, read_module))
        return false;
    if (l->pattern.length)
        return use_pattern(l, l->pattern.data, l->nfc, true);
    const moe_preset *preset = find_preset(l);
    const char *pattern = moe_json_text(l->config, "pretokenize_regex");
    if (moe_failed(l->error))
        return false;
    if ((!preset && !pattern) ||
        json_object_get_boolean(moe_json_get(l->config, "add_prefix_space")))
        return moe_fail(
            l->error, MOE_ERROR_UNSUPPORTED,
            "%s has no tokenizer.json, and its other files do not say how text is split "
            "into words; add the model's tokenizer.json",
            l->folder);
    return pattern ? use_pattern(l, pattern, module ? l->nfc : preset && preset->nfc, tiktoken)
                   : moe_tokenizer_use_preset(l->tokenizer, preset, l->error);
}

static bool read_tiktoken(loader *l, const char *text, moe_text_span all) {
    return moe_tokenizer_read_tiktoken(l->tokenizer, text, all, l->error);
}

static bool read_tokenizer_model(loader *l, const char *bytes, moe_text_span all) {
    l->usual_bos = moe_is_sentencepiece(bytes, all.end);
    return l->usual_bos
               ? moe_tokenizer_read_sentencepiece(l->tokenizer, bytes, all.end, l->config, l->error)
               : read_tiktoken(l, bytes, all) && find_pre_tokenizer(l, true);
}

// {"token": id, ...}, which older folders have in place of the config's list.
static bool read_added_tokens_json(loader *l, const char *text, moe_text_span all) {
    json_object *root = moe_json_parse_file(text, all.end, "it", l->error);
    if (!root)
        return false;
    bool ok = true;
    json_object_object_foreach(root, content, id) {
        moe_added_token token = {.text = content, .length = strlen(content)};
        ok = ok &&
             moe_tokenizer_find_or_add(l->tokenizer, token, json_object_get_int64(id), l->error);
    }
    json_object_put(root);
    return ok;
}

static bool read_added_tokens(loader *l) {
    json_object *added = moe_json_get(l->config, "added_tokens_decoder");
    if (json_object_is_type(added, json_type_object)) {
        json_object_object_foreach(added, id, entry) {
            if (!moe_tokenizer_read_added(l->tokenizer, entry, strtoll(id, NULL, 10), l->error)) {
                moe_error_prefix(l->error, "%s/tokenizer_config.json", l->folder);
                return false;
            }
        }
    } else {
        const char *path = existing(l, "added_tokens.json");
        if (path && !read_file(l, path, read_added_tokens_json))
            return false;
    }
    return !moe_failed(l->error) && moe_vocabulary_index(&l->tokenizer->vocabulary, l->error);
}

// Any of the forms that leave the added tokens to other files.
static bool read_vocabulary(loader *l) {
    const char *vocabulary = existing(l, "vocab.json"), *merges = existing(l, "merges.txt");
    if (vocabulary && merges)
        return find_pre_tokenizer(l, false) && read_file(l, vocabulary, read_vocab_json) &&
               read_file(l, merges, read_merges_txt);
    const char *path = existing(l, "tokenizer.model");
    if (path)
        return read_file(l, path, read_tokenizer_model);
    path = first_fitting(l, moe_is_tiktoken_file);
    if (path)
        return read_file(l, path, read_tiktoken) && find_pre_tokenizer(l, true);
    return moe_fail(l->error, MOE_ERROR_INPUT,
                    "%s has no tokenizer.json, tokenizer.model or tiktoken file; copy the "
                    "tokenizer from the model's repository",
                    l->folder);
}

// The config gives a token as a string, as an object, or not at all.
static const char *named_text(const loader *l, const char *key) {
    const char *text = moe_json_text(l->config, key);
    return text ? text : moe_json_text(moe_json_get(l->config, key), "content");
}

static int32_t named_token(const loader *l, const char *key, int32_t otherwise) {
    const char *text = named_text(l, key);
    return text ? moe_tokenizer_find(l->tokenizer, text, strlen(text)) : otherwise;
}

// With no list of added tokens, those that the config names are the special ones. If the end of
// text is not even in the vocabulary, only the model's Python knows them, and no chat would work.
static bool add_named_tokens(loader *l) {
    static const char *const keys[] = {"eos_token", "bos_token", "unk_token", "pad_token"};
    for (size_t i = 0; i < MOE_COUNT(keys); i++) {
        const char *text = named_text(l, keys[i]);
        int32_t id = named_token(l, keys[i], MOE_NO_TOKEN);
        if (i == 0 && text && id == MOE_NO_TOKEN)
            return moe_fail(l->error, MOE_ERROR_UNSUPPORTED,
                            "%s has no tokenizer.json, and its other files give no id for %.64s; "
                            "add the model's tokenizer.json",
                            l->folder, text);
        if (text && id != MOE_NO_TOKEN && !moe_json_get(l->config, "added_tokens_decoder") &&
            !moe_tokenizer_add_token(
                l->tokenizer, (moe_added_token){text, strlen(text), id, .special = true}, l->error))
            return false;
    }
    return true;
}

static bool load(loader *l) {
    const char *config = existing(l, "tokenizer_config.json");
    if (config)
        l->config = moe_json_load(config, l->error);
    const char *whole = existing(l, "tokenizer.json");
    if (moe_failed(l->error) ||
        !(whole ? read_file(l, whole, read_tokenizer_json)
                : read_vocabulary(l) && read_added_tokens(l) && add_named_tokens(l)))
        return false;
    moe_tokenizer *t = l->tokenizer;
    t->bos = named_token(l, "bos_token", t->bos);
    t->eos = named_token(l, "eos_token", t->eos);
    json_object *add_bos = moe_json_get(l->config, "add_bos_token");
    return moe_tokenizer_frame(t, add_bos ? json_object_get_boolean(add_bos) : l->usual_bos,
                               json_object_get_boolean(moe_json_get(l->config, "add_eos_token")),
                               l->error);
}

moe_tokenizer *moe_tokenizer_open(const char *folder, moe_error *error) {
    loader l = {.tokenizer = moe_tokenizer_create(error), .folder = folder, .error = error};
    bool ok = l.tokenizer && load(&l);
    json_object_put(l.config);
    moe_arena_free(&l.paths);
    moe_buffer_free(&l.pattern);
    return moe_tokenizer_finish(l.tokenizer, ok, error);
}
