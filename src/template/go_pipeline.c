// Go template pipelines: operands and calls, as Jinja expressions.
#include "template/go_parser.h"

void moe_jinja_quote(moe_buffer *jinja, const char *text, size_t length) {
    moe_buffer_text(jinja, "\"");
    for (const char *c = text; c < text + length; c++)
        if (*c == '"' || *c == '\\' || (unsigned char)*c < ' ')
            moe_buffer_printf(jinja, "\\x%02x", *c);
        else
            moe_buffer_append(jinja, c, 1);
    moe_buffer_text(jinja, "\"");
}

static bool ends_command(translator *t) {
    t->at += strspn(t->at, SPACE);
    return strchr("|)}", *t->at) || strncmp(t->at, "-}}", 3) == 0;
}

static void write_variable(moe_buffer *out, size_t number) {
    if (number)
        moe_buffer_printf(out, "go_vars.v%zu", number);
    else
        moe_buffer_text(out, "go_root");
}

// .ToolCallID becomes ["tool_call_id"].
static void write_fields(translator *t, moe_buffer *out) {
    while (*t->at == '.' && isalpha((unsigned char)t->at[1])) {
        t->at++;
        word name = take_name(t);
        t->muted |= t->last_field && is(name, t->last_field);
        moe_buffer_text(out, "[\"");
        for (const char *c = name.text; c < name.text + name.length; c++)
            moe_buffer_printf(
                out, "%s%c", isupper((unsigned char)*c) && islower((unsigned char)c[-1]) ? "_" : "",
                tolower((unsigned char)*c));
        moe_buffer_text(out, "\"]");
    }
}

// Jinja has Go's escapes, but for those in a raw string.
static bool write_string(translator *t, moe_buffer *out) {
    const char *start = t->at++;
    for (; *t->at && *t->at != *start; t->at++)
        t->at += *start == '"' && *t->at == '\\' && t->at[1];
    if (!*t->at++)
        return refuse(t, start);
    if (*start == '`')
        moe_jinja_quote(out, start + 1, (size_t)(t->at - start) - 2);
    else
        moe_buffer_append(out, start, (size_t)(t->at - start));
    return true;
}

static bool write_word(translator *t, moe_buffer *out) {
    const char *start = t->at;
    t->at += *start == '-';
    word name = take_name(t);
    if (is(name, "nil"))
        moe_buffer_text(out, "none");
    else if (is(name, "currentDate"))
        moe_buffer_text(out, "strftime_now('%Y-%m-%d')");
    else if (is(name, "true") || is(name, "false") ||
             (name.length && strspn(name.text, "0123456789") == name.length))
        moe_buffer_append(out, start, (size_t)(t->at - start));
    else
        return refuse(t, start);
    return true;
}

static bool write_operand(translator *t, moe_buffer *out) {
    const char *start = t->at;
    if (*start == '"' || *start == '`')
        return write_string(t, out);
    if (take(t, "(")) {
        if (!moe_go_write_pipeline(t, out) || !take(t, ")"))
            return refuse(t, start);
    } else if (take(t, "$")) {
        word name = take_name(t);
        const variable *known = find_variable(t, name);
        if (name.length && !known)
            return refuse(t, start);
        write_variable(out, known ? known->number : 0);
    } else if (*start == '.') {
        write_variable(out, t->dot);
        t->at += !isalpha((unsigned char)start[1]);
    } else {
        return write_word(t, out);
    }
    write_fields(t, out);
    return true;
}

// A call is `open`, the first argument, `second`, the others with `later` between them, and
// `close`.
typedef struct {
    const char *name;
    size_t least, most;
    const char *open, *second, *later, *close;
} function;

