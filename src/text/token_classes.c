#include "text/token_classes.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "text/normalizer.h"
#include "text/spelling.h"
#include "text/unicode.h"

static bool is_whole_text(const char *bytes, size_t length) {
    bool whole = moe_utf8_valid_length(bytes, length) == length;
    for (size_t at = 0; whole && at < length;)
        whole = moe_utf8_next(bytes, &at) != 0xFFFD;
    return whole;
}

// Appends the text in lower case, without marks, and with each run of blanks as one space.
static void append_folded(moe_buffer *keys, const moe_buffer *text) {
    bool after_blank = false;
    for (size_t at = 0; at < text->length;) {
        int32_t c = moe_utf8_next(text->data, &at);
        if (utf8proc_category_string(c)[0] == 'M')
            continue;
        bool blank = c == ' ' || c == '\t' || c == '\r' || c == '\n';
        if (!blank || !after_blank)
            moe_utf8_append(keys, blank ? ' ' : utf8proc_tolower(c));
        after_blank = blank;
    }
}

// A lone space is left as it is.
static moe_text_span trimmed(const char *text, moe_text_span span) {
    if (span.end - span.start == 1 && text[span.start] == ' ')
        return span;
    for (size_t at = span.start; at < span.end && moe_unicode_is_space(moe_utf8_next(text, &at));)
        span.start = at;
    for (size_t at = span.end;
         at > span.start && moe_unicode_is_space(moe_utf8_previous(text, &at));)
        span.end = at;
    return span;
}

static moe_text_span append_key(moe_buffer *keys, const char *bytes, size_t length,
                                moe_buffer *normal) {
    size_t start = keys->length;
    if (!is_whole_text(bytes, length)) {
        moe_spell_bytes(bytes, length, keys);
        return (moe_text_span){start, keys->length};
    }
    moe_buffer_truncate(normal, 0);
    moe_normalize((moe_normalizer){.decompose = true, .compatibility = true}, bytes, length,
                  normal);
    append_folded(keys, normal);
    moe_text_span key = trimmed(keys->data, (moe_text_span){start, keys->length});
    if (key.start < key.end)
        return key;
    moe_buffer_truncate(keys, start);
    moe_buffer_append(keys, bytes, length);
    return (moe_text_span){start, keys->length};
}

typedef struct {
    const moe_buffer *keys;
    moe_text_span key;
    uint32_t id;
} entry;

static int compare_keys(const entry *a, const entry *b) {
    size_t left = a->key.end - a->key.start, right = b->key.end - b->key.start;
    if (left != right || !left)
        return (left > right) - (left < right);
    return memcmp(a->keys->data + a->key.start, a->keys->data + b->key.start, left);
}

static int by_key_then_id(const void *left, const void *right) {
    const entry *a = left, *b = right;
    int order = compare_keys(a, b);
    return order ? order : (a->id > b->id) - (a->id < b->id);
}

static size_t number_classes(entry *entries, uint32_t *classes, size_t count) {
    qsort(entries, count, sizeof *entries, by_key_then_id);
    // Each id first names the lowest of its class.
    for (size_t i = 0, first = 0; i < count; i++) {
        if (compare_keys(&entries[first], &entries[i]))
            first = i;
        classes[entries[i].id] = entries[first].id;
    }
    uint32_t found = 0;
    for (size_t id = 0; id < count; id++)
        classes[id] = classes[id] == id ? found++ : classes[classes[id]];
    return found;
}

size_t moe_token_classes(const moe_tokenizer *tokenizer, uint32_t *classes, size_t count,
                         moe_error *error) {
    moe_buffer keys = {0}, normal = {0};
    entry *entries = malloc(count * sizeof *entries);
    for (uint32_t id = 0; entries && id < count; id++) {
        size_t length;
        const char *bytes = moe_tokenizer_bytes(tokenizer, (int32_t)id, &length);
        entries[id] = (entry){&keys, append_key(&keys, bytes, length, &normal), id};
    }
    size_t found = 0;
    if (entries && !keys.failed && !normal.failed)
        found = number_classes(entries, classes, count);
    else
        moe_fail_memory(error);
    free(entries);
    moe_buffer_free(&keys);
    moe_buffer_free(&normal);
    return found;
}
