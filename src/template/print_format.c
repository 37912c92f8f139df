// Format strings: %s, %r, %d and %.Nf; {}, {0} and {name}.
#include <math.h>

#include "template/print.h"
#include "template/str.h"

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

// Writes one conversion; `spec` is what follows the percent sign. Returns its length.
static size_t convert(sandbox *box, py_value *out, py_value spec, py_value value) {
    const char *s = spec.text;
    if (s[0] == 's') {
        moe_py_append(box, out, moe_py_str(box, value));
    } else if (s[0] == 'r') {
        moe_py_repr(box, out, value);
    } else if (s[0] == 'd' && py_is_whole(value)) {
        moe_py_repr(box, out, py_int(value.integer));
    } else if (spec.length >= 3 && s[0] == '.' && is_digit(s[1]) && s[2] == 'f' &&
               isfinite(moe_py_real(box, value))) {
        moe_py_printf(box, out, "%.*f", s[1] - '0', moe_py_real(box, value));
        return 3;
    } else {
        sandbox_refuse(box, "the format '%%%.*s' with %s", PY_SHOWN(spec), moe_py_type_name(value));
    }
    return 1;
}

py_value moe_py_percent(sandbox *box, py_value format, py_value values) {
    if (format.markup)
        sandbox_refuse(box, "a format that is marked safe");
    size_t count = values.kind == PY_TUPLE ? values.length : 1, used = 0, done = 0;
    py_value out = py_text("");
    for (size_t at; (at = moe_py_search(box, format, py_text("%"), done)) != PY_NOT_FOUND;) {
        moe_py_append(box, &out, py_part(format, done, at));
        py_value spec = py_part(format, at + 1, format.length);
        if (spec.length && spec.text[0] == '%') {
            moe_py_write(box, &out, "%");
            done = at + 2;
        } else if (spec.length && used < count) {
            py_value value = values.kind == PY_TUPLE ? values.items[used] : values;
            done = at + 1 + convert(box, &out, spec, value);
            used++;
        } else {
            sandbox_error(box, "the format '%.*s' has too few values", PY_SHOWN(format));
        }
    }
    if (used < count)
        sandbox_error(box, "the format '%.*s' has too many values", PY_SHOWN(format));
    moe_py_append(box, &out, py_part(format, done, format.length));
    return out;
}

static py_value field(sandbox *box, py_value name, py_value values, py_value keywords,
                      size_t *next) {
    const py_value *value = moe_py_find(box, keywords, name);
    if (value)
        return *value;
    if (name.length > 1 || (name.length && !is_digit(name.text[0])))
        sandbox_refuse(box, "the format field '{%.*s}'", PY_SHOWN(name));
    size_t index = name.length ? (size_t)(name.text[0] - '0') : (*next)++;
    if (index >= values.length)
        sandbox_error(box, "the format has too few values");
    return values.items[index];
}

py_value moe_py_format(sandbox *box, py_value format, py_value values, py_value keywords) {
    py_value out = py_text("");
    size_t next = 0;
    moe_sandbox_spend(box, format.length);
    for (size_t at = 0; at < format.length; at++) {
        char c = format.text[at];
        bool brace = c == '{' || c == '}';
        if (!brace || (at + 1 < format.length && format.text[at + 1] == c)) {
            moe_py_append(box, &out, py_string(&c, 1));
            at += brace;
            continue;
        }
        size_t end = moe_py_search(box, format, py_text("}"), at);
        if (c == '}' || end == PY_NOT_FOUND)
            sandbox_error(box, "the format '%.*s' has a single '%c'", PY_SHOWN(format), c);
        py_value value = field(box, py_part(format, at + 1, end), values, keywords, &next);
        moe_py_append(box, &out, moe_py_str(box, value));
        at = end;
    }
    return out;
}
