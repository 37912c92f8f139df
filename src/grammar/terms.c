#include "grammar/terms.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

enum { MAX_STEPS = 1 << 22, MAX_PROOF_DEPTH = 4, COMPARISONS_PER_STEP = 16 };

typedef enum {
    REFUSED,
    SCHEMA,
    ITEMS,
    LIST,
    BRANCHES,
    NAMES,
    MAP,
    COUNT,
    NUMBER,
    LIMIT,
    TEXT,
    FALSE_ONLY
} shape;

// Any other keyword asserts nothing, as the standard has it.
static const struct {
    const char *name;
    shape shape;
} KEYWORDS[] = {
    {"$ref", TEXT},
    {"allOf", BRANCHES},
    {"anyOf", BRANCHES},
    {"oneOf", BRANCHES},
    {"enum", LIST},
    {"properties", MAP},
    {"required", NAMES},
    {"additionalProperties", SCHEMA},
    {"propertyNames", SCHEMA},
    {"items", ITEMS},
    {"prefixItems", LIST},
    {"additionalItems", SCHEMA},
    {"minItems", COUNT},
    {"maxItems", COUNT},
    {"uniqueItems", FALSE_ONLY},
    {"minLength", COUNT},
    {"maxLength", COUNT},
    {"pattern", TEXT},
    {"format", TEXT},
    {"minimum", NUMBER},
    {"maximum", NUMBER},
    {"exclusiveMinimum", LIMIT},
    {"exclusiveMaximum", LIMIT},
    {"multipleOf", REFUSED},
    {"divisibleBy", REFUSED},
    {"not", REFUSED},
    {"if", REFUSED},
    {"contains", REFUSED},
    {"minProperties", REFUSED},
    {"maxProperties", REFUSED},
    {"patternProperties", REFUSED},
    {"dependencies", REFUSED},
    {"dependentRequired", REFUSED},
    {"dependentSchemas", REFUSED},
    {"unevaluatedItems", REFUSED},
    {"unevaluatedProperties", REFUSED},
    {"$dynamicRef", REFUSED},
    {"$recursiveRef", REFUSED},
};

bool moe_keyword_asserts(const char *keyword) {
    for (size_t i = 0; i < MOE_COUNT(KEYWORDS); i++)
        if (strcmp(keyword, KEYWORDS[i].name) == 0)
            return true;
    return strcmp(keyword, "type") == 0 || strcmp(keyword, "const") == 0;
}

static bool is(json_object *value, json_type type) {
    return json_object_is_type(value, type);
}

// The work of reading a value, in comparisons of short ones.
static size_t size_of(json_object *value) {
    size_t size = 1 + (size_t)json_object_get_string_len(value) / 32;
    for (size_t i = 0; i < moe_json_length(value); i++)
        size += size_of(json_object_array_get_idx(value, i));
    if (is(value, json_type_object)) {
        json_object_object_foreach(value, key, member) {
            size += strlen(key) / 32 + size_of(member);
        }
    }
    return size;
}

// References can have one value read any number of times, so each reading counts.
static void count_readings(moe_grammar *g, json_object *value, size_t times) {
    g->steps += times * size_of(value) / COMPARISONS_PER_STEP;
}

static bool has_shape(json_object *value, shape wanted) {
    double number;
    switch (wanted) {
    case SCHEMA:
        return is(value, json_type_object) || is(value, json_type_boolean);
    case ITEMS:
        return has_shape(value, SCHEMA) || has_shape(value, LIST);
    case LIST:
        return is(value, json_type_array) && moe_json_length(value) <= MOE_MAX_CHOICES;
    case BRANCHES:
        return has_shape(value, LIST) && moe_json_length(value);
    case NAMES:
        for (size_t i = 0; i < moe_json_length(value); i++)
            if (!has_shape(json_object_array_get_idx(value, i), TEXT))
                return false;
        return has_shape(value, LIST);
    case MAP:
        return is(value, json_type_object) && json_object_object_length(value) <= MOE_MAX_CHOICES;
    case COUNT:
        return moe_json_number(value, &number) && number >= 0 && number == floor(number);
    case NUMBER:
        return moe_json_number(value, &number);
    case LIMIT:
        return has_shape(value, NUMBER) || is(value, json_type_boolean);
    case TEXT:
        return is(value, json_type_string) &&
               strlen(json_object_get_string(value)) == (size_t)json_object_get_string_len(value);
    case FALSE_ONLY:
        return !json_object_get_boolean(value);
    default:
        return false;
    }
}

