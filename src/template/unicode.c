#include "template/unicode.h"

#include <utf8proc.h>

enum {
    REPLACEMENT = 0xFFFD,
    SHARP_S = 0xDF,
    CAPITAL_SHARP_S = 0x1E9E,
    DOTTED_CAPITAL_I = 0x130,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    IOTA = 0x3B9,
    IOTA_BELOW = 0x345,
};

int32_t moe_py_next_char(sandbox *box, py_value string, size_t *at) {
    if (*at % 4 == 0)
        moe_sandbox_spend(box, 1);
    int32_t character = (unsigned char)string.text[*at];
    utf8proc_ssize_t bytes = 1;
    if (character >= 0x80)
        bytes = utf8proc_iterate((const uint8_t *)string.text + *at,
                                 (utf8proc_ssize_t)(string.length - *at), &character);
    moe_sandbox_spend(box, bytes != 1);
    *at += bytes > 0 ? (size_t)bytes : 1;
    return bytes > 0 ? character : REPLACEMENT;
}

int32_t moe_py_previous_char(sandbox *box, py_value string, size_t *at) {
    size_t start = *at - 1;
    while (start > 0 && *at - start < 4 && (string.text[start] & 0xC0) == 0x80)
        start--;
    size_t end = start;
    int32_t character = moe_py_next_char(box, string, &end);
    bool whole = end == *at;
    *at = whole ? start : *at - 1;
    return whole ? character : REPLACEMENT;
}

void moe_py_put_char(sandbox *box, py_value *string, int32_t character) {
    uint8_t bytes[4];
    size_t count = (size_t)utf8proc_encode_char(character, bytes);
    moe_py_append(box, string, py_string((const char *)bytes, count));
}

size_t moe_py_length(sandbox *box, py_value value) {
    if (value.kind == PY_UNDEFINED)
        return 0;
    if (!py_is_sized(value))
        moe_py_mismatch(box, "there is no length of", value);
    if (value.kind != PY_STRING)
        return value.length;
    size_t count = 0;
    for (size_t at = 0; at < value.length; count++)
        moe_py_next_char(box, value, &at);
    return count;
}

size_t moe_py_advance(sandbox *box, py_value string, size_t start, size_t count) {
    for (; count && start < string.length; count--)
        moe_py_next_char(box, string, &start);
    return start;
}

bool moe_py_is_space(int32_t character) {
    const utf8proc_property_t *property = utf8proc_get_property(character);
    return property->category == UTF8PROC_CATEGORY_ZS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

bool moe_py_is_printable(int32_t character) {
    char group = utf8proc_category_string(character)[0];
    return character == ' ' || (group != 'C' && group != 'Z');
}

static bool is_cased(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    int form = utf8proc_get_property(character)->decomp_type;
    int32_t base[4]; // a raised or lowered letter has case if the letter has
    if ((form == UTF8PROC_DECOMP_TYPE_SUPER || form == UTF8PROC_DECOMP_TYPE_SUB) &&
        utf8proc_decompose_char(character, base, 4, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT, NULL) ==
            1)
        return is_cased(base[0]);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) ||
           utf8proc_toupper(character) != character || utf8proc_tolower(character) != character;
}

static bool is_case_ignorable(int32_t character) {
    const char *category = utf8proc_category_string(character);
    return strstr("Mn Me Cf Lm Sk", category) || character == '\'' || character == '.' ||
           character == ':' || character == 0xB7 || character == 0x2018 || character == 0x2019;
}

// Whether the nearest letter before or after `at` has case, which decides the form of a sigma.
static bool cased_beside(sandbox *box, py_value string, size_t at, bool after) {
    while (after ? at < string.length : at > 0) {
        int32_t character = (after ? moe_py_next_char : moe_py_previous_char)(box, string, &at);
        if (!is_case_ignorable(character))
            return is_cased(character);
    }
    return false;
}

// The characters whose capitals are several characters are those whose case folding is.
static void put_capital(sandbox *box, py_value *out, int32_t character, bool title) {
    int32_t single = title ? utf8proc_totitle(character) : utf8proc_toupper(character), parts[4];
    utf8proc_ssize_t count = utf8proc_decompose_char(character, parts, 4, UTF8PROC_CASEFOLD, NULL);
    bool has_title_form =
        title && utf8proc_category(single) == UTF8PROC_CATEGORY_LT && character != SHARP_S;
    if (count < 2 || count > 4 || has_title_form || character == CAPITAL_SHARP_S ||
        character == DOTTED_CAPITAL_I) {
        moe_py_put_char(box, out, single);
        return;
    }
    bool lower = false;
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        int32_t small = parts[i] == IOTA ? IOTA_BELOW : parts[i];
        moe_py_put_char(box, out, lower ? small : utf8proc_toupper(parts[i]));
        lower |= title && is_cased(parts[i]);
    }
}

py_value moe_py_change_case(sandbox *box, py_value string, py_case change) {
    py_value out = py_text("");
    bool in_word = false;
    for (size_t start = 0, end = 0; start < string.length; start = end) {
        int32_t character = moe_py_next_char(box, string, &end);
        bool title = (change == PY_TITLE && !in_word) || (change == PY_CAPITALIZE && start == 0);
        if (title || change == PY_UPPER)
            put_capital(box, &out, character, title);
        else if (character == DOTTED_CAPITAL_I)
            moe_py_write(box, &out, "i\xCC\x87");
        else if (character == CAPITAL_SIGMA && cased_beside(box, string, start, false) &&
                 !cased_beside(box, string, end, true))
            moe_py_put_char(box, &out, FINAL_SIGMA);
        else
            moe_py_put_char(box, &out, utf8proc_tolower(character));
        in_word = change == PY_TITLE && is_cased(character);
    }
    out.markup = string.markup;
    return out;
}
