#include "text/json_tables.h"

#include <string.h>

#include "base/json.h"
#include "base/json_scan.h"

typedef struct {
    moe_json_scanner json;
    moe_buffer string, joined;
} cursor;

static bool take(cursor *c, char mark) {
    return moe_json_accept(&c->json, mark);
}

// `inside` is what lies between the quotes.
static bool skip_string(cursor *c, moe_text_span *inside) {
    moe_json_token token = moe_json_next(&c->json);
    *inside = (moe_text_span){token.start + 1, token.end - 1};
    return token.kind == MOE_JSON_STRING;
}

moe_text_span moe_json_locate(const char *text, moe_text_span within, const char *key) {
    cursor c = {.json = {text, within.start, within.end}};
    moe_text_span name;
    for (char before = '{'; take(&c, before) && skip_string(&c, &name) && take(&c, ':');
         before = ',') {
        size_t start = c.json.at;
        if (!moe_json_skip(&c.json).whole)
            break;
        if (name.end - name.start == strlen(key) &&
            memcmp(text + name.start, key, strlen(key)) == 0)
            return (moe_text_span){start, c.json.at};
    }
    return (moe_text_span){0};
}

// Appends a string's value to `string`.
static bool read_string(cursor *c) {
    moe_text_span inside;
    if (!skip_string(c, &inside))
        return false;
    const char *start = c->json.text + inside.start;
    size_t length = inside.end - inside.start;
    if (!memchr(start, '\\', length)) {
        moe_buffer_append(&c->string, start, length);
        return !c->string.failed;
    }
    moe_error starved = {0};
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
    moe_json_token token = moe_json_next(&c->json);
    const char *start = c->json.text + token.start, *end = c->json.text + token.end, *at = start;
    for (*id = 0; at < end && *at >= '0' && *at <= '9' && *id <= INT32_MAX; at++)
        *id = *id * 10 + *at - '0';
    if (at > start && at < end && *at == '.') // 2.0 is a whole number
        while (++at < end && *at == '0')
            continue;
    return at > start && at == end;
}

typedef struct {
    moe_vocabulary *vocabulary;
    moe_bpe *bpe;
    moe_error *error;
} tables;

static bool read_token(cursor *c, const tables *t) {
    int64_t id;
    return read_string(c) && take(c, ':') && read_id(c, &id) &&
           moe_vocabulary_add(t->vocabulary, id, c->string.data, c->string.length, false, t->error);
}

static bool read_merge(cursor *c, const tables *t) {
    bool pair = take(c, '[');
    if (!read_string(c))
        return false;
    size_t middle = c->string.length;
    if (!pair)
        return moe_bpe_add_line(t->bpe, t->vocabulary, c->string.data, middle, &c->joined,
                                t->error);
    return take(c, ',') && read_string(c) && take(c, ']') &&
           moe_bpe_add(t->bpe, t->vocabulary, c->string.data, middle, c->string.length, t->error);
}

static bool read_items(const char *text, moe_text_span span, const char *brackets,
                       bool (*read_item)(cursor *, const tables *), const tables *t) {
    cursor c = {.json = {text, span.start, span.end}};
    bool ok = take(&c, brackets[0]);
    for (bool first = true; ok && !take(&c, brackets[1]); first = false) {
        moe_buffer_truncate(&c.string, 0);
        ok = (first || take(&c, ',')) && read_item(&c, t);
    }
    ok = ok && moe_json_next(&c.json).kind == MOE_JSON_END;
    if (c.string.failed)
        moe_fail_memory(t->error);
    else if (!ok)
        moe_fail(t->error, MOE_ERROR_INPUT, "the %s damaged at byte %zu; download the file again",
                 t->bpe ? "merges are" : "vocabulary is", c.json.at);
    moe_buffer_free(&c.string);
    moe_buffer_free(&c.joined);
    return ok;
}

bool moe_json_read_vocabulary(const char *text, moe_text_span span, moe_vocabulary *vocabulary,
                              moe_error *error) {
    return read_items(text, span, "{}", read_token, &(tables){vocabulary, NULL, error}) &&
           moe_vocabulary_index(vocabulary, error);
}

bool moe_json_read_merges(const char *text, moe_text_span span, moe_bpe *bpe,
                          moe_vocabulary *vocabulary, moe_error *error) {
    return read_items(text, span, "[]", read_merge, &(tables){vocabulary, bpe, error});
}