// Returns whether the schema has a keyword of the table.
static bool check_keywords(moe_grammar *g, json_object *schema) {
    bool any = false;
    for (size_t i = 0; i < MOE_COUNT(KEYWORDS); i++) {
        json_object *value = moe_json_get(schema, KEYWORDS[i].name);
        any |= value != NULL;
        if (KEYWORDS[i].shape == NAMES || KEYWORDS[i].shape == TEXT)
            count_readings(g, value, 4);
        if (!value || has_shape(value, KEYWORDS[i].shape))
            continue;
        if (KEYWORDS[i].shape == REFUSED || KEYWORDS[i].shape == FALSE_ONLY)
            return moe_refuse(g, "the schema keyword '%s' cannot be enforced; leave it out",
                              KEYWORDS[i].name);
        if (moe_json_length(value) > MOE_MAX_CHOICES ||
            (is(value, json_type_object) && json_object_object_length(value) > MOE_MAX_CHOICES))
            return moe_refuse(g, "the schema's '%s' has more than %d entries; simplify it",
                              KEYWORDS[i].name, MOE_MAX_CHOICES);
        return moe_refuse(g, "the schema's '%s' is malformed: %.80s; correct it", KEYWORDS[i].name,
                          json_object_to_json_string(value));
    }
    return any;
}

static unsigned type_named(moe_grammar *g, json_object *name) {
    static const char *const names[] = {"null",   "boolean", "integer", "number",
                                        "string", "array",   "object"};
    for (unsigned i = 0; is(name, json_type_string) && i < MOE_COUNT(names); i++)
        if (strcmp(json_object_get_string(name), names[i]) == 0)
            return 1U << i == MOE_TYPE_FRACTION ? MOE_TYPE_FRACTION | MOE_TYPE_INTEGER : 1U << i;
    return moe_refuse(g, "the schema's 'type' %.40s is not one of JSON's",
                      json_object_to_json_string(name));
}

static unsigned types_of(moe_grammar *g, json_object *type) {
    if (!is(type, json_type_array))
        return type ? type_named(g, type) : MOE_ALL_TYPES;
    g->steps += moe_json_length(type);
    unsigned types = 0;
    for (size_t i = 0; i < moe_json_length(type); i++)
        types |= type_named(g, json_object_array_get_idx(type, i));
    return types;
}

static json_object *resolve(moe_schema_reader *r, const char *reference) {
    moe_buffer pointer = {0};
    moe_buffer_text(&pointer, "");
    for (const char *c = reference + (*reference == '#'); *c; c++) {
        char byte = *c;
        if (byte == '%' && strspn(c + 1, "0123456789abcdefABCDEF") >= 2) {
            byte = (char)strtol((char[]){c[1], c[2], 0}, NULL, 16);
            c += 2;
        }
        moe_buffer_append(&pointer, &byte, 1);
    }
    json_object *target = NULL;
    if (pointer.failed)
        moe_fail_memory(r->grammar->fault);
    else if (*reference != '#' || json_pointer_get(r->root, pointer.data, &target) != 0 || !target)
        moe_fail(r->grammar->fault, MOE_FAULT_ARGUMENT,
                 "'$ref' %.120s leads nowhere; point it into the schema, as in #/$defs/name",
                 reference);
    moe_buffer_free(&pointer);
    return target;
}

bool moe_schema_step(moe_schema_reader *r) {
    if (++r->grammar->steps > MAX_STEPS)
        return moe_refuse(
            r->grammar,
            "the schema has too many combinations of alternatives and references; simplify it");
    return !moe_failed(r->grammar->fault);
}

void moe_terms_add(moe_schema_reader *r, moe_terms *terms, json_object *schema) {
    moe_grammar *g = r->grammar;
    if (!schema || !moe_schema_step(r))
        return;
    if (!is(schema, json_type_object)) {
        if (!is(schema, json_type_boolean))
            moe_fail(g->fault, MOE_FAULT_ARGUMENT,
                     "a schema must be an object or a boolean, not %.40s",
                     json_object_to_json_string(schema));
        terms->types = json_object_get_boolean(schema) ? terms->types : 0;
        return;
    }
    for (size_t i = 0; i < terms->count; i++)
        if (terms->schemas[i] == schema)
            return;
    terms->types &= types_of(g, moe_json_get(schema, "type"));
    if (!check_keywords(g, schema) && !json_object_object_get_ex(schema, "const", NULL))
        return;
    if (terms->count == MOE_MAX_TERMS) {
        moe_fail(g->fault, MOE_FAULT_ARGUMENT,
                 "'allOf', 'anyOf' and '$ref' put more than %d schemas on one value; merge some",
                 MOE_MAX_TERMS);
        return;
    }
    terms->schemas[terms->count++] = schema;
    if (moe_json_text(schema, "$ref"))
        moe_terms_add(r, terms, resolve(r, moe_json_text(schema, "$ref")));
    json_object *all = moe_json_get(schema, "allOf");
    for (size_t i = 0; i < moe_json_length(all); i++)
        moe_terms_add(r, terms, json_object_array_get_idx(all, i));
}

json_object *moe_terms_get(const moe_terms *terms, const char *keyword) {
    json_object *value = NULL;
    for (size_t i = 0; !value && i < terms->count; i++)
        value = moe_json_get(terms->schemas[i], keyword);
    return value;
}

moe_terms moe_terms_of_member(moe_schema_reader *r, const moe_terms *terms, const char *key) {
    moe_terms member = MOE_NO_TERMS;
    for (size_t i = 0; i < terms->count; i++) {
        json_object *own =
            key ? moe_json_get(moe_json_get(terms->schemas[i], "properties"), key) : NULL;
        moe_terms_add(r, &member,
                      own ? own : moe_json_get(terms->schemas[i], "additionalProperties"));
    }
    return member;
}

