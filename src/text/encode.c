// Text to ids, in the order that `tokenizers` takes: added tokens, normalization, normalized added
// tokens, words, merges.
#include "base/numbers.h"
#include "text/parts.h"
#include "text/unicode.h"

typedef struct {
    const moe_tokenizer *tokenizer;
    moe_token_list *tokens;
    moe_error *error;
    moe_split_job words;
    moe_bpe_work work;
    moe_buffer normal;
    bool continues;

    const moe_text_span *plain; // those not yet left behind
    size_t plain_count;
    moe_text_span *moved; // where they lie in `normal`
    size_t moved_count, moved_capacity;
} encoder;

static bool put(encoder *e, int32_t id) {
    return id == MOE_NO_TOKEN || moe_token_list_add(e->tokens, id) || moe_fail_memory(e->error);
}

static bool put_all(encoder *e, const moe_token_list *list) {
    for (size_t i = 0; i < list->count; i++)
        if (!put(e, list->ids[i]))
            return false;
    return true;
}

static bool put_word(void *context, const char *bytes, size_t length) {
    encoder *e = context;
    return (length <= INT32_MAX && moe_bpe_encode(&e->tokenizer->bpe, &e->tokenizer->vocabulary,
                                                  &e->work, bytes, length, e->tokens)) ||
           moe_fail_memory(e->error);
}

// Normalizes on from `*done`, and tells where `offset` lands. What follows an offset may combine
// with what precedes it, so only the text before the last ASCII character is settled for good.
static size_t normalize_to(encoder *e, const char *text, size_t *done, size_t offset) {
    size_t settled = offset;
    while (settled > *done && (text[--settled] & 0x80))
        continue;
    moe_normalize(e->tokenizer->normalizer, text + *done, settled - *done, &e->normal);
    *done = settled;
    size_t kept = e->normal.length;
    moe_normalize(e->tokenizer->normalizer, text + settled, offset - settled, &e->normal);
    size_t landed = e->normal.length;
    moe_buffer_truncate(&e->normal, kept);
    return landed;
}

// Fills `normal` from a part of the text, and `moved` if a token could be looked up in it.
static bool normalize(encoder *e, const char *text, moe_text_span part) {
    moe_buffer_truncate(&e->normal, 0);
    moe_prepend_scheme prepend = e->tokenizer->normalizer.prepend;
    if (part.start < part.end &&
        (part.start ? prepend == MOE_PREPEND_ALWAYS : prepend && !e->continues))
        moe_buffer_text(&e->normal, MOE_METASPACE);
    e->moved_count = 0;
    size_t done = part.start;
    while (e->tokenizer->added_normalized.any_control && e->plain_count &&
           e->plain->start < part.end) {
        if (e->plain->end > part.start) {
            if (!moe_reserve(&e->moved, &e->moved_capacity, e->moved_count + 1, sizeof *e->moved))
                return moe_fail_memory(e->error);
            moe_text_span *moved = &e->moved[e->moved_count++];
            moved->start = normalize_to(e, text, &done, moe_max(e->plain->start, part.start));
            moved->end = normalize_to(e, text, &done, moe_min(e->plain->end, part.end));
        }
        if (e->plain->end > part.end)
            break;
        e->plain++;
        e->plain_count--;
    }
    moe_normalize(e->tokenizer->normalizer, text + done, part.end - done, &e->normal);
    return !e->normal.failed || moe_fail_memory(e->error);
}

static bool put_normalized(encoder *e, bool first) {
    e->words.start = first && !e->continues ? e->normal.data : NULL;
    e->words.continued = first && e->continues ? e->normal.data : NULL;
    moe_added_walk walk = {.set = &e->tokenizer->added_normalized,
                           .text = e->normal.data,
                           .length = e->normal.length,
                           .plain = e->moved,
                           .plain_count = e->moved_count};
    moe_text_span part;
    int32_t id;
    while (moe_added_next(&walk, &part, &id))
        if (!moe_split(&e->words, walk.text + part.start, part.end - part.start) || !put(e, id))
            return false;
    return true;
}

static bool put_text(encoder *e, const char *text, size_t length) {
    moe_added_walk walk = {.set = &e->tokenizer->added_raw,
                           .text = text,
                           .length = length,
                           .plain = e->plain,
                           .plain_count = e->plain_count};
    moe_text_span part;
    int32_t id;
    while (moe_added_next(&walk, &part, &id))
        if (!normalize(e, text, part) || !put_normalized(e, part.start == 0) || !put(e, id))
            return false;
    return true;
}

static bool is_boundary(const char *text, size_t length, size_t offset) {
    return offset == length || (offset < length && (text[offset] & 0xC0) != 0x80);
}

static bool check_input(const char *text, size_t length, const moe_encode_options *options,
                        moe_error *error) {
    size_t valid = moe_utf8_valid_length(text, length);
    if (valid < length)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "the text is not valid UTF-8 at byte %zu; convert it to UTF-8", valid);
    for (size_t i = 0, floor = 0; i < options->plain_count; floor = options->plain[i++].end) {
        moe_text_span span = options->plain[i];
        if (span.start < floor || span.end < span.start || !is_boundary(text, length, span.start) ||
            !is_boundary(text, length, span.end))
            return moe_fail(error, MOE_ERROR_ARGUMENT,
                            "plain span %zu is out of order, or not whole characters of the text",
                            i);
    }
    return true;
}

bool moe_tokenizer_encode(const moe_tokenizer *tokenizer, const char *text, size_t length,
                          const moe_encode_options *options, moe_token_list *tokens,
                          moe_error *error) {
    static const moe_encode_options defaults;
    options = options ? options : &defaults;
    if (!check_input(text, length, options, error))
        return false;
    encoder e = {.tokenizer = tokenizer,
                 .tokens = tokens,
                 .error = error,
                 .words = {.splitter = &tokenizer->splitter,
                           .matcher = moe_regex_matcher_create(length),
                           .take_word = put_word,
                           .context = &e,
                           .error = error},
                 .continues = options->continues,
                 .plain = options->plain,
                 .plain_count = options->plain_count};
    size_t count_before = tokens->count;
    bool ok = (e.words.matcher || moe_fail_memory(error)) &&
              (!options->add_special || put_all(&e, &tokenizer->prefix)) &&
              put_text(&e, text, length) &&
              (!options->add_special || put_all(&e, &tokenizer->suffix));
    if (!ok)
        tokens->count = count_before;
    moe_regex_matcher_free(e.words.matcher);
    moe_bpe_work_free(&e.work);
    moe_buffer_free(&e.normal);
    free(e.moved);
    return ok;
}
