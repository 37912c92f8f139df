#include "body.h"

#include "base/json_scan.h"
#include "base/json_strict.h"

// In json-c. A request is in four such forms on its way to a prompt, and two of them stay.
enum { OBJECT_BYTES = 800, LIST_BYTES = 350, VALUE_BYTES = 80 };
// For each level, where a template indents what it prints.
enum { INDENT_BYTES = 24 };

weight weigh_json(const char *text, size_t length, bool without_images) {
    moe_json_shape shape = moe_json_skip(&(moe_json_scanner){text, 0, length});
    length -= without_images ? moe_base64_bytes(text, length) : 0;
    size_t tree =
        shape.objects * OBJECT_BYTES + shape.lists * LIST_BYTES + shape.commas * VALUE_BYTES;
    return (weight){length * MEMORY_PER_BODY_BYTE + 4 * tree + shape.indents * INDENT_BYTES,
                    2 * (length + tree)};
}

bool check_body(moe_buffer *body, problem *why) {
    moe_error error = {0};
    if (!moe_json_prepare(body->data, body->length, "the body", &error))
        return refuse(why, MHD_HTTP_CONTENT_TOO_LARGE, "%s", error.message);
    return moe_json_check(body->data, body->length, MAX_NESTING, "the body", &error) ||
           refuse_as(why, &error);
}

json_object *parse_body(const moe_buffer *body, problem *why) {
    moe_error error = {0};
    json_object *root = moe_json_parse_checked(body->data, body->length, "the body", &error);
    if (json_object_is_type(root, json_type_object))
        return root;
    if (root)
        invalid(why, "the body must be a JSON object");
    else
        refuse_as(why, &error);
    json_object_put(root);
    return NULL;
}
