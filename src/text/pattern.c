#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "text/unicode.h"

struct moe_regex_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
    pcre2_jit_stack *stack;
};

typedef struct {
    const char *source; // ends in a zero byte
    moe_pattern_syntax syntax;
    size_t at;
    bool in_class;
    bool intersecting;  // in the second class of [A&&[B]]
    size_t class_start; // in `out`
    moe_buffer out;
} translation;

// PCRE2's \s also takes U+180E, which stopped being a space in Unicode 6.3.
static const char spaces[] = "\\t-\\r\\x{85}\\p{Z}";
static const char non_spaces[] = "\\x{0}-\\x{8}\\x{E}-\\x{1F}!-\\x{84}\\x{86}-\\x{9F}"
                                 "\\x{A1}-\\x{167F}\\x{1681}-\\x{1FFF}\\x{200B}-\\x{2027}"
                                 "\\x{202A}-\\x{202E}\\x{2030}-\\x{205E}\\x{2060}-\\x{2FFF}"
                                 "\\x{3001}-\\x{10FFFF}";

// The script alone, in Unicode 16. From 10.40 on, PCRE2's \p{Han} also takes CJK punctuation.
static const char han[] =
    "\\x{2E80}-\\x{2E99}\\x{2E9B}-\\x{2EF3}\\x{2F00}-\\x{2FD5}\\x{3005}\\x{3007}\\x{3021}-\\x{3029}"
    "\\x{3038}-\\x{303B}\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FA6D}\\x{FA70}-\\x{"
    "FAD9}"
    "\\x{16FE2}\\x{16FE3}\\x{16FF0}\\x{16FF1}\\x{20000}-\\x{2A6DF}\\x{2A700}-\\x{2B739}"
    "\\x{2B740}-\\x{2B81D}\\x{2B820}-\\x{2CEA1}\\x{2CEB0}-\\x{2EBE0}\\x{2EBF0}-\\x{2EE5D}"
    "\\x{2F800}-\\x{2FA1D}\\x{30000}-\\x{3134A}\\x{31350}-\\x{323AF}";

static void put_property(translation *t, const char *name, size_t length) {
    if (length == strlen("Han") && memcmp(name, "Han", length) == 0)
        moe_buffer_text(&t->out, han);
    else
        moe_buffer_printf(&t->out, "\\p{%.*s}", (int)length, name);
    moe_unicode_recent_members(name, length, &t->out);
}

static void put_word_members(translation *t) {
    static const char *const categories[] = {"L", "M", "Nd", "Nl", "Pc"};
    for (size_t i = 0; i < MOE_COUNT(categories); i++)
        put_property(t, categories[i], strlen(categories[i]));
    moe_buffer_text(&t->out, "\\x{24B6}-\\x{24E9}\\x{1F130}-\\x{1F149}\\x{1F150}-\\x{1F169}"
                             "\\x{1F170}-\\x{1F189}");
    if (t->syntax == MOE_SYNTAX_TIKTOKEN)
        moe_buffer_text(&t->out, "\\x{200C}\\x{200D}");
    else if (!t->in_class) // Oniguruma then looks Latin-1 up in a table of its own
        moe_buffer_text(&t->out, "\\x{B2}\\x{B3}\\x{B9}\\x{BC}-\\x{BE}");
}

// Spells out \s, \d, \w, \p{...} or, for a capital `letter`, its complement.
static bool translate_set(translation *t, char letter) {
    const char *rest = t->source + t->at + 2;
    char kind = (char)(letter | 0x20);
    bool negated = letter != kind;
    size_t braces = kind == 'p' ? strcspn(rest, "}") + 1 : 0;
    if (kind == 'p' && (rest[0] != '{' || rest[1] == '^' || !rest[braces - 1]))
        return false;
    if (negated && t->in_class && kind != 's')
        return false;
    if (!t->in_class)
        moe_buffer_text(&t->out, negated ? "[^" : "[");
    if (kind == 's')
        moe_buffer_text(&t->out, negated && t->in_class ? non_spaces : spaces);
    else if (kind == 'd')
        put_property(t, "Nd", 2);
    else if (kind == 'w')
        put_word_members(t);
    else
        put_property(t, rest + 1, braces - 2);
    if (!t->in_class)
        moe_buffer_text(&t->out, "]");
    t->at += 2 + braces;
    return true;
}