static const function FUNCTIONS[] = {
    {"and", 1, MAX_ARGUMENTS, "(", " and ", " and ", ")"},
    {"or", 1, MAX_ARGUMENTS, "(", " or ", " or ", ")"},
    {"not", 1, 1, "(not ", "", "", ")"},
    {"eq", 2, MAX_ARGUMENTS, "(", " in [", ", ", "])"},
    {"ne", 2, 2, "(", " != ", "", ")"},
    {"lt", 2, 2, "(", " < ", "", ")"},
    {"le", 2, 2, "(", " <= ", "", ")"},
    {"gt", 2, 2, "(", " > ", "", ")"},
    {"ge", 2, 2, "(", " >= ", "", ")"},
    {"len", 1, 1, "((", "", "", " or []) | length)"},
    {"index", 2, MAX_ARGUMENTS, "", "[", "][", "]"},
    {"slice", 2, 2, "", "[", "", ":]"},
    {"slice", 3, 3, "", "[", ":", "]"},
    {"printf", 2, MAX_ARGUMENTS, "(", " | format(", ", ", "))"},
    {"json", 1, 1, "go_json(", "", "", ")"},
    {"print", 1, MAX_ARGUMENTS, "(go_print(", ") ~ go_print(", ") ~ go_print(", "))"},
};

// Go and Jinja agree only on these verbs.
static bool is_plain_format(const char *literal) {
    for (const char *verb = literal; (verb = strchr(verb, '%')); verb += 2)
        if (!strchr("sd%", verb[1]))
            return false;
    return *literal == '"';
}

static bool write_call(word name, const moe_buffer *arguments, size_t count, moe_buffer *out) {
    if (is(name, "printf") && !(arguments->length && is_plain_format(arguments->data)))
        return false;
    for (const function *f = FUNCTIONS; f < FUNCTIONS + MOE_COUNT(FUNCTIONS); f++) {
        if (!is(name, f->name) || count < f->least || count > f->most)
            continue;
        for (size_t i = 0; i < count; i++) {
            moe_buffer_text(out, i == 0 ? f->open : i == 1 ? f->second : f->later);
            moe_buffer_append(out, arguments[i].data, arguments[i].length);
        }
        moe_buffer_text(out, f->close);
        return true;
    }
    return false;
}

static bool is_function(word name) {
    for (size_t i = 0; i < MOE_COUNT(FUNCTIONS); i++)
        if (is(name, FUNCTIONS[i].name))
            return true;
    return false;
}

// `value` holds what the command before gave, if any, which is then the last argument.
static bool write_command(translator *t, moe_buffer *value) {
    const char *start = t->at += strspn(t->at, SPACE);
    word name = take_name(t);
    if (!is_function(name)) {
        t->at = start;
        return (!value->length && write_operand(t, value) && ends_command(t)) || refuse(t, start);
    }
    moe_buffer arguments[MAX_ARGUMENTS + 1] = {0};
    size_t count = 0;
    bool ok = true;
    while (ok && !ends_command(t))
        ok = count < MAX_ARGUMENTS ? write_operand(t, &arguments[count++])
                                   : refuse_count(t, MAX_ARGUMENTS, "arguments in a call");
    if (value->length || value->failed) {
        arguments[count++] = *value;
        *value = (moe_buffer){0};
    }
    ok = ok && write_call(name, arguments, count, value) &&
         (value->length <= MAX_EXPRESSION ||
          refuse_count(t, MAX_EXPRESSION, "bytes in a translated pipeline"));
    while (count--) {
        if (arguments[count].failed)
            ok = moe_fail_memory(t->error);
        moe_buffer_free(&arguments[count]);
    }
    return ok || refuse(t, start);
}

bool moe_go_write_pipeline(translator *t, moe_buffer *out) {
    moe_buffer value = {0};
    bool ok = t->nesting++ <= MAX_DEPTH ? write_command(t, &value)
                                        : refuse_count(t, MAX_DEPTH, "nested parentheses");
    while (ok && take(t, "|"))
        ok = write_command(t, &value);
    t->nesting--;
    if (value.length)
        moe_buffer_append(out, value.data, value.length);
    out->failed |= value.failed;
    moe_buffer_free(&value);
    return ok;
}
