// Why a request is refused, and the reading of its fields. The first problem is the one that is
// kept, so a caller may read on and check once.
#pragma once

#include <json-c/json.h>
#include <microhttpd.h>
#include <string.h>

#include "moestream.h"

enum { HUNG_UP = 499 };

typedef struct {
    unsigned status;     // of HTTP; 0 while all is well
    const char *code;    // OpenAI's, where clients act on one
    const char *allowed; // the methods that the route takes, where another was used
    char message[1024];
} problem;

// All return false.
bool refuse(problem *why, unsigned status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool refuse_as(problem *why, const moe_error *error);
// For a model that does not open or load, which is never the client's doing.
bool refuse_for_model(problem *why, const char *name, const moe_error *error);
bool refuse_for_memory(problem *why);
#define invalid(why, ...) refuse(why, MHD_HTTP_BAD_REQUEST, __VA_ARGS__)

// A member that is absent or null gives NULL, or leaves the value as it was. So does one of the
// wrong type, with a problem.
json_object *field(json_object *object, const char *key);
json_object *typed_field(json_object *object, const char *key, json_type type, problem *why);
json_object *needed_field(json_object *object, const char *key, json_type type, problem *why);
const char *string_field(json_object *object, const char *key, problem *why);
bool flag_field(json_object *object, const char *key, bool otherwise, problem *why);
void real_field(json_object *object, const char *key, double low, double high, float *value,
                problem *why);
bool integer_field(json_object *object, const char *key, int64_t low, int64_t high, int64_t *value,
                   problem *why);
void count_field(json_object *object, const char *key, int64_t low, int64_t high, size_t *value,
                 problem *why);

// Refuses a member that asks for something: one that is not null, false or empty.
void unsupported_field(json_object *object, const char *key, const char *remedy, problem *why);

size_t item_count(json_object *list); // 0 for anything but a list
// An item of the list called `name`, which must hold objects.
json_object *object_item(json_object *list, size_t index, const char *name, problem *why);

static inline bool same(const char *text, const char *known) {
    return text && strcmp(text, known) == 0;
}
