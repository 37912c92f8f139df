// The state and the tokens of a Go template's translation, shared by its actions and its pipelines.
#pragma once

#include <ctype.h>
#include <string.h>

#include "base/numbers.h"
#include "template/go_template.h"

enum { MAX_DEPTH = 32, MAX_VARIABLES = 128, MAX_ARGUMENTS = 16, MAX_EXPRESSION = 1 << 16 };

static const char SPACE[] = " \t\r\n";

typedef struct {
    const char *text;
    size_t length;
} word;

// Every Go variable, and the dot of every `range` and `with`, is a numbered field of `go_vars`.
typedef struct {
    word name;
    size_t number;
} variable;

typedef struct {
    const char *closing; // the Jinja tag that ends it
    size_t outer_dot, outer_variables;
} block;

typedef struct {
    const char *at, *last_field;
    moe_buffer *out;
    moe_error *error;
    bool muted;
    size_t dot; // a variable's number; 0 is the root
    size_t numbered, nesting;
    variable variables[MAX_VARIABLES];
    size_t variable_count;
    block blocks[MAX_DEPTH];
    size_t depth;
} translator;

static inline bool refuse(translator *t, const char *at) {
    return moe_fail(t->error, MOE_ERROR_UNSUPPORTED,
                    "its Go template cannot be translated at \"%.*s\"",
                    (int)moe_min(strcspn(at, "\r\n"), 40), at);
}

static inline bool refuse_count(translator *t, int limit, const char *what) {
    return moe_fail(t->error, MOE_ERROR_UNSUPPORTED, "its Go template has more than %d %s", limit,
                    what);
}

static inline bool is(word name, const char *text) {
    return strlen(text) == name.length && strncmp(name.text, text, name.length) == 0;
}

static inline word take_name(translator *t) {
    word name = {t->at, 0};
    for (; isalnum((unsigned char)*t->at) || *t->at == '_'; t->at++)
        name.length++;
    return name;
}

static inline bool take(translator *t, const char *text) {
    t->at += strspn(t->at, SPACE);
    bool found = strncmp(t->at, text, strlen(text)) == 0;
    t->at += found ? strlen(text) : 0;
    return found;
}

static inline bool take_keyword(translator *t, const char *keyword) {
    const char *start = t->at += strspn(t->at, SPACE);
    if (is(take_name(t), keyword))
        return true;
    t->at = start;
    return false;
}

static inline const variable *find_variable(const translator *t, word name) {
    for (const variable *v = t->variables + t->variable_count; v-- > t->variables;)
        if (v->name.length == name.length && strncmp(v->name.text, name.text, name.length) == 0)
            return v;
    return NULL;
}

// Appends the Jinja expression for the pipeline that comes next.
bool moe_go_write_pipeline(translator *t, moe_buffer *out);
