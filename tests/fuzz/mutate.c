// Changes that get past a parser's first check, which random bytes seldom do.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "fuzz/fuzz.h"

// clang-format off
static const char *const NUMBERS[] = {
    "0", "1", "2", "3", "-1", "7", "32", "33", "255", "256", "4096", "65536", "1000000", "16777216",
    "2147483647", "2147483648", "4294967295", "4294967296", "9223372036854775807",
    "-9223372036854775808", "18446744073709551615", "0.5", "2.0", "-0.0", "1e-320", "1e39", "1e999"};
static const char *const VALUES[] = {
    "null", "true", "false", "[]", "{}", "\"\"", "[null]", "[[]]", "[{}]", "[\"\"]", "NaN",
    "\"\\u0000\"", "\"a\\u0000b\"", "\"\\ud800\"", "\"\\ud876\\udc00\"", "\"é😀\"", "\"\\n\""};
// clang-format on

typedef struct {
    moe_buffer *input;
    const slice_list *seeds, *words;
    uint64_t *random;
    moe_buffer piece; // what goes in
} mutator;

static size_t below(const mutator *m, size_t limit) {
    return limit ? random_bits(m->random) % limit : 0;
}

static moe_slice any_of(const mutator *m, const slice_list *list) {
    return list->items[below(m, list->count)];
}

static bool among(char c, const char *set) {
    return c && strchr(set, c);
}

static bool in_word(char c) {
    return isalnum((unsigned char)c) || among(c, "_.-");
}

// Past the string, bracketed value or word that begins at `at`.
static size_t value_end(moe_slice text, size_t at) {
    if (at < text.length && in_word(text.data[at])) {
        while (at < text.length && in_word(text.data[at]))
            at++;
        return at;
    }
    int depth = 0;
    for (bool quoted = false; at < text.length;) {
        char c = text.data[at++];
        quoted ^= c == '"';
        at += c == '\\';
        depth += quoted ? 0 : among(c, "[{(") - among(c, "]})");
        if (!quoted && depth <= 0)
            break;
    }
    return moe_min(at, text.length);
}

// A value that follows one of the marks.
static moe_slice find_value(const mutator *m, moe_slice text, const char *marks) {
    size_t at = below(m, text.length);
    while (at < text.length && !among(text.data[at++], marks))
        continue;
    while (at < text.length && moe_is_blank(text.data[at]))
        at++;
    return (moe_slice){text.data + at, value_end(text, at) - at};
}

static moe_slice find_run(const mutator *m, moe_slice text, int (*belongs)(int)) {
    size_t start = below(m, text.length);
    while (start < text.length && !belongs((unsigned char)text.data[start]))
        start++;
    size_t end = start;
    while (start && belongs((unsigned char)text.data[start - 1]))
        start--;
    while (end < text.length && belongs((unsigned char)text.data[end]))
        end++;
    return (moe_slice){text.data + start, end - start};
}

static int in_name(int c) {
    return isalnum(c) || c == '_';
}

static void put(mutator *m, moe_slice text) {
    moe_buffer_append(&m->piece, text.data, text.length);
}

static void put_word(mutator *m) {
    moe_slice word = any_of(m, m->words);
    moe_buffer_printf(&m->piece, "\"%s\"", word.data);
}

static void put_value(mutator *m) {
    size_t kind = below(m, 6);
    if (kind == 0)
        moe_buffer_text(&m->piece, NUMBERS[below(m, MOE_COUNT(NUMBERS))]);
    else if (kind == 1)
        moe_buffer_text(&m->piece, VALUES[below(m, MOE_COUNT(VALUES))]);
    else if (kind == 2)
        put_word(m);
    else
        put(m, find_value(m, kind == 3 ? moe_slice_of(m->input) : any_of(m, m->seeds), ":[=("));
}

// Each of these fills in the piece, and returns what it takes the place of.

static moe_slice change_number(mutator *m, moe_slice text) {
    moe_slice old = find_run(m, text, isdigit);
    unsigned long long value = strtoull(old.data, NULL, 10);
    unsigned long long near[] = {value + 1, value - 1, value * 2, value / 2};
    if (below(m, 2))
        moe_buffer_printf(&m->piece, "%llu", near[below(m, MOE_COUNT(near))]);
    else
        moe_buffer_text(&m->piece, NUMBERS[below(m, MOE_COUNT(NUMBERS))]);
    return old;
}

static moe_slice change_value(mutator *m, moe_slice text) {
    put_value(m);
    return find_value(m, text, ":[=(");
}

static moe_slice change_word(mutator *m, moe_slice text) {
    put(m, any_of(m, m->words));
    return find_run(m, text, in_name);
}

static moe_slice add_member(mutator *m, moe_slice text) {
    put_word(m);
    moe_buffer_text(&m->piece, ":");
    put_value(m);
    moe_buffer_text(&m->piece, ",");
    return (moe_slice){find_value(m, text, "{").data, 0};
}

static moe_slice repeat_value(mutator *m, moe_slice text) {
    moe_slice old = find_value(m, text, "[ ");
    const char *between = below(m, 4) ? "," : "";
    for (size_t count = below(m, 8) ? 1 : 4096 / (old.length + 1); count--;) {
        put(m, old);
        moe_buffer_text(&m->piece, between);
    }
    return (moe_slice){old.data, 0};
}

static moe_slice any_range(const mutator *m, moe_slice text) {
    size_t start = below(m, text.length + 1), most = (size_t)1 << below(m, 9);
    return (moe_slice){text.data + start, moe_min(below(m, most), text.length - start)};
}

static moe_slice splice(mutator *m, moe_slice text) {
    put(m, any_range(m, any_of(m, m->seeds)));
    return any_range(m, text);
}

// In GGUF, a name is followed by a type or a rank, and then by a value or the dimensions.
static moe_slice change_field(mutator *m, moe_slice text) {
    moe_slice name = find_run(m, text, isgraph);
    size_t at =
        moe_min((size_t)(name.data - text.data) + name.length + 4 * below(m, 5), text.length);
    uint64_t value = below(m, 2) ? below(m, 70) : ((uint64_t)1 << below(m, 64)) - below(m, 2);
    size_t size = moe_min(below(m, 4) ? 4 : 8, text.length - at);
    put(m, (moe_slice){(const char *)&value, size});
    return (moe_slice){text.data + at, size};
}

void mutate(moe_buffer *input, const slice_list *seeds, const slice_list *words, uint64_t *random) {
    static moe_slice (*const changes[])(mutator *, moe_slice) = {
        change_number, change_number, change_value, change_value, change_word,
        add_member,    add_member,    repeat_value, splice};
    mutator m = {input, seeds, words, random, {0}};
    moe_slice text = moe_slice_of(input);
    bool binary = memchr(text.data, 0, text.length) && below(&m, 4);
    moe_slice old = (binary ? change_field : changes[below(&m, MOE_COUNT(changes))])(&m, text);
    moe_buffer changed = {0};
    size_t start = (size_t)(old.data - text.data);
    moe_buffer_append(&changed, text.data, start);
    moe_buffer_append(&changed, moe_slice_of(&m.piece).data, m.piece.length);
    moe_buffer_append(&changed, old.data + old.length, text.length - start - old.length);
    REQUIRE(!changed.failed);
    moe_buffer_free(&m.piece);
    moe_buffer_free(input);
    *input = changed;
}
