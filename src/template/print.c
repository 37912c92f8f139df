#include "template/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "template/unicode.h"

void moe_py_printf(sandbox *box, py_value *out, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    moe_sandbox_spend(box, 8);
    moe_py_write(box, out, text);
}

// The fewest digits that read back as `real`; the result is the power of ten of the first.
static int shortest_digits(double real, char digits[static 32]) {
    for (int decimals = 0;; decimals++) {
        char text[48], *end;
        snprintf(text, sizeof text, "%.*e", decimals, real);
        uint64_t nearest = 0;
        for (end = text; *end != 'e'; end++)
            nearest = *end == '.' ? nearest : nearest * 10 + (uint64_t)(*end - '0');
        int scale = (int)strtol(end + 1, NULL, 10) - decimals;
        // Floats lie twice as far apart above a power of two, so the next decimal up may also do.
        for (uint64_t mantissa = nearest; mantissa <= nearest + 1; mantissa++) {
            snprintf(text, sizeof text, "%" PRIu64 "e%d", mantissa, scale);
            if (strtod(text, NULL) == real)
                return scale + snprintf(digits, 32, "%" PRIu64, mantissa) - 1;
        }
    }
}

static void repr_float(sandbox *box, py_value *out, double real) {
    static const char zeros[] = "0000000000000000";
    if (signbit(real) && !isnan(real))
        moe_py_write(box, out, "-");
    if (!isfinite(real)) {
        moe_py_write(box, out, isnan(real) ? "nan" : "inf");
        return;
    }
    char digits[32];
    int power = shortest_digits(fabs(real), digits), count = (int)strlen(digits);
    moe_sandbox_spend(box, 32 * (size_t)count);
    if (power < -4 || power >= 16)
        moe_py_printf(box, out, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, power);
    else if (power < 0)
        moe_py_printf(box, out, "0.%.*s%s", -power - 1, zeros, digits);
    else if (count <= power + 1)
        moe_py_printf(box, out, "%s%.*s.0", digits, power + 1 - count, zeros);
    else
        moe_py_printf(box, out, "%.*s.%s", power + 1, digits, digits + power + 1);
}

static void repr_string(sandbox *box, py_value *out, py_value string) {
    bool double_quotes =
        memchr(string.text, '\'', string.length) && !memchr(string.text, '"', string.length);
    int32_t quote = double_quotes ? '"' : '\'';
    moe_py_write(box, out, string.markup ? "Markup(" : "");
    moe_py_put_char(box, out, quote);
    for (size_t at = 0; at < string.length;) {
        int32_t c = moe_py_next_char(box, string, &at);
        if (c == quote || c == '\\')
            moe_py_printf(box, out, "\\%c", c);
        else if (c == '\n' || c == '\r' || c == '\t')
            moe_py_write(box, out, c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t");
        else if (moe_py_is_printable(c))
            moe_py_put_char(box, out, c);
        else
            moe_py_printf(box, out, c < 0x100 ? "\\x%02x" : c < 0x10000 ? "\\u%04x" : "\\U%08x", c);
    }
    moe_py_put_char(box, out, quote);
    moe_py_write(box, out, string.markup ? ")" : "");
}

static void repr_items(sandbox *box, py_value *out, py_value value, const char *open,
                       const char *close) {
    moe_py_write(box, out, open);
    for (size_t i = 0; i < value.length; i++) {
        moe_py_write(box, out, i ? ", " : "");
        if (value.kind == PY_DICT) {
            moe_py_repr(box, out, py_key(value, i));
            moe_py_write(box, out, ": ");
        }
        moe_py_repr(box, out, value.kind == PY_DICT ? py_entry(value, i) : value.items[i]);
    }
    moe_py_write(box, out, close);
}

void moe_py_repr(sandbox *box, py_value *out, py_value value) {
    moe_sandbox_enter(box);
    switch (value.kind) {
    case PY_UNDEFINED:
    case PY_NONE:
        moe_py_write(box, out, value.kind == PY_NONE ? "None" : "Undefined");
        break;
    case PY_BOOL:
        moe_py_write(box, out, value.integer ? "True" : "False");
        break;
    case PY_INT:
        moe_py_printf(box, out, "%" PRId64, value.integer);
        break;
    case PY_FLOAT:
        repr_float(box, out, value.real);
        break;
    case PY_LONG:
        moe_py_append(box, out, value);
        break;
    case PY_STRING:
        repr_string(box, out, value);
        break;
    case PY_LIST:
        repr_items(box, out, value, "[", "]");
        break;
    case PY_TUPLE:
        repr_items(box, out, value, "(", value.length == 1 ? ",)" : ")");
        break;
    case PY_DICT:
        repr_items(box, out, value, "{", "}");
        break;
    case PY_NAMESPACE:
        repr_items(box, out, *value.cell, "<Namespace {", "}>");
        break;
    default:
        sandbox_refuse(box, "printing %s", moe_py_type_name(value));
    }
    sandbox_leave(box);
}

py_value moe_py_str(sandbox *box, py_value value) {
    if (value.kind == PY_STRING)
        return value;
    py_value out = py_text("");
    if (value.kind != PY_UNDEFINED)
        moe_py_repr(box, &out, value);
    return out;
}
