#include "body.h"

#include <utf8proc.h>

// In json-c. A request is in four such forms on its way to a prompt, and two of them stay.
enum { OBJECT_BYTES = 800, LIST_BYTES = 350, VALUE_BYTES = 80 };
// For each level, where a template indents what it prints.
enum { INDENT_BYTES = 24 };

weight weigh_json(const char *text, size_t length) {
    size_t tree = 0, indents = 0, depth = 0;
    bool quoted = false;
    for (size_t at = 0; at < length; at++) {
        char next = text[at];
        quoted ^= next == '"';
        at += next == '\\';
        if (quoted || !strchr("{[,]}", next))
            continue;
        tree += next == '{'   ? OBJECT_BYTES
                : next == '[' ? LIST_BYTES
                : next == ',' ? VALUE_BYTES
                              : 0;
        depth += next == '{' || next == '[';
        depth -= next == '}' || next == ']';
        indents += depth * INDENT_BYTES;
    }
    return (weight){length * MEMORY_PER_BODY_BYTE + 4 * tree + indents, 2 * (length + tree)};
}

static bool malformed(problem *why, size_t offset, const char *reason) {
    return invalid(why,
                   "the body is not valid JSON at byte %zu: %s; send one JSON object, in UTF-8",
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

// Moves from a string's opening quote to its end.
static bool pass_string(buffer *body, size_t *offset, problem *why) {
    unsigned char *bytes = (unsigned char *)body->data;
    size_t at = *offset + 1;
    for (size_t size; at < body->length && bytes[at] != '"'; at += size) {
        if (bytes[at] < ' ')
            return malformed(why, at, "a control character must be escaped");
        if (!(size = bytes[at] == '\\' ? 2 : mend_character(bytes + at, body->length - at)))
            return malformed(why, at, "it is not UTF-8");
    }
    if (at >= body->length)
        return malformed(why, *offset, "the string never ends");
    *offset = at;
    return true;
}

// Moves to a number's last character. json-c would take "1." and "01.5", and echo them.
static void pass_number(const buffer *body, size_t *offset, problem *why) {
    static const char digits[] = "0123456789";
    const char *start = body->data + *offset, *at = start + (*start == '-');
    size_t count = *at == '0' ? 1 : strspn(at, digits);
    if (count && *(at += count) == '.')
        at += 1 + (count = strspn(at + 1, digits));
    if (count && (*at == 'e' || *at == 'E')) {
        at += 1 + (at[1] == '+' || at[1] == '-');
        at += count = strspn(at, digits);
    }
    if (count && !strspn(at, "0123456789.eE+-"))
        *offset += (size_t)(at - start) - 1;
    else if (*at != 'I') // which has a message of its own
        malformed(why, *offset, "the number is malformed");
}

bool check_body(buffer *body, problem *why) {
    moe_error error;
    if (!moe_prepare_json(body->data, body->length, "the body", &error))
        return refuse(why, MHD_HTTP_CONTENT_TOO_LARGE, "%s", error.message);
    size_t depth = 0;
    for (size_t at = 0; at < body->length && !why->status; at++) {
        char next = body->data[at];
        if (next == '"') {
            pass_string(body, &at, why);
        } else if (next == '{' || next == '[') {
            if (++depth > MAX_NESTING)
                invalid(why, "the body is nested more than %d deep, which is the limit",
                        MAX_NESTING);
        } else if (next == '}' || next == ']') {
            if (!depth--)
                malformed(why, at, "nothing is open");
        } else if (next == '-' || (next >= '0' && next <= '9')) {
            pass_number(body, &at, why);
        } else if (next == 'N' || next == 'I') {
            malformed(why, at, "JSON has no NaN or Infinity");
        } else if (!next || !strchr(",: \t\r\ntruefalsn", next)) {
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