static bool copy(translation *t, size_t length) {
    moe_buffer_append(&t->out, t->source + t->at, length);
    t->at += length;
    return true;
}

static bool replace(translation *t, size_t length, const char *with) {
    moe_buffer_text(&t->out, with);
    t->at += length;
    return true;
}

static bool translate_escape(translation *t) {
    const char *rest = t->source + t->at + 2;
    char letter = rest[-1];
    if (!letter || strchr("bBhHKQEVyY", letter))
        return false;
    if (strchr("sSdDwWpP", letter))
        return translate_set(t, letter);
    if (letter == 'v')
        return replace(t, 2, "\\x{B}");
    if (letter == 'u' && strspn(rest, "0123456789abcdefABCDEF") >= 4) {
        moe_buffer_printf(&t->out, "\\x{%.4s}", rest);
        t->at += 6;
        return true;
    }
    return copy(t,
                letter == 'x' && rest[0] == '{' && strchr(rest, '}') ? strcspn(rest, "}") + 3 : 2);
}

// PCRE2 has no [A&&[B]], so that becomes (?:[A](?<=[B])).
static bool begin_intersection(translation *t) {
    static const char group[] = "(?:";
    size_t length = t->out.length - t->class_start;
    if (t->source[t->at + 2] != '[' || t->intersecting || t->out.failed ||
        t->out.data[t->class_start + 1] == '^')
        return false;
    moe_buffer_text(&t->out, group);
    if (!t->out.failed) {
        char *class = t->out.data + t->class_start;
        memmove(class + strlen(group), class, length);
        memcpy(class, group, sizeof group - 1);
    }
    t->intersecting = true;
    return replace(t, 3, "](?<=[");
}

static bool translate_in_class(translation *t) {
    const char *next = t->source + t->at;
    if (strncmp(next, "&&", 2) == 0)
        return begin_intersection(t);
    if (next[0] == '[') // a class within a class
        return false;
    t->in_class = next[0] != ']';
    if (t->in_class || !t->intersecting)
        return copy(t, 1);
    t->intersecting = false;
    return next[1] == ']' && replace(t, 2, "]))");
}

static bool translate_next(translation *t) {
    const char *next = t->source + t->at;
    if (next[0] == '\\')
        return translate_escape(t);
    if (t->in_class)
        return translate_in_class(t);
    if (next[0] == '[') {
        size_t opening = next[1] == '^' ? 2 : 1;
        t->in_class = true;
        t->class_start = t->out.length;
        return copy(t, opening + (next[opening] == ']'));
    }
    if (t->syntax == MOE_SYNTAX_TIKTOKEN)
        return copy(t, 1);
    if (next[0] ==
        '{') { // in Oniguruma, {n}? is optional and {n,m}+ repeats, where here they modify
        size_t last = 1 + strspn(next + 1, "0123456789,");
        bool exact = !memchr(next, ',', last);
        if (next[last] == '}' && (next[last + 1] == '+' || (exact && next[last + 1] == '?')))
            return false;
        if (next[last] == '}' && next[1] == ',' && last > 2)
            return replace(t, 1, "{0");
    }
    if (strncmp(next, "(?", 2) == 0 && memchr(next, 'm', 2 + strspn(next + 2, "imx-")))
        return false;
    return copy(t, 1);
}

