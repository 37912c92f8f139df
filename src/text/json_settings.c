#include "text/json_settings.h"

#include <string.h>

#include "base/numbers.h"

static bool flag(const json_object *object, const char *key, bool otherwise) {
    json_object *member = moe_json_get(object, key);
    return member ? json_object_get_boolean(member) : otherwise;
}

// Unlike strlen, counts zero bytes.
static size_t text_length(const json_object *object, const char *key) {
    return (size_t)json_object_get_string_len(moe_json_get(object, key));
}

static bool has_text(const json_object *object, const char *key, const char *text) {
    const char *actual = moe_json_text(object, key);
    return actual && strcmp(actual, text) == 0;
}

static bool is_type(const json_object *object, const char *type) {
    return has_text(object, "type", type);
}

static bool refuse(const char *what, const char *name, moe_error *error) {
    return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                    "the %s '%.64s' is not supported; only byte-level and SentencePiece-style BPE "
                    "tokenizers are",
                    what, name ? name : "");
}

typedef bool part_reader(moe_tokenizer *tokenizer, const json_object *part, moe_error *error);

// A part may be absent, or a Sequence whose list is the member `key`.
static bool read_parts(moe_tokenizer *tokenizer, const json_object *part, const char *key,
                       part_reader *read, moe_error *error) {
    if (!is_type(part, "Sequence"))
        return !part || read(tokenizer, part, error);
    json_object *list = moe_json_get(part, key);
    for (size_t i = 0; i < moe_json_length(list); i++)
        if (!read_parts(tokenizer, json_object_array_get_idx(list, i), key, read, error))
            return false;
    return true;
}

static bool read_model(moe_bpe *bpe, const json_object *model, moe_error *error) {
    if (!model)
        return moe_fail(
            error, MOE_ERROR_INPUT,
            "it has no \"model\", so it is no tokenizer; use the one that came with the weights");
    if (moe_json_get(model, "type") && !is_type(model, "BPE"))
        return refuse("model", moe_json_text(model, "type"), error);
    static const char *const options[] = {"dropout", "continuing_subword_prefix",
                                          "end_of_word_suffix"};
    for (size_t i = 0; i < MOE_COUNT(options); i++)
        if (flag(model, options[i], false)) // an empty string and zero are false
            return refuse("option", options[i], error);
    bpe->byte_fallback = flag(model, "byte_fallback", false);
    bpe->fuse_unknown = flag(model, "fuse_unk", false);
    bpe->ignore_merges = flag(model, "ignore_merges", false);
    return true;
}

static bool read_normalizer(moe_tokenizer *tokenizer, const json_object *part, moe_error *error) {
    if (is_type(part, "Prepend") && has_text(part, "prepend", MOE_METASPACE) &&
        !tokenizer->normalizer.prepend) {
        tokenizer->normalizer.prepend = MOE_PREPEND_ALWAYS;
        return true;
    }
    if (is_type(part, "Replace") && has_text(moe_json_get(part, "pattern"), "String", " ") &&
        has_text(part, "content", MOE_METASPACE)) {
        tokenizer->normalizer.escape_spaces = true;
        return true;
    }
    bool compatibility = is_type(part, "NFKC") || is_type(part, "NFKD");
    // A compatibility form makes spaces, which an earlier Replace would have missed.
    if (compatibility ? tokenizer->normalizer.escape_spaces
                      : !is_type(part, "NFC") && !is_type(part, "NFD"))
        return refuse("normalizer", moe_json_text(part, "type"), error);
    tokenizer->normalizer.decompose = true;
    tokenizer->normalizer.compatibility |= compatibility;
    tokenizer->normalizer.compose = is_type(part, "NFC") || is_type(part, "NFKC");
    return true;
}

