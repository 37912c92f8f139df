#include "base/json.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/file.h"
#include "base/json_scan.h"

enum { ESCAPE_LENGTH = 6, PAIR_LENGTH = 2 * ESCAPE_LENGTH, SURROGATES = 1024 };

// What an escape such as \ud83d stands for, counted from `first`; negative if it is no surrogate
// of those that begin there.
static int32_t surrogate(const char *at, int32_t first) {
    char digits[5] = {0};
    for (size_t i = 0; i < 4; i++) {
        if (at[0] != '\\' || at[1] != 'u' || !isxdigit((unsigned char)at[2 + i]))
            return -1;
        digits[i] = at[2 + i];
    }
    int32_t offset = (int32_t)strtol(digits, NULL, 16) - first;
    return offset < SURROGATES ? offset : -1;
}

// The character of an escaped pair, or 0.
static int32_t pair_at(const char *at, size_t left) {
    int32_t high = left >= PAIR_LENGTH ? surrogate(at, 0xD800) : -1;
    int32_t low = high < 0 ? -1 : surrogate(at + ESCAPE_LENGTH, 0xDC00);
    return low < 0 ? 0 : 0x10000 + high * SURROGATES + low;
}

// Spells a string's escaped pairs in UTF-8. Spaces after the string make up for the length.
static void mend_string(char *text, size_t at, size_t end) {
    size_t kept = at;
    while (at < end) {
        int32_t character = text[at] == '\\' ? pair_at(text + at, end - at) : 0;
        if (character) {
            kept += (size_t)utf8proc_encode_char(character, (uint8_t *)text + kept);
            at += PAIR_LENGTH;
            continue;
        }
        if (text[at] == '\\')
            text[kept++] = text[at++];
        text[kept++] = text[at++];
    }
    memset(text + kept, ' ', end - kept);
}

static bool may_have_pairs(const char *text, size_t length) {
    return length && (memmem(text, length, "\\ud", 3) || memmem(text, length, "\\uD", 3));
}

static void mend_pairs(char *text, size_t length) {
    moe_json_scanner scanner = {text, 0, length};
    for (moe_json_token token; (token = moe_json_next(&scanner)).kind != MOE_JSON_END;)
        if (token.kind == MOE_JSON_STRING)
            mend_string(text, token.start, token.end);
}

static bool within_limits(moe_json_shape shape, size_t length, const char *name, moe_error *error) {
    if (length > MOE_JSON_MAX_BYTES)
        return moe_fail_too_large(error, name, MOE_JSON_MAX_BYTES);
    return (shape.objects + shape.lists <= MOE_JSON_MAX_CONTAINERS &&
            shape.commas < MOE_JSON_MAX_VALUES) ||
           moe_fail(error, MOE_ERROR_INPUT,
                    "%s has more than the limit of %d JSON values, or %d lists and objects; "
                    "check that it is the right one",
                    name, MOE_JSON_MAX_VALUES, MOE_JSON_MAX_CONTAINERS);
}

