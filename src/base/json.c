#include "base/json.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/file.h"

enum { ESCAPE_LENGTH = 6, PAIR_LENGTH = 2 * ESCAPE_LENGTH, SURROGATES = 1024 };

typedef struct {
    size_t length; // of the first value, with any white space before it
    size_t containers, values;
    bool has_pairs;
} survey;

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

// From a string's opening quote to past its end. Where `mended` is the text itself, pairs are
// rewritten, and spaces after the string make up for the length.
static size_t pass_string(const char *text, size_t length, size_t at, char *mended, survey *found) {
    char quote = text[at++];
    size_t kept = at;
    for (bool closed = false; at < length && !closed;) {
        int32_t character = text[at] == '\\' ? pair_at(text + at, length - at) : 0;
        size_t size = character ? PAIR_LENGTH : text[at] == '\\' && at + 1 < length ? 2 : 1;
        closed = text[at] == quote;
        found->has_pairs |= character != 0;
        if (mended && character) {
            kept += (size_t)utf8proc_encode_char(character, (uint8_t *)mended + kept);
        } else if (mended) {
            memmove(mended + kept, text + at, size);
            kept += size;
        }
        at += size;
    }
    if (mended)
        memset(mended + kept, ' ', at - kept);
    return at;
}

static size_t pass_comment(const char *text, size_t length, size_t at) {
    const char *close = text[at + 1] == '*' ? "*/" : "\n";
    const char *end = memmem(text + at + 2, length - at - 2, close, strlen(close));
    return end ? (size_t)(end - text) + strlen(close) : length;
}

// json-c takes comments and single quotes, so this must too.
static survey survey_of(const char *text, size_t length, char *mended) {
    survey found = {0};
    size_t at = 0, depth = 0;
    for (bool ended = false; at < length && !ended;) {
        char next = text[at];
        bool quote = next == '"' || next == '\'', closes = next == '}' || next == ']';
        at = quote                            ? pass_string(text, length, at, mended, &found)
             : next == '/' && at + 1 < length ? pass_comment(text, length, at)
                                              : at + 1;
        found.values += next == ',';
        found.containers += next == '{' || next == '[';
        depth += next == '{' || next == '[';
        depth -= closes && depth;
        ended = (quote || closes) && !depth;
    }
    found.length = at;
    return found;
}

static bool within_limits(survey found, size_t length, const char *name, moe_fault *fault) {
    if (length > MOE_JSON_MAX_BYTES)
        return moe_fail_too_large(fault, name, MOE_JSON_MAX_BYTES);
    return (found.containers <= MOE_JSON_MAX_CONTAINERS && found.values < MOE_JSON_MAX_VALUES) ||
           moe_fail(fault, MOE_FAULT_INPUT,
                    "%s has more than the limit of %d JSON values, or %d lists and objects; "
                    "check that it is the right one",
                    name, MOE_JSON_MAX_VALUES, MOE_JSON_MAX_CONTAINERS);
}

static size_t mark_length(const char *text, size_t length) {
    return length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

bool moe_json_prepare(char *text, size_t length, const char *name, moe_fault *fault) {
    if (mark_length(text, length))
        memset(text, ' ', mark_length(text, length));
    return within_limits(survey_of(text, length, text), length, name, fault);
}

typedef struct {
    json_object *value;
    const char *problem; // with neither, memory ran out
    size_t end;
} outcome;

static outcome parse(const char *text, size_t length, bool has_pairs) {
    json_tokener *tokener = json_tokener_new_ex(MOE_JSON_MAX_DEPTH);
    char *mended = has_pairs ? malloc(length) : NULL;
    if (mended)
        survey_of(memcpy(mended, text, length), length, mended);
    outcome result = {0};
    if (tokener && (mended || !has_pairs)) {
        result.value = json_tokener_parse_ex(tokener, mended ? mended : text, (int)length);
        enum json_tokener_error error = json_tokener_get_error(tokener);
        result.end = json_tokener_get_parse_end(tokener);
        result.problem = error == json_tokener_continue      ? "it ends too early"
                         : error == json_tokener_error_depth ? "it nests past the limit of 128"
                         : error != json_tokener_success     ? json_tokener_error_desc(error)
                         : !result.value                     ? "it is null"
                                                             : NULL;
    }
    if (tokener)
        json_tokener_free(tokener);
    free(mended);
    return result;
}

json_object *moe_json_take(const char *text, size_t length, size_t *used, moe_fault *fault) {
    survey found = survey_of(text, length, NULL);
    *used = found.length;
    if (!within_limits(found, found.length, "", &(moe_fault){0}))
        return NULL;
    outcome result = parse(text, found.length, found.has_pairs);
    if (!result.problem && !result.value)
        moe_fail_memory(fault);
    if (result.end == found.length)
        return result.value;
    json_object_put(result.value);
    return NULL;
}

static json_object *parse_object(const char *text, size_t length, const char *name,
                                 const char *remedy, moe_fault *fault) {
    size_t start = mark_length(text, length), line = 1;
    survey found = survey_of(text + start, length - start, NULL);
    if (!within_limits(found, length, name, fault))
        return NULL;
    outcome result = parse(text + start, length - start, found.has_pairs);
    size_t end = start + result.end;
    if (!result.problem && !result.value)
        moe_fail_memory(fault);
    else if (!result.problem && !json_object_is_type(result.value, json_type_object))
        result.problem = "an object is expected";
    else if (!result.problem && end < length && text[end])
        result.problem = "text follows the object";
    if (!result.problem)
        return result.value;
    for (size_t i = 0; i < end; i++)
        line += text[i] == '\n';
    moe_fail(fault, MOE_FAULT_INPUT, "%s is not valid JSON at byte %zu, in line %zu: %s; %s", name,
             end, line, result.problem, remedy);
    json_object_put(result.value);
    return NULL;
}

json_object *moe_json_parse(const char *text, size_t length, const char *name, moe_fault *fault) {
    return parse_object(text, length, name, "make it one JSON object, in UTF-8", fault);
}

json_object *moe_json_parse_file(const char *text, size_t length, const char *path,
                                 moe_fault *fault) {
    return moe_refuse_lfs_pointer(path, text, length, fault)
               ? parse_object(text, length, path,
                              "correct it and save it as UTF-8, or download it again", fault)
               : NULL;
}

json_object *moe_json_load(const char *path, moe_fault *fault) {
    moe_buffer text = {0};
    json_object *root = moe_file_read(path, MOE_JSON_MAX_BYTES, &text, fault)
                            ? moe_json_parse_file(text.data, text.length, path, fault)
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