static bool read_behavior(const json_object *part, moe_split_behavior *behavior, moe_error *error) {
    static const char *const names[] = {
        [MOE_SPLIT_ISOLATED] = "Isolated",
        [MOE_SPLIT_REMOVED] = "Removed",
        [MOE_SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [MOE_SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
        [MOE_SPLIT_CONTIGUOUS] = "Contiguous",
    };
    const char *name = moe_json_text(part, "behavior");
    for (size_t i = 0; i < MOE_COUNT(names); i++) {
        *behavior = (moe_split_behavior)i;
        if (!name || strcmp(name, names[i]) == 0)
            return true;
    }
    return refuse("split behavior", name, error);
}

static bool read_split(moe_splitter *splitter, const json_object *part, moe_error *error) {
    json_object *pattern = moe_json_get(part, "pattern");
    bool literal = moe_json_text(pattern, "String");
    const char *key = literal ? "String" : "Regex", *source = moe_json_text(pattern, key);
    if (!source)
        return moe_fail(error, MOE_ERROR_INPUT, "a Split pre-tokenizer has no pattern");
    moe_split_behavior behavior;
    return read_behavior(part, &behavior, error) &&
           moe_splitter_add_split(splitter, source, text_length(pattern, key),
                                  literal ? MOE_SYNTAX_LITERAL : MOE_SYNTAX_ONIGURUMA, behavior,
                                  flag(part, "invert", false), error);
}

static bool read_metaspace(moe_splitter *splitter, const json_object *part, moe_error *error) {
    if (!has_text(part, "replacement", MOE_METASPACE))
        return refuse("Metaspace replacement", moe_json_text(part, "replacement"), error);
    moe_prepend_scheme prepend =
        !flag(part, "add_prefix_space", true) || has_text(part, "prepend_scheme", "never")
            ? MOE_PREPEND_NEVER
        : has_text(part, "prepend_scheme", "first") ? MOE_PREPEND_FIRST
                                                    : MOE_PREPEND_ALWAYS;
    return moe_splitter_add_metaspace(splitter, prepend, flag(part, "split", true), error);
}

static bool read_pre_tokenizer(moe_tokenizer *tokenizer, const json_object *part,
                               moe_error *error) {
    moe_splitter *splitter = &tokenizer->splitter;
    moe_split_behavior behavior;
    if (is_type(part, "Split"))
        return read_split(splitter, part, error);
    if (is_type(part, "Metaspace"))
        return read_metaspace(splitter, part, error);
    if (is_type(part, "Digits"))
        return moe_splitter_add_digits(splitter, flag(part, "individual_digits", false), error);
    if (is_type(part, "Punctuation"))
        return read_behavior(part, &behavior, error) &&
               moe_splitter_add_punctuation(splitter, behavior, error);
    if (is_type(part, "ByteLevel"))
        return moe_splitter_add_byte_level(splitter, flag(part, "add_prefix_space", true),
                                           flag(part, "use_regex", true), error);
    return refuse("pre-tokenizer", moe_json_text(part, "type"), error);
}

bool moe_tokenizer_read_pipeline(moe_tokenizer *tokenizer, const json_object *root,
                                 moe_error *error) {
    return read_model(&tokenizer->bpe, moe_json_get(root, "model"), error) &&
           read_parts(tokenizer, moe_json_get(root, "normalizer"), "normalizers", read_normalizer,
                      error) &&
           read_parts(tokenizer, moe_json_get(root, "pre_tokenizer"), "pretokenizers",
                      read_pre_tokenizer, error) &&
           moe_tokenizer_finish_pipeline(tokenizer, error);
}

bool moe_tokenizer_read_added(moe_tokenizer *tokenizer, const json_object *entry, int64_t new_id,
                              moe_error *error) {
    bool special = flag(entry, "special", false);
    moe_added_token token = {.text = moe_json_text(entry, "content"),
                             .length = text_length(entry, "content"),
                             .special = special,
                             .normalized = flag(entry, "normalized", !special),
                             .lstrip = flag(entry, "lstrip", false),
                             .rstrip = flag(entry, "rstrip", false),
                             .single_word = flag(entry, "single_word", false)};
    if (!token.text)
        return moe_fail(error, MOE_ERROR_INPUT, "an added token has no \"content\"");
    return moe_tokenizer_find_or_add(tokenizer, token, new_id, error);
}

// `tokenizers` numbers new tokens on from the vocabulary's size, whatever ids the file gives them.
static bool read_added_tokens(moe_tokenizer *tokenizer, const json_object *list, moe_error *error) {
    json_object *seen = json_object_new_object();
    bool ok = seen || moe_fail_memory(error);
    for (size_t i = 0; ok && i < moe_json_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        const char *content = moe_json_text(entry, "content");
        if (content && json_object_object_get_ex(seen, content, NULL))
            continue;
        ok = moe_tokenizer_read_added(tokenizer, entry, (int64_t)tokenizer->vocabulary.present,
                                      error) &&
             (json_object_object_add(seen, content, NULL) == 0 || moe_fail_memory(error));
    }
    json_object_put(seen);
    return ok && moe_vocabulary_index(&tokenizer->vocabulary, error);
}

static bool add_frame_id(moe_tokenizer *tokenizer, moe_token_list *side, const json_object *value,
                         moe_error *error) {
    enum { MOST = 64 };
    int64_t id;
    if (!moe_json_integer(value, &id) || id < 0 || (size_t)id >= tokenizer->vocabulary.count ||
        side->count == MOST)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "the post-processor adds an id that is no token, or more than %d ids",
                        MOST);
    return moe_token_list_add(side, (int32_t)id) || moe_fail_memory(error);
}

static bool read_template(moe_tokenizer *tokenizer, const json_object *part, moe_error *error) {
    json_object *pieces = moe_json_get(part, "single");
    moe_token_list *side = &tokenizer->prefix;
    for (size_t i = 0; i < moe_json_length(pieces); i++) {
        json_object *piece = json_object_array_get_idx(pieces, i);
        const char *name = moe_json_text(moe_json_get(piece, "SpecialToken"), "id");
        if (!name) {
            side = &tokenizer->suffix;
            continue;
        }
        json_object *ids =
            moe_json_get(moe_json_get(moe_json_get(part, "special_tokens"), name), "ids");
        for (size_t j = 0; j < moe_json_length(ids); j++)
            if (!add_frame_id(tokenizer, side, json_object_array_get_idx(ids, j), error))
                return false;
    }
    return true;
}

static bool read_post_processor(moe_tokenizer *tokenizer, const json_object *part,
                                moe_error *error) {
    if (is_type(part, "TemplateProcessing"))
        return read_template(tokenizer, part, error);
    return is_type(part, "ByteLevel") || // which changes offsets, not ids
           refuse("post-processor", moe_json_text(part, "type"), error);
}

bool moe_tokenizer_read_extras(moe_tokenizer *tokenizer, const json_object *root,
                               moe_error *error) {
    json_object *model = moe_json_get(root, "model");
    const char *unknown = moe_json_text(model, "unk_token");
    if (unknown)
        tokenizer->bpe.unknown = moe_vocabulary_find_spelled(&tokenizer->vocabulary, unknown,
                                                             text_length(model, "unk_token"));
    return read_added_tokens(tokenizer, moe_json_get(root, "added_tokens"), error) &&
           read_parts(tokenizer, moe_json_get(root, "post_processor"), "processors",
                      read_post_processor, error);
}
