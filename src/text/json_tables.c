#include "text/json_tables.h"

#include <string.h>

#include "base/json.h"

typedef struct {
    const char *text;
    size_t at, end;
    moe_buffer string, joined;
} cursor;

// The next byte that is not white space, or zero at the end.
static char peek(cursor *c) {
    for (; c->at < c->end; c->at++) {
        char next = c->text[c->at];
        if (next != ' ' && next != '\n' && next != '\r' && next != '\t')
            return next;
    }
    return 0;
}

static bool take(cursor *c, char expected) {
    bool found = peek(c) == expected;
    c->at += found;
    return found;
}

// `inside` is what lies between the quotes.
static bool skip_string(cursor *c, moe_text_span *inside) {
    if (!take(c, '"'))
        return false;
    size_t at = c->at;
    while (at < c->end && c->text[at] != '"')
        at += c->text[at] == '\\' ? 2 : 1;
    if (at >= c->end)
        return false;
    *inside = (moe_text_span){c->at, at};
    c->at = at + 1;
    return true;
}

// Only finds the end. Whoever reads the value checks it.
static bool skip_value(cursor *c) {
    moe_text_span ignored;
    for (size_t depth = 0;;) {
        char next = peek(c);
        bool closes = next == '}' || next == ']';
        if (depth == 0 && (closes || next == ','))
            return true;
        if (!next || (next == '"' && !skip_string(c, &ignored)))
            return false;
        c->at += next != '"';
        depth = depth + (next == '{' || next == '[') - closes;
    }
}

moe_text_span moe_json_locate(const char *text, moe_text_span within, const char *key) {
    cursor c = {.text = text, .at = within.start, .end = within.end};
    moe_text_span name;
    for (char before = '{'; take(&c, before) && skip_string(&c, &name) && take(&c, ':');
         before = ',') {
        size_t start = c.at;
        if (!skip_value(&c))
            break;
        if (name.end - name.start == strlen(key) &&
            memcmp(text + name.start, key, strlen(key)) == 0)
            return (moe_text_span){start, c.at};
    }
    return (moe_text_span){0};
}

// Appends a string's value to `string`.
static bool read_string(cursor *c) {
    moe_text_span inside;
    if (!skip_string(c, &inside))
        return false;
    const char *start = c->text + inside.start;
    size_t length = inside.end - inside.start;
    if (!memchr(start, '\\', length)) {
        moe_buffer_append(&c->string, start, length);
        return !c->string.failed;
    }
    moe_fault starved = {0};
    json_object *value = moe_json_take(start - 1, length + 2, &length, &starved);
    c->string.failed |= moe_failed(&starved);
    if (!value)
        return false;
    moe_buffer_append(&c->string, json_object_get_string(value),
                      (size_t)json_object_get_string_len(value));
    json_object_put(value);
    return !c->string.failed;
}

static bool read_id(cursor *c, int64_t *id) {
    peek(c);
    size_t start = c->at;
    for (*id = 0; c->at < c->end && c->text[c->at] >= '0' && c->text[c->at] <= '9'; c->at++) {
        if (*id > INT32_MAX)
            return false;
        *id = *id * 10 + c->text[c->at] - '0';
    }
    if (c->at == start)
        return false;
    if (take(c, '.')) // 2.0 is a whole number
        while (take(c, '0'))
            continue;
    return true;
}

typedef struct {
    moe_vocabulary *vocabulary;
    moe_bpe *bpe;
    moe_fault *fault;
} tables;

static bool read_token(cursor *c, const tables *t) {
    int64_t id;
    return read_string(c) && take(c, ':') && read_id(c, &id) &&
           moe_vocabulary_add(t->vocabulary, id, c->string.data, c->string.length, false, t->fault);
}

static bool read_merge(cursor *c, const tables *t) {
    bool pair = take(c, '[');
    if (!read_string(c))
        return false;
    size_t middle = c->string.length;
    if (!pair)
        return moe_bpe_add_line(t->bpe, t->vocabulary, c->string.data, middle, &c->joined,
                                t->fault);
    return take(c, ',') && read_string(c) && take(c, ']') &&
           moe_bpe_add(t->bpe, t->vocabulary, c->string.data, middle, c->string.length, t->fault);
}

static bool read_items(const char *text, moe_text_span span, const char *brackets,
                       bool (*read_item)(cursor *, const tables *), const tables *t) {
    cursor c = {.text = text, .at = span.start, .end = span.end};
    bool ok = take(&c, brackets[0]);
    for (bool first = true; ok && !take(&c, brackets[1]); first = false) {
        moe_buffer_truncate(&c.string, 0);
        ok = (first || take(&c, ',')) && read_item(&c, t);
    }
    ok = ok && !peek(&c);
    if (c.string.failed)
        moe_fail_memory(t->fault);
    else if (!ok)
        moe_fail(t->fault, MOE_FAULT_INPUT, "the %s damaged at byte %zu; download the file again",
                 t->bpe ? "merges are" : "vocabulary is", c.at);
    moe_buffer_free(&c.string);
    moe_buffer_free(&c.joined);
    return ok;
}

bool moe_json_read_vocabulary(const char *text, moe_text_span span, moe_vocabulary *vocabulary,
                              moe_fault *fault) {
    return read_items(text, span, "{}", read_token, &(tables){vocabulary, NULL, fault}) &&
           moe_vocabulary_index(vocabulary, fault);
}

bool moe_json_read_merges(const char *text, moe_text_span span, moe_bpe *bpe,
                          moe_vocabulary *vocabulary, moe_fault *fault) {
    return read_items(text, span, "[]", read_merge, &(tables){vocabulary, bpe, fault});
}
