// String and number literals, spelled as in Python.
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "template/lexer.h"
#include "template/unicode.h"

static int digit_value(char c) {
    int letter = tolower((unsigned char)c);
    return isdigit(letter) ? c - '0' : isxdigit(letter) ? letter - 'a' + 10 : 16;
}

static const char *read_code_point(sandbox *box, const char *text, int base, int least, int most,
                                   py_value *out) {
    int64_t code = 0;
    int count = 0;
    for (; count < most && digit_value(text[count]) < base; count++)
        code = code * base + digit_value(text[count]);
    if (count < least || code > 0x10FFFF)
        sandbox_error(box, "a string holds a malformed escape");
    if (code >= 0xD800 && code <= 0xDFFF)
        sandbox_refuse(box, "surrogate escapes");
    moe_py_put_char(box, out, (int32_t)code);
    return text + count;
}

// `text` is what follows a backslash; returns the escape's end.
static const char *read_escape(sandbox *box, const char *text, py_value *out) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *known = *text ? strchr(letters, *text) : NULL;
    int hex_digits = *text == 'x' ? 2 : *text == 'u' ? 4 : *text == 'U' ? 8 : 0;
    if (known)
        moe_py_put_char(box, out, meanings[known - letters]);
    if (known || *text == '\n')
        return text + 1;
    if (hex_digits)
        return read_code_point(box, text + 1, 16, hex_digits, hex_digits, out);
    if (digit_value(*text) < 8)
        return read_code_point(box, text, 8, 1, 3, out);
    if (*text == 'N' || *text & 0x80)
        sandbox_refuse(box, "a backslash before 'N' or a character outside ASCII");
    moe_py_write(box, out, "\\");
    return text;
}

py_value moe_jinja_string_literal(sandbox *box, py_value source, size_t *at) {
    const char *text = source.text + *at, *end = source.text + source.length;
    py_value out = py_text("");
    char quote = *text++;
    while (*text != quote) {
        if (text >= end)
            sandbox_error(box, "a string is never closed");
        if (*text == '\\')
            text = read_escape(box, text + 1, &out);
        else
            moe_py_append(box, &out, py_string(text++, 1));
    }
    *at = (size_t)(text + 1 - source.text);
    return out;
}

// Copies digits, without the underscores between them.
static const char *read_digits(sandbox *box, const char *text, int base, py_value *out) {
    for (; digit_value(text[*text == '_']) < base; text++)
        if (*text != '_')
            moe_py_append(box, out, py_string(text, 1));
    return text;
}

static const char *read_fraction(sandbox *box, const char *text, py_value *out) {
    if (text[0] == '.' && digit_value(text[1]) < 10) {
        moe_py_write(box, out, ".");
        text = read_digits(box, text + 1, 10, out);
    }
    if (*text != 'e' && *text != 'E')
        return text;
    size_t marker = text[1] == '+' || text[1] == '-' ? 2 : 1;
    if (digit_value(text[marker]) >= 10)
        return text;
    moe_py_append(box, out, py_string(text, marker));
    return read_digits(box, text + marker, 10, out);
}

py_value moe_jinja_number_literal(sandbox *box, py_value source, size_t *at) {
    const char *text = source.text + *at;
    int prefix = text[0] == '0' ? tolower((unsigned char)text[1]) : 0;
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    bool is_index = *at > 0 && text[-1] == '.'; // as in rows.0.1
    py_value digits = py_text("");
    const char *whole_end = read_digits(box, text + (base == 10 ? 0 : 2), base, &digits);
    const char *end = base != 10 || is_index ? whole_end : read_fraction(box, whole_end, &digits);
    if (!digits.length)
        sandbox_error(box, "a number has no digits");
    *at = (size_t)(end - source.text);
    moe_py_append(box, &digits, py_string("", 1));
    if (end != whole_end)
        return py_float(strtod(digits.text, NULL));
    errno = 0;
    int64_t integer = strtoll(digits.text, NULL, base);
    if (errno)
        sandbox_refuse(box, "computing with an integer past 64 bits");
    return py_int(integer);
}
