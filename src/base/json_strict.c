#include "base/json_strict.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

#include "base/json_scan.h"

static bool malformed(const char *name, size_t offset, const char *reason, moe_error *error) {
    return moe_fail(error, MOE_ERROR_INPUT,
                    "%s is not valid JSON at byte %zu: %s; make it one JSON object, in UTF-8", name,
                    offset, reason);
}

// The size of the character at `at`, or 0 if it is not UTF-8.
static size_t mend_character(unsigned char *at, size_t left) {
    if (left >= 3 && at[0] == 0xED && (at[1] & 0xE0) == 0xA0 && (at[2] & 0xC0) == 0x80)
        at[0] = 0xEF, at[1] = 0xBF, at[2] = 0xBD;
    utf8proc_int32_t character;
    utf8proc_ssize_t size = utf8proc_iterate(at, (utf8proc_ssize_t)left, &character);
    return size > 0 ? (size_t)size : 0;
}

// These give what is wrong with a token, or NULL. This one moves its start to the mistake.
static const char *string_mistake(unsigned char *text, moe_json_token *token) {
    if (text[token->start] != '"')
        return "a string needs double quotes";
    for (size_t size; token->start < token->end; token->start += size) {
        if (text[token->start] < ' ')
            return "a control character must be escaped";
        if (!(size = mend_character(text + token->start, token->end - token->start)))
            return "it is not UTF-8";
    }
    return NULL;
}

static bool skip_one_of(const char **at, const char *end, const char *choices) {
    bool found = *at < end && **at && strchr(choices, **at);
    *at += found;
    return found;
}

static bool skip_digits(const char **at, const char *end) {
    const char *start = *at;
    while (*at < end && isdigit((unsigned char)**at))
        ++*at;
    return *at > start;
}

static bool is_number(const char *at, const char *end) {
    skip_one_of(&at, end, "-");
    if (!skip_one_of(&at, end, "0") && !skip_digits(&at, end))
        return false;
    if (skip_one_of(&at, end, ".") && !skip_digits(&at, end))
        return false;
    if (!skip_one_of(&at, end, "eE"))
        return at == end;
    skip_one_of(&at, end, "+-");
    return skip_digits(&at, end) && at == end;
}

static bool spells(const char *at, const char *end, const char *word) {
    return (size_t)(end - at) == strlen(word) && memcmp(at, word, strlen(word)) == 0;
}

static const char *word_mistake(const char *at, const char *end) {
    if (is_number(at, end) || spells(at, end, "true") || spells(at, end, "false") ||
        spells(at, end, "null"))
        return NULL;
    if (spells(at, end, "NaN") || spells(at + (*at == '-'), end, "Infinity"))
        return "JSON has no NaN or Infinity";
    return *at == '-' || isdigit((unsigned char)*at) ? "the number is malformed"
                                                     : "unexpected character";
}

bool moe_json_check(char *text, size_t length, size_t max_depth, const char *name,
                    moe_error *error) {
    moe_json_scanner scanner = {text, 0, length};
    for (size_t depth = 0;;) {
        moe_json_token token = moe_json_next(&scanner);
        const char *mistake = NULL;
        switch (token.kind) {
        case MOE_JSON_END:
            return true;
        case MOE_JSON_OPEN:
            if (++depth > max_depth)
                return moe_fail(error, MOE_ERROR_INPUT,
                                "%s is nested more than %zu deep, which is the limit", name,
                                max_depth);
            break;
        case MOE_JSON_CLOSE:
            mistake = depth-- ? NULL : "nothing is open";
            break;
        case MOE_JSON_SEPARATOR:
            break;
        case MOE_JSON_STRING:
            mistake = string_mistake((unsigned char *)text, &token);
            break;
        case MOE_JSON_UNCLOSED:
            mistake = "the string never ends";
            break;
        case MOE_JSON_COMMENT:
            mistake = "JSON has no comments";
            break;
        case MOE_JSON_WORD:
            mistake = word_mistake(text + token.start, text + token.end);
            break;
        }
        if (mistake)
            return malformed(name, token.start, mistake, error);
    }
}

json_object *moe_json_parse_checked(const char *text, size_t length, const char *name,
                                    moe_error *error) {
    json_tokener *tokener = json_tokener_new_ex(MOE_JSON_MAX_DEPTH + 1);
    if (!tokener) {
        moe_fail_memory(error);
        return NULL;
    }
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    // With the zero, which tells it that no more is coming.
    json_object *value = json_tokener_parse_ex(tokener, length ? text : "", (int)length + 1);
    enum json_tokener_error outcome = json_tokener_get_error(tokener);
    if (!value)
        malformed(name, json_tokener_get_parse_end(tokener),
                  outcome ? json_tokener_error_desc(outcome) : "it is null", error);
    json_tokener_free(tokener);
    return value;
}