static bool translate(const char *source, size_t length, moe_pattern_syntax syntax, moe_buffer *out,
                      moe_error *error) {
    translation t = {.source = source, .syntax = syntax};
    while (t.at < length && translate_next(&t))
        continue;
    *out = t.out;
    if (t.at < length)
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "a pre-tokenizer pattern has unsupported syntax at byte %zu: '%.*s'", t.at,
                        (int)moe_min(strcspn(source + t.at, "\r\n"), 12), source + t.at);
    return !out->failed || moe_fail_memory(error);
}

static pcre2_code *compile(const char *source, size_t length, uint32_t options, moe_error *error) {
    int status;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)(length ? source : ""), length,
                                     PCRE2_UTF | options, &status, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(status, reason, sizeof reason);
        moe_fail(error, MOE_ERROR_INPUT, "a pre-tokenizer pattern is not valid: %s", reason);
        return NULL;
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); // where that is forbidden, PCRE2 interprets
    return code;
}

moe_pattern *moe_pattern_compile(const char *source, size_t length, moe_pattern_syntax syntax,
                                 moe_error *error) {
    if (length > MOE_MAX_PATTERN_BYTES) {
        moe_fail(error, MOE_ERROR_INPUT, "a pre-tokenizer pattern is over the limit of %d bytes",
                 MOE_MAX_PATTERN_BYTES);
        return NULL;
    }
    if (syntax == MOE_SYNTAX_LITERAL)
        return (moe_pattern *)compile(source, length, PCRE2_LITERAL, error);
    moe_buffer translated = {0};
    uint32_t options = PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C |
                       (syntax == MOE_SYNTAX_ONIGURUMA ? PCRE2_MULTILINE : PCRE2_DOLLAR_ENDONLY);
    pcre2_code *code = translate(source, length, syntax, &translated, error)
                           ? compile(translated.data, translated.length, options, error)
                           : NULL;
    moe_buffer_free(&translated);
    return (moe_pattern *)code;
}

void moe_pattern_free(moe_pattern *pattern) {
    pcre2_code_free((pcre2_code *)pattern);
}

moe_regex_matcher *moe_regex_matcher_create(size_t length) {
    moe_regex_matcher *matcher = calloc(1, sizeof *matcher);
    if (!matcher)
        return NULL;
    matcher->data = pcre2_match_data_create(1, NULL);
    matcher->context = pcre2_match_context_create(NULL);
    if (!matcher->data || !matcher->context) {
        moe_regex_matcher_free(matcher);
        return NULL;
    }
    // A pattern may backtrack over the whole text a few times, but not without bound. The stack
    // is address space until it is used, and NULL (the default) where there is no JIT.
    size_t allowance = moe_min(16 * MOE_MIB + 64 * length, MOE_GIB);
    matcher->stack = pcre2_jit_stack_create(32 * MOE_KIB, allowance, NULL);
    pcre2_jit_stack_assign(matcher->context, NULL, matcher->stack);
    pcre2_set_match_limit(matcher->context, (uint32_t)allowance);
    return matcher;
}

void moe_regex_matcher_free(moe_regex_matcher *matcher) {
    if (!matcher)
        return;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
    pcre2_jit_stack_free(matcher->stack);
    free(matcher);
}

bool moe_pattern_find(const moe_pattern *pattern, moe_regex_matcher *matcher, const char *text,
                      size_t length, size_t from, moe_text_span *match, moe_error *error) {
    int result = pcre2_match((const pcre2_code *)pattern, (PCRE2_SPTR)text, length, from,
                             PCRE2_NO_UTF_CHECK, matcher->data, matcher->context);
    if (result >= 0) {
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->data);
        *match = (moe_text_span){bounds[0], bounds[1]};
        return true;
    }
    if (result == PCRE2_ERROR_NOMATCH)
        return false;
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(result, reason, sizeof reason);
    return moe_fail(error, MOE_ERROR_INPUT, "the tokenizer's pattern cannot split this text: %s",
                    reason);
}
