#include "base/json.h"

#include <math.h>
#include <string.h>

#include "base/file.h"

json_object *moe_json_parse(const char *text, size_t length, const char *name, moe_fault *fault) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    size_t start = length >= 3 && memcmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    if (length > MOE_JSON_MAX_BYTES) {
        moe_fail(fault, MOE_FAULT_INPUT, "%s is larger than the limit of %d bytes", name,
                 MOE_JSON_MAX_BYTES);
        return NULL;
    }
    json_tokener *tokener = json_tokener_new_ex(MOE_JSON_MAX_DEPTH);
    if (!tokener) {
        moe_fail_memory(fault);
        return NULL;
    }
    json_object *root = json_tokener_parse_ex(tokener, text + start, (int)(length - start));
    enum json_tokener_error error = json_tokener_get_error(tokener);
    size_t end = start + json_tokener_get_parse_end(tokener);
    json_tokener_free(tokener);

    const char *problem = error == json_tokener_continue  ? "it ends too early"
                          : error != json_tokener_success ? json_tokener_error_desc(error)
                          : !json_object_is_type(root, json_type_object) ? "an object is expected"
                          : end < length && text[end]                    ? "text follows the object"
                                                                         : NULL;
    if (!problem)
        return root;
    moe_fail(fault, MOE_FAULT_INPUT, "%s is not valid JSON at byte %zu: %s", name, end, problem);
    json_object_put(root);
    return NULL;
}

json_object *moe_json_load(const char *path, moe_fault *fault) {
    moe_buffer text = {0};
    json_object *root = moe_file_read(path, MOE_JSON_MAX_BYTES, &text, fault)
                            ? moe_json_parse(text.data, text.length, path, fault)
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
