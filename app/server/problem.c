#include "problem.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "../flag_names.h"
#include "base/json.h"
#include "redaction.h"

bool refuse(problem *why, unsigned status, const char *format, ...) {
    if (why->status)
        return false;
    why->status = status;
    va_list values;
    va_start(values, format);
    vsnprintf(why->message, sizeof why->message, format, values);
    va_end(values);
    return false;
}

bool refuse_as(problem *why, const moe_error *error) {
    bool theirs = error->status == MOE_ERROR_ARGUMENT || error->status == MOE_ERROR_INPUT ||
                  error->status == MOE_ERROR_UNSUPPORTED;
    char *told = WITH_FLAGS(error->message);
    if (!theirs && !why->status) // only whoever runs the server can mend it, and needs the path
        fprintf(stderr, "moestream: %s\n", told);
    return refuse(why, theirs ? MHD_HTTP_BAD_REQUEST : MHD_HTTP_INTERNAL_SERVER_ERROR, "%s",
                  redact(told));
}

bool refuse_for_model(problem *why, const char *name, const moe_error *error) {
    return refuse(why, MHD_HTTP_INTERNAL_SERVER_ERROR, "%s cannot be loaded: %s", name,
                  redact(WITH_FLAGS(error->message)));
}

bool refuse_for_memory(problem *why) {
    return refuse(why, MHD_HTTP_INTERNAL_SERVER_ERROR, "the server is out of memory");
}

json_object *field(json_object *object, const char *key) {
    return json_object_object_get(object, key);
}

json_object *needed_field(json_object *object, const char *key, json_type type, problem *why) {
    static const char *const names[] = {[json_type_boolean] = "true or false",
                                        [json_type_object] = "an object",
                                        [json_type_array] = "a list",
                                        [json_type_string] = "a string"};
    json_object *value = field(object, key);
    if (json_object_is_type(value, type))
        return value;
    invalid(why, "'%s' %s %s", key, value ? "must be" : "is missing; give", names[type]);
    return NULL;
}

json_object *typed_field(json_object *object, const char *key, json_type type, problem *why) {
    return field(object, key) ? needed_field(object, key, type, why) : NULL;
}

const char *string_field(json_object *object, const char *key, problem *why) {
    return json_object_get_string(typed_field(object, key, json_type_string, why));
}

bool flag_field(json_object *object, const char *key, bool otherwise, problem *why) {
    json_object *value = typed_field(object, key, json_type_boolean, why);
    return value ? json_object_get_boolean(value) : otherwise;
}

static double number_of(json_object *value) {
    double number;
    return moe_json_number(value, &number) ? number : NAN;
}

void real_field(json_object *object, const char *key, double low, double high, float *value,
                problem *why) {
    json_object *given = field(object, key);
    double number = number_of(given);
    if (number >= low && number <= high)
        *value = (float)number;
    else if (given)
        invalid(why, "'%s' must be a number from %g to %g", key, low, high);
}

bool integer_field(json_object *object, const char *key, int64_t low, int64_t high, int64_t *value,
                   problem *why) {
    json_object *given = field(object, key);
    double number = number_of(given);
    if (number >= (double)low && number <= (double)high && number == floor(number)) {
        bool exact = json_object_is_type(given, json_type_int);
        *value = exact ? json_object_get_int64(given) : number < 0x1p63 ? (int64_t)number : high;
        return true;
    }
    if (given && high < INT64_MAX)
        invalid(why, "'%s' must be a whole number from %" PRId64 " to %" PRId64, key, low, high);
    else if (given && low > INT64_MIN)
        invalid(why, "'%s' must be a whole number from %" PRId64 " up", key, low);
    else if (given)
        invalid(why, "'%s' must be a whole number of 64 bits", key);
    return false;
}

void count_field(json_object *object, const char *key, int64_t low, int64_t high, size_t *value,
                 problem *why) {
    int64_t count;
    // Where a negative count is allowed it means "no limit", as 0 does to the library.
    if (integer_field(object, key, low, high, &count, why))
        *value = count < 0 ? 0 : (size_t)count;
}

void unsupported_field(json_object *object, const char *key, const char *remedy, problem *why) {
    json_object *value = field(object, key);
    bool asked = json_object_is_type(value, json_type_object)
                     ? json_object_object_length(value) > 0
                     : item_count(value) || json_object_get_boolean(value);
    if (asked)
        invalid(why, "'%s' is not supported; %s", key, remedy);
}

size_t item_count(json_object *list) {
    return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

json_object *object_item(json_object *list, size_t index, const char *name, problem *why) {
    json_object *item = json_object_array_get_idx(list, index);
    if (json_object_is_type(item, json_type_object))
        return item;
    invalid(why, "%s[%zu] must be an object", name, index);
    return NULL;
}