// Drafts before 2020 write a tuple as a list of `items`, followed by `additionalItems`.
static json_object *prefix_of(json_object *schema, json_object **rest) {
    json_object *items = moe_json_get(schema, "items");
    bool old = is(items, json_type_array);
    *rest = old ? moe_json_get(schema, "additionalItems") : items;
    return old ? items : moe_json_get(schema, "prefixItems");
}

moe_terms moe_terms_of_item(moe_schema_reader *r, const moe_terms *terms, size_t index) {
    moe_terms item = MOE_NO_TERMS;
    for (size_t i = 0; i < terms->count; i++) {
        json_object *rest, *prefix = prefix_of(terms->schemas[i], &rest);
        moe_terms_add(r, &item,
                      index < moe_json_length(prefix) ? json_object_array_get_idx(prefix, index)
                                                      : rest);
    }
    return item;
}

size_t moe_terms_prefix(const moe_terms *terms) {
    size_t longest = 0;
    json_object *rest;
    for (size_t i = 0; i < terms->count; i++)
        longest = moe_max(longest, moe_json_length(prefix_of(terms->schemas[i], &rest)));
    return longest;
}

static bool find_const(const moe_terms *terms, json_object **value) {
    for (size_t i = 0; i < terms->count; i++)
        if (json_object_object_get_ex(terms->schemas[i], "const", value))
            return true;
    return false;
}

size_t moe_terms_choices(const moe_terms *terms) {
    json_object *list = moe_terms_get(terms, "enum");
    return find_const(terms, NULL) ? 1 : list ? moe_json_length(list) : MOE_UNBOUNDED;
}

json_object *moe_terms_choice(const moe_terms *terms, size_t index) {
    json_object *value;
    return find_const(terms, &value)
               ? value
               : json_object_array_get_idx(moe_terms_get(terms, "enum"), index);
}

unsigned moe_type_of(json_object *value) {
    double number;
    if (moe_json_number(value, &number))
        return number == floor(number) ? MOE_TYPE_INTEGER : MOE_TYPE_FRACTION;
    return !value                         ? MOE_TYPE_NULL
           : is(value, json_type_boolean) ? MOE_TYPE_BOOLEAN
           : is(value, json_type_string)  ? MOE_TYPE_STRING
           : is(value, json_type_array)   ? MOE_TYPE_ARRAY
           : is(value, json_type_object)  ? MOE_TYPE_OBJECT
                                          : 0;
}

static bool same_value(json_object *a, json_object *b) {
    double x, y;
    return json_object_equal(a, b) || (json_object_get_type(a) != json_object_get_type(b) &&
                                       moe_json_number(a, &x) && moe_json_number(b, &y) && x == y);
}

static bool lists(json_object *list, json_object *value) {
    for (size_t i = 0; i < moe_json_length(list); i++)
        if (same_value(json_object_array_get_idx(list, i), value))
            return true;
    return false;
}

bool moe_terms_admit(moe_schema_reader *r, const moe_terms *terms, json_object *value) {
    for (size_t i = 0; i < terms->count && moe_schema_step(r); i++) {
        json_object *only, *list = moe_json_get(terms->schemas[i], "enum");
        count_readings(r->grammar, value, 1 + moe_json_length(list));
        if ((json_object_object_get_ex(terms->schemas[i], "const", &only) &&
             !same_value(only, value)) ||
            (list && !lists(list, value)))
            return false;
    }
    return terms->types & moe_type_of(value);
}

static bool disjoint(moe_schema_reader *r, const moe_terms *a, const moe_terms *b, size_t depth);

// Whether `b` turns down every value that `a` lists, or else a member that `a` requires.
static bool turns_down(moe_schema_reader *r, const moe_terms *a, const moe_terms *b, size_t depth) {
    size_t choices = moe_terms_choices(a);
    if (choices != MOE_UNBOUNDED) {
        while (choices && !moe_terms_admit(r, b, moe_terms_choice(a, choices - 1)))
            choices--;
        return !choices;
    }
    if ((a->types & b->types) != MOE_TYPE_OBJECT || depth == MAX_PROOF_DEPTH)
        return false;
    for (size_t i = 0; i < a->count; i++) {
        json_object *required = moe_json_get(a->schemas[i], "required");
        for (size_t k = 0; k < moe_json_length(required) && moe_schema_step(r); k++) {
            const char *key = json_object_get_string(json_object_array_get_idx(required, k));
            moe_terms in_a = moe_terms_of_member(r, a, key), in_b = moe_terms_of_member(r, b, key);
            if (disjoint(r, &in_a, &in_b, depth + 1))
                return true;
        }
    }
    return false;
}

static bool disjoint(moe_schema_reader *r, const moe_terms *a, const moe_terms *b, size_t depth) {
    return !(a->types & b->types) ||
           (moe_schema_step(r) && (turns_down(r, a, b, depth) || turns_down(r, b, a, depth)));
}

bool moe_terms_disjoint(moe_schema_reader *r, const moe_terms *a, const moe_terms *b) {
    return disjoint(r, a, b, 0);
}
