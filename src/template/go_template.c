#include "template/go_template.h"

#include "template/go_parser.h"

static bool write_tag(translator *t, const char *before, const char *after) {
    moe_buffer_text(t->out, before);
    bool ok = moe_go_write_pipeline(t, t->out);
    moe_buffer_text(t->out, after);
    return ok;
}

// Up to two names before `operator`, as in `$i, $message :=`. Takes nothing if it does not follow.
static size_t take_targets(translator *t, const char *operator, word names[2]) {
    const char *start = t->at;
    size_t count = 0;
    while (count < 2 && (!count || take(t, ",")) && take(t, "$"))
        names[count++] = take_name(t);
    if (count && take(t, operator))
        return count;
    t->at = start;
    return 0;
}

static bool declare(translator *t, word name, size_t number) {
    if (t->variable_count == MAX_VARIABLES)
        return refuse_count(t, MAX_VARIABLES, "variables");
    t->variables[t->variable_count++] = (variable){name, number};
    return true;
}

static bool assign(translator *t, size_t number) {
    moe_buffer_printf(t->out, "{%% set go_vars.v%zu = ", number);
    return write_tag(t, "", " %}");
}

static bool open_block(translator *t, const char *closing) {
    if (t->depth == MAX_DEPTH)
        return refuse_count(t, MAX_DEPTH, "nested blocks");
    t->blocks[t->depth++] = (block){closing, t->dot, t->variable_count};
    return true;
}

static bool open_range(translator *t) {
    word names[2];
    size_t count = take_targets(t, ":=", names), key = ++t->numbered, item = ++t->numbered;
    if (!assign(t, item))
        return false;
    // A map gives its keys in order, and a list its indices. Jinja's own `else` would also run
    // after a `break` or `continue` in the first round, so an `if` stands for it.
    moe_buffer_printf(t->out,
                      "{%% set go_range = go_vars.v%zu %%}{%% if go_range %%}"
                      "{%% for go_item in (go_range | dictsort(true) if go_range is mapping else "
                      "go_range) %%}{%% set go_vars.v%zu = go_item[0] if go_range is mapping else "
                      "loop.index0 %%}{%% set go_vars.v%zu = go_item[1] if go_range is mapping "
                      "else go_item %%}",
                      item, key, item);
    t->dot = item;
    return (count < 2 || declare(t, names[0], key)) &&
           (!count || declare(t, names[count - 1], item));
}

// `with` also moves the dot to the value.
static bool open_condition(translator *t, bool with) {
    word names[2];
    size_t count = take_targets(t, ":=", names), value = ++t->numbered;
    if (!assign(t, value))
        return false;
    moe_buffer_printf(t->out, "{%% if go_vars.v%zu %%}", value);
    t->dot = with ? value : t->dot;
    return !count || declare(t, names[0], value);
}

static const char END_IF[] = "{% endif %}", END_RANGE[] = "{% endfor %}{% endif %}";

static bool write_else(translator *t, const char *start) {
    if (!t->depth)
        return refuse(t, start);
    block *open = &t->blocks[t->depth - 1];
    moe_buffer_text(t->out, open->closing == END_RANGE ? "{% endfor %}" : "");
    open->closing = END_IF;
    t->dot = open->outer_dot;
    if (take_keyword(t, "if"))
        return write_tag(t, "{% elif ", " %}");
    moe_buffer_text(t->out, "{% else %}");
    return true;
}

static bool write_end(translator *t, const char *start) {
    if (!t->depth)
        return refuse(t, start);
    const block *open = &t->blocks[--t->depth];
    moe_buffer_text(t->out, open->closing);
    t->dot = open->outer_dot;
    t->variable_count = open->outer_variables;
    return true;
}

static bool write_action(translator *t) {
    const char *start = t->at += strspn(t->at, SPACE);
    word names[2];
    if (take(t, "/*")) {
        const char *end = strstr(t->at, "*/");
        t->at = end ? end + 2 : start;
        return true;
    }
    if (take_keyword(t, "if") || take_keyword(t, "with"))
        return open_block(t, END_IF) && open_condition(t, *start == 'w');
    if (take_keyword(t, "range"))
        return open_block(t, END_RANGE) && open_range(t);
    if (take_keyword(t, "else"))
        return write_else(t, start);
    if (take_keyword(t, "end"))
        return write_end(t, start);
    if (take_keyword(t, "break") || take_keyword(t, "continue")) {
        moe_buffer_printf(t->out, "{%% %.*s %%}", (int)(t->at - start), start);
        return true;
    }
    if (take_targets(t, ":=", names)) {
        size_t number = ++t->numbered;
        return assign(t, number) && declare(t, names[0], number);
    }
    if (take_targets(t, "=", names)) {
        const variable *known = find_variable(t, names[0]);
        return known ? assign(t, known->number) : refuse(t, start);
    }
    return t->muted ? write_tag(t, "{% set go_unused = ", " %}")
                    : write_tag(t, "{{ go_print(", ") }}");
}

// `{{- ` takes the white space before it, and ` -}}` that after it.
static bool trims_before(const char *action) {
    return action[2] == '-' && action[3] && strchr(SPACE, action[3]);
}

static void write_text(translator *t, const char *action) {
    size_t length = action ? (size_t)(action - t->at) : strlen(t->at);
    while (action && trims_before(action) && length && strchr(SPACE, t->at[length - 1]))
        length--;
    if (!length || t->muted)
        return;
    moe_buffer_text(t->out, "{{ ");
    moe_jinja_quote(t->out, t->at, length);
    moe_buffer_text(t->out, " }}");
}

bool moe_go_template_translate(const char *source, const char *last_field, moe_buffer *jinja,
                               moe_error *error) {
    translator t = {.at = source, .last_field = last_field, .out = jinja, .error = error};
    for (const char *action; (action = strstr(t.at, "{{"));) {
        write_text(&t, action);
        t.at = action + 2 + trims_before(action);
        if (!write_action(&t))
            return false;
        if (take(&t, "-}}"))
            t.at += strspn(t.at, SPACE);
        else if (!take(&t, "}}"))
            return refuse(&t, action);
    }
    write_text(&t, NULL);
    if (t.depth)
        return moe_fail(error, MOE_ERROR_INPUT, "its Go template lacks an {{ end }}");
    return !jinja->failed || moe_fail_memory(error);
}
