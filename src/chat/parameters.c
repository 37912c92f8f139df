#include "chat/parameters.h"

#include <string.h>

#include "base/numbers.h"
#include "grammar/grammar.h"

enum { TEXT = 1, NUMBER = 2, BOOLEAN = 4, NOTHING = 8, LIST = 16, OBJECT = 32, ANY = 63 };

// References may form cycles.
enum { MAX_VISITS = 256 };

static unsigned kind_named(json_object *name) {
    static const struct {
        const char *name;
        unsigned kind;
    } kinds[] = {{"string", TEXT},  {"number", NUMBER}, {"integer", NUMBER}, {"boolean", BOOLEAN},
                 {"null", NOTHING}, {"array", LIST},    {"object", OBJECT}};
    for (size_t i = 0; i < MOE_COUNT(kinds); i++)
        if (moe_chat_says(name, kinds[i].name))
            return kinds[i].kind;
    return ANY;
}

static unsigned kind_of(json_object *value) {
    static const unsigned kinds[] = {
        [json_type_null] = NOTHING, [json_type_boolean] = BOOLEAN, [json_type_double] = NUMBER,
        [json_type_int] = NUMBER,   [json_type_object] = OBJECT,   [json_type_array] = LIST,
        [json_type_string] = TEXT};
    return kinds[json_object_get_type(value)];
}

static unsigned kinds_among(json_object *list, unsigned (*kind)(json_object *)) {
    unsigned kinds = moe_json_length(list) ? 0 : ANY;
    for (size_t i = 0; i < moe_json_length(list); i++)
        kinds |= kind(json_object_array_get_idx(list, i));
    return kinds;
}

static unsigned kinds_of(json_object *root, json_object *schema, size_t *visits) {
    if (!schema || ++*visits > MAX_VISITS)
        return ANY;
    json_object *type = moe_json_get(schema, "type"), *other;
    unsigned kinds = kind_named(type) & kinds_among(type, kind_named) &
                     kinds_among(moe_json_get(schema, "enum"), kind_of);
    if (json_object_object_get_ex(schema, "const", &other))
        kinds &= kind_of(other);
    const char *reference = moe_json_text(schema, "$ref");
    if (reference && *reference == '#' && json_pointer_get(root, reference + 1, &other) == 0)
        kinds &= kinds_of(root, other, visits);
    static const char *const combinations[] = {"anyOf", "oneOf", "allOf"};
    for (size_t c = 0; c < MOE_COUNT(combinations); c++) {
        json_object *parts = moe_json_get(schema, combinations[c]);
        unsigned some = moe_json_length(parts) ? 0 : ANY, all = ANY;
        for (size_t i = 0; i < moe_json_length(parts); i++) {
            unsigned part = kinds_of(root, json_object_array_get_idx(parts, i), visits);
            some |= part;
            all &= part;
        }
        kinds &= strcmp(combinations[c], "allOf") == 0 ? all : some;
    }
    return kinds | (json_object_get_boolean(moe_json_get(schema, "nullable")) ? NOTHING : 0);
}

bool moe_parameter_admits(json_object *root, json_object *schema, char first) {
    unsigned kind = first == '"'                   ? TEXT
                    : first == '{'                 ? OBJECT
                    : first == '['                 ? LIST
                    : first == 'n'                 ? NOTHING
                    : first == 't' || first == 'f' ? BOOLEAN
                                                   : NUMBER;
    return kinds_of(root, schema, &(size_t){0}) & kind;
}

bool moe_parameter_is_text(json_object *root, json_object *schema) {
    return kinds_of(root, schema, &(size_t){0}) == TEXT;
}

static bool is_listed(const char *key, const char *const *list) {
    while (*list && strcmp(*list, key) != 0)
        list++;
    return *list;
}

const char *moe_schema_other_keyword(json_object *schema, const char *const *keywords) {
    if (!json_object_is_type(schema, json_type_object))
        return NULL;
    json_object_object_foreach(schema, key, value) {
        if ((value || strcmp(key, "const") == 0) && !is_listed(key, keywords) &&
            moe_keyword_asserts(key))
            return key;
    }
    return NULL;
}

moe_spelling moe_parameter_spelling(json_object *schema) {
    json_object *choices = moe_json_get(schema, "enum");
    if (kind_named(moe_json_get(schema, "type")) != TEXT ||
        moe_schema_other_keyword(schema, (const char *const[]){"type", "enum", NULL}))
        return MOE_SPELL_JSON;
    if (!choices)
        return MOE_SPELL_TEXT;
    return kinds_among(choices, kind_of) == TEXT ? MOE_SPELL_CHOICE : MOE_SPELL_JSON;
}
