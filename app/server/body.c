#include "body.h"

#include <utf8proc.h>

// In json-c, times the three forms that a request takes: as sent, as a chat, and in the template.
enum { OBJECT_BYTES = 3 * 800, LIST_BYTES = 3 * 350, VALUE_BYTES = 3 * 80 };

static bool malformed(problem *why, size_t offset, const char *reason) {
    return invalid(why, "the body is not valid JSON at byte %zu: %s", offset, reason);
}

// The size of the character at `at`, or 0 if it is not UTF-8.
static size_t mend_character(unsigned char *at, size_t left) {
    if (left >= 3 && at[0] == 0xED && (at[1] & 0xE0) == 0xA0 && (at[2] & 0xC0) == 0x80)
        at[0] = 0xEF, at[1] = 0xBF, at[2] = 0xBD;
    utf8proc_int32_t character;
    utf8proc_ssize_t size = utf8proc_iterate(at, (utf8proc_ssize_t)left, &character);
    return size > 0 ? (size_t)size : 0;
}

// Moves from a string's opening quote to its closing one.
static bool pass_string(buffer *body, size_t *offset, problem *why) {
    unsigned char *bytes = (unsigned char *)body->data;
    size_t at = *offset + 1;
    for (size_t size; at < body->length && bytes[at] != '"'; at += size) {
        if (bytes[at] < ' ')
            return malformed(why, at, "a control character must be escaped");
        size = bytes[at] == '\\' ? 2 : mend_character(bytes + at, body->length - at);
        if (!size)
            return malformed(why, at, "it is not UTF-8");
    }
    *offset = at;
    return true;
}

bool survey_body(buffer *body, size_t *memory, problem *why) {
    size_t depth = 0;
    *memory = body->length * MEMORY_PER_BODY_BYTE;
    for (size_t at = 0; at < body->length && !why->status; at++) {
        char next = body->data[at];
        if (next == '"') {
            pass_string(body, &at, why);
        } else if (next == '{' || next == '[') {
            *memory += next == '{' ? OBJECT_BYTES : LIST_BYTES;
            if (++depth > MAX_NESTING)
                invalid(why, "the body is nested more than %d deep, which is the limit",
                        MAX_NESTING);
        } else if (next == '}' || next == ']') {
            depth -= depth > 0;
        } else if (next == ',') {
            *memory += VALUE_BYTES;
        } else if (next == 'N' || next == 'I') {
            malformed(why, at, "JSON has no NaN or Infinity");
        } else if (!next || !strchr(": \t\r\n0123456789+-.Etruefalsn", next)) {
            malformed(why, at, "unexpected character");
        }
    }
    return !why->status;
}

json_object *parse_body(const buffer *body, problem *why) {
    json_tokener *tokener = json_tokener_new_ex(MAX_NESTING + 1);
    if (!tokener) {
        refuse_for_memory(why);
        return NULL;
    }
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    // With the zero, which tells it that no more is coming.
    json_object *root =
        json_tokener_parse_ex(tokener, body->data ? body->data : "", (int)body->length + 1);
    enum json_tokener_error error = json_tokener_get_error(tokener);
    if (error != json_tokener_success)
        malformed(why, json_tokener_get_parse_end(tokener), json_tokener_error_desc(error));
    else if (!json_object_is_type(root, json_type_object))
        invalid(why, "the body must be a JSON object");
    json_tokener_free(tokener);
    if (!why->status)
        return root;
    json_object_put(root);
    return NULL;
}
