// The numbers among a GGUF file's metadata, as JSON.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "format/gguf.h"

enum { LONGEST_ARRAY = 4096, MOST_NUMBERS = 1 << 16, KEY_BYTES = 256 };

static bool is_float(const moe_gguf_value *value) {
    return value->type == MOE_GGUF_F32 || value->type == MOE_GGUF_F64;
}

static json_object *json_number(const moe_gguf *gguf, const moe_gguf_value *value, size_t index) {
    double number = moe_gguf_number(gguf, value, index, 0);
    if (is_float(value))
        return json_object_new_double(number);
    if (value->type != MOE_GGUF_U64 && value->type != MOE_GGUF_I64)
        return json_object_new_int64((int64_t)number);
    int64_t exact; // a double would round it
    memcpy(&exact, gguf->bytes.data + value->first + index * sizeof exact, sizeof exact);
    return json_object_new_int64(exact);
}

static json_object *json_value(const moe_gguf *gguf, const moe_gguf_value *value) {
    json_object *made = value->array ? json_object_new_array() : json_number(gguf, value, 0);
    for (size_t i = 0; made && value->array && i < value->count; i++) {
        json_object *number = json_number(gguf, value, i);
        if (!number || json_object_array_add(made, number) != 0) {
            json_object_put(number);
            json_object_put(made);
            made = NULL;
        }
    }
    return made;
}

static json_object *json_greatest(const moe_gguf *gguf, const moe_gguf_value *value) {
    double greatest = -INFINITY;
    for (size_t i = 0; i < value->count; i++)
        greatest = fmax(greatest, moe_gguf_number(gguf, value, i, 0));
    return json_object_new_double(greatest);
}

// Takes over `made`. Of two values with one key the first counts, as in `moe_gguf_find`.
static bool add(json_object *numbers, moe_gguf_string name, const char *suffix, json_object *made,
                moe_error *error) {
    char key[KEY_BYTES + sizeof ".max"];
    snprintf(key, sizeof key, "%.*s%s", (int)name.length, name.text, suffix);
    bool known = moe_json_get(numbers, key);
    if (!known && made && json_object_object_add(numbers, key, made) == 0)
        return true;
    json_object_put(made);
    return known || moe_fail_memory(error);
}

json_object *moe_gguf_numbers(const moe_gguf *gguf, moe_error *error) {
    json_object *numbers = json_object_new_object();
    bool ok = numbers || moe_fail_memory(error);
    for (size_t i = 0, total = 0; ok && i < gguf->value_count; i++) {
        const moe_gguf_value *value = &gguf->values[i];
        size_t position = value->key;
        moe_gguf_string name = moe_gguf_next_string(gguf, &position);
        if (value->type == MOE_GGUF_STRING || value->type == MOE_GGUF_ARRAY ||
            name.length >= KEY_BYTES)
            continue;
        bool kept = value->count <= LONGEST_ARRAY;
        total += 1 + (kept ? value->count : 0);
        ok = (total <= MOST_NUMBERS ||
              moe_fail(error, MOE_ERROR_INPUT,
                       "%s has more than %d numbers among its settings, so it is not a model",
                       gguf->path, MOST_NUMBERS)) &&
             (!kept || add(numbers, name, "", json_value(gguf, value), error)) &&
             (!value->array || is_float(value) ||
              add(numbers, name, ".max", json_greatest(gguf, value), error));
    }
    if (ok)
        return numbers;
    json_object_put(numbers);
    return NULL;
}
