#include "text/normalizer.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "text/spelling.h"
#include "text/unicode.h"

enum { LONGEST_DECOMPOSITION = 18, CHARACTER_BITS = 21, CLASS_SHIFT = 56 };

// Decomposed characters that wait to be ordered and composed.
typedef struct {
    utf8proc_option_t options;
    int32_t *characters;
    size_t count, capacity;
    moe_buffer *normal;
} run;

static uint64_t combining_class(int32_t character) {
    return (uint64_t)utf8proc_get_property(character)->combining_class;
}

static int compare_keys(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

// A stable sort by class. utf8proc's own takes quadratic time on a long run of marks.
static bool order_marks(int32_t *marks, size_t count) {
    uint64_t *keys = malloc(count * sizeof *keys);
    if (!keys)
        return false;
    for (size_t i = 0; i < count; i++)
        keys[i] = combining_class(marks[i]) << CLASS_SHIFT | (uint64_t)i << CHARACTER_BITS |
                  (uint64_t)marks[i];
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        marks[i] = (int32_t)(keys[i] & ((1U << CHARACTER_BITS) - 1));
    free(keys);
    return true;
}

static void flush(run *r) {
    if (!r->characters)
        return;
    for (size_t start = 0, end; start < r->count; start = end + 1) {
        for (end = start; end < r->count && combining_class(r->characters[end]);)
            end++;
        if (end - start > 1 && !order_marks(r->characters + start, end - start))
            r->normal->failed = true;
    }
    utf8proc_ssize_t count =
        utf8proc_normalize_utf32(r->characters, (utf8proc_ssize_t)r->count, r->options);
    for (utf8proc_ssize_t i = 0; i < count; i++)
        moe_utf8_append(r->normal, r->characters[i]);
    r->count = 0;
}

static void add(run *r, int32_t character) {
    if (moe_unicode_is_inert(character)) {
        flush(r);
        moe_utf8_append(r->normal, character);
    } else if (moe_reserve(&r->characters, &r->capacity, r->count + LONGEST_DECOMPOSITION,
                           sizeof *r->characters)) {
        r->count += (size_t)utf8proc_decompose_char(character, r->characters + r->count,
                                                    LONGEST_DECOMPOSITION, r->options, NULL);
    } else {
        r->normal->failed = true;
    }
}

static bool is_ascii(char byte) {
    return !(byte & 0x80);
}

static void append_form(moe_normalizer normalizer, const char *text, size_t length,
                        moe_buffer *normal) {
    run r = {.options = UTF8PROC_STABLE | (normalizer.compatibility ? UTF8PROC_COMPAT : 0) |
                        (normalizer.compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE),
             .normal = normal};
    // ASCII combines with nothing before it, so only the last of a stretch of it can change.
    for (size_t at = 0; at < length && !normal->failed;) {
        size_t start = at;
        while (at + 1 < length && is_ascii(text[at]) && is_ascii(text[at + 1]))
            at++;
        moe_buffer_append(normal, text + start, at - start);
        do
            add(&r, moe_utf8_next(text, &at));
        while (at < length && !is_ascii(text[at]));
        flush(&r);
    }
    free(r.characters);
}

void moe_normalize(moe_normalizer normalizer, const char *text, size_t length, moe_buffer *normal) {
    size_t start = normal->length;
    if (normalizer.decompose)
        append_form(normalizer, text, length, normal);
    else
        moe_buffer_append(normal, text, length);
    if (normalizer.escape_spaces)
        moe_escape_spaces(normal, start);
}