static size_t mark_length(const char *text, size_t length) {
    return length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

bool moe_json_prepare(char *text, size_t length, const char *name, moe_error *error) {
    if (mark_length(text, length))
        memset(text, ' ', mark_length(text, length));
    if (may_have_pairs(text, length))
        mend_pairs(text, length);
    return within_limits(moe_json_skip(&(moe_json_scanner){text, 0, length}), length, name, error);
}

typedef struct {
    json_object *value;
    const char *problem; // with neither, memory ran out
    size_t end;
} outcome;

static outcome parse(const char *text, size_t length) {
    bool has_pairs = may_have_pairs(text, length);
    json_tokener *tokener = json_tokener_new_ex(MOE_JSON_MAX_DEPTH);
    char *mended = has_pairs ? malloc(length) : NULL;
    if (mended)
        mend_pairs(memcpy(mended, text, length), length);
    outcome result = {0};
    if (tokener && (mended || !has_pairs)) {
        result.value = json_tokener_parse_ex(tokener, mended ? mended : text, (int)length);
        enum json_tokener_error status = json_tokener_get_error(tokener);
        result.end = json_tokener_get_parse_end(tokener);
        result.problem = status == json_tokener_continue      ? "it ends too early"
                         : status == json_tokener_error_depth ? "it nests past the limit of 128"
                         : status != json_tokener_success     ? json_tokener_error_desc(status)
                         : !result.value                      ? "it is null"
                                                              : NULL;
    }
    if (tokener)
        json_tokener_free(tokener);
    free(mended);
    return result;
}

json_object *moe_json_take(const char *text, size_t length, size_t *used, moe_error *error) {
    moe_json_scanner scanner = {text, 0, length};
    moe_json_shape shape = moe_json_skip(&scanner);
    *used = scanner.at;
    if (!within_limits(shape, *used, "", &(moe_error){0}))
        return NULL;
    outcome result = parse(text, *used);
    if (!result.problem && !result.value)
        moe_fail_memory(error);
    if (result.end == *used)
        return result.value;
    json_object_put(result.value);
    return NULL;
}

static json_object *parse_object(const char *text, size_t length, const char *name,
                                 const char *remedy, moe_error *error) {
    size_t start = mark_length(text, length), line = 1;
    if (!within_limits(moe_json_skip(&(moe_json_scanner){text, start, length}), length, name,
                       error))
        return NULL;
    outcome result = parse(text + start, length - start);
    size_t end = start + result.end;
    if (!result.problem && !result.value)
        moe_fail_memory(error);
    else if (!result.problem && !json_object_is_type(result.value, json_type_object))
        result.problem = "an object is expected";
    else if (!result.problem && end < length && text[end])
        result.problem = "text follows the object";
    if (!result.problem)
        return result.value;
    for (size_t i = 0; i < end; i++)
        line += text[i] == '\n';
    moe_fail(error, MOE_ERROR_INPUT, "%s is not valid JSON at byte %zu, in line %zu: %s; %s", name,
             end, line, result.problem, remedy);
    json_object_put(result.value);
    return NULL;
}

json_object *moe_json_parse(const char *text, size_t length, const char *name, moe_error *error) {
    return parse_object(text, length, name, "make it one JSON object, in UTF-8", error);
}

json_object *moe_json_parse_file(const char *text, size_t length, const char *path,
                                 moe_error *error) {
    return moe_refuse_lfs_pointer(path, text, length, error)
               ? parse_object(text, length, path,
                              "correct it and save it as UTF-8, or download it again", error)
               : NULL;
}

json_object *moe_json_load(const char *path, moe_error *error) {
    moe_buffer text = {0};
    json_object *root = moe_file_read(path, MOE_JSON_MAX_BYTES, &text, error)
                            ? moe_json_parse_file(text.data, text.length, path, error)
                            : NULL;
    moe_buffer_free(&text);
    return root;
}

json_object *moe_json_get(const json_object *object, const char *key) {
    json_object *member = NULL;
    json_object_object_get_ex(object, key, &member);
    return member;
}

const char *moe_json_text(const json_object *object, const char *key) {
    json_object *member = moe_json_get(object, key);
    return json_object_is_type(member, json_type_string) ? json_object_get_string(member) : NULL;
}

bool moe_json_set(json_object *object, const char *key, json_object *value) {
    if (object && value && json_object_object_add(object, key, value) == 0)
        return true;
    json_object_put(value);
    return false;
}

size_t moe_json_length(const json_object *array) {
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

bool moe_json_number(const json_object *value, double *number) {
    if (!json_object_is_type(value, json_type_int) && !json_object_is_type(value, json_type_double))
        return false;
    *number = json_object_get_double(value);
    return isfinite(*number);
}

bool moe_json_integer(const json_object *value, int64_t *integer) {
    double number;
    if (!moe_json_number(value, &number) || number != floor(number) || fabs(number) >= 0x1p63)
        return false;
    *integer = json_object_get_int64(value);
    return true;
}
