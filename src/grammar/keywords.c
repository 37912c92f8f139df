#include "grammar/keywords.h"

#include <math.h>
#include <string.h>

#include "grammar/number.h"
#include "grammar/reference.h"

typedef enum {
    REFUSED,
    ANY,
    SCHEMA,
    ITEMS,
    LIST,
    BRANCHES,
    NAMES,
    MAP,
    DEPENDENCIES,
    COUNT,
    NUMBER,
    DIVISOR,
    LIMIT,
    TEXT,
    FLAG
} form;

// Any other keyword asserts nothing, as the standard has it.
static const struct {
    const char *name;
    form form;
} KEYWORDS[MOE_KEY_COUNT] = {
    [MOE_KEY_REF] = {"$ref", TEXT},
    [MOE_KEY_ALL_OF] = {"allOf", BRANCHES},
    [MOE_KEY_ANY_OF] = {"anyOf", BRANCHES},
    [MOE_KEY_ONE_OF] = {"oneOf", BRANCHES},
    [MOE_KEY_ENUM] = {"enum", LIST},
    [MOE_KEY_CONST] = {"const", ANY},
    [MOE_KEY_PROPERTIES] = {"properties", MAP},
    [MOE_KEY_REQUIRED] = {"required", NAMES},
    [MOE_KEY_ADDITIONAL_PROPERTIES] = {"additionalProperties", SCHEMA},
    [MOE_KEY_ITEMS] = {"items", ITEMS},
    [MOE_KEY_PREFIX_ITEMS] = {"prefixItems", LIST},
    [MOE_KEY_ADDITIONAL_ITEMS] = {"additionalItems", SCHEMA},
    [MOE_KEY_NOT] = {"not", SCHEMA},
    [MOE_KEY_IF] = {"if", SCHEMA},
    [MOE_KEY_THEN] = {"then", SCHEMA},
    [MOE_KEY_ELSE] = {"else", SCHEMA},
    [MOE_KEY_PATTERN_PROPERTIES] = {"patternProperties", MAP},
    [MOE_KEY_PROPERTY_NAMES] = {"propertyNames", SCHEMA},
    [MOE_KEY_UNEVALUATED_PROPERTIES] = {"unevaluatedProperties", SCHEMA},
    [MOE_KEY_MIN_PROPERTIES] = {"minProperties", COUNT},
    [MOE_KEY_MAX_PROPERTIES] = {"maxProperties", COUNT},
    [MOE_KEY_DEPENDENCIES] = {"dependencies", DEPENDENCIES},
    [MOE_KEY_DEPENDENT_REQUIRED] = {"dependentRequired", DEPENDENCIES},
    [MOE_KEY_DEPENDENT_SCHEMAS] = {"dependentSchemas", DEPENDENCIES},
    [MOE_KEY_MIN_ITEMS] = {"minItems", COUNT},
    [MOE_KEY_MAX_ITEMS] = {"maxItems", COUNT},
    [MOE_KEY_UNIQUE_ITEMS] = {"uniqueItems", FLAG},
    [MOE_KEY_UNEVALUATED_ITEMS] = {"unevaluatedItems", SCHEMA},
    [MOE_KEY_CONTAINS] = {"contains", SCHEMA},
    [MOE_KEY_MIN_CONTAINS] = {"minContains", COUNT},
    [MOE_KEY_MAX_CONTAINS] = {"maxContains", COUNT},
    [MOE_KEY_MIN_LENGTH] = {"minLength", COUNT},
    [MOE_KEY_MAX_LENGTH] = {"maxLength", COUNT},
    [MOE_KEY_PATTERN] = {"pattern", TEXT},
    [MOE_KEY_FORMAT] = {"format", TEXT},
    [MOE_KEY_MINIMUM] = {"minimum", NUMBER},
    [MOE_KEY_MAXIMUM] = {"maximum", NUMBER},
    [MOE_KEY_EXCLUSIVE_MINIMUM] = {"exclusiveMinimum", LIMIT},
    [MOE_KEY_EXCLUSIVE_MAXIMUM] = {"exclusiveMaximum", LIMIT},
    [MOE_KEY_MULTIPLE_OF] = {"multipleOf", DIVISOR},
    [MOE_KEY_DIVISIBLE_BY] = {"divisibleBy", REFUSED},
    [MOE_KEY_DYNAMIC_REF] = {"$dynamicRef", REFUSED},
    [MOE_KEY_RECURSIVE_REF] = {"$recursiveRef", REFUSED},
};

typedef struct {
    json_object *reference, *target;
} resolved;

typedef struct {
    const char *pattern;
    uint32_t whole, engines;
    moe_regex *regex;
} parsed;

void moe_schema_reader_init(moe_schema_reader *r, moe_grammar *g, json_object *root) {
    *r = (moe_schema_reader){.grammar = g,
                             .root = root,
                             .schemas = MOE_INTERNER(moe_schema, keywords),
                             .references = MOE_INTERNER(resolved, target),
                             .patterns = MOE_INTERNER(parsed, regex)};
    moe_regex_pool_init(&r->regexes, g, true);
}

void moe_schema_reader_free(moe_schema_reader *r) {
    moe_interner_free(r->grammar, &r->schemas);
    moe_interner_free(r->grammar, &r->references);
    moe_interner_free(r->grammar, &r->patterns);
    moe_regex_pool_free(&r->regexes);
}

const char *moe_keyword_name(moe_keyword keyword) {
    return KEYWORDS[keyword].name;
}

bool moe_keyword_asserts(const char *keyword) {
    for (size_t i = 0; i < MOE_KEY_COUNT; i++)
        if (strcmp(keyword, KEYWORDS[i].name) == 0)
            return true;
    return strcmp(keyword, "type") == 0;
}

static bool is(json_object *value, json_type type) {
    return json_object_is_type(value, type);
}

static size_t entries_of(json_object *value) {
    return is(value, json_type_object) ? (size_t)json_object_object_length(value)
                                       : moe_json_length(value);
}

static bool has_form(json_object *value, form wanted) {
    double number;
    switch (wanted) {
    case ANY:
        return true;
    case SCHEMA:
        return is(value, json_type_object) || is(value, json_type_boolean);
    case ITEMS:
        return has_form(value, SCHEMA) || has_form(value, LIST);
    case LIST:
        return is(value, json_type_array) && entries_of(value) <= MOE_MAX_CHOICES;
    case BRANCHES:
        return has_form(value, LIST) && entries_of(value);
    case NAMES:
        for (size_t i = 0; i < moe_json_length(value); i++)
            if (!has_form(json_object_array_get_idx(value, i), TEXT))
                return false;
        return has_form(value, LIST);
    case MAP:
        return is(value, json_type_object) && entries_of(value) <= MOE_MAX_CHOICES;
    case DEPENDENCIES:
        for (const struct lh_entry *entry = moe_first_member(value); entry;
             entry = lh_entry_next(entry))
            if (!has_form(lh_entry_v(entry), NAMES) && !has_form(lh_entry_v(entry), SCHEMA))
                return false;
        return has_form(value, MAP);
    case COUNT:
        return moe_json_number(value, &number) && number >= 0 && number == floor(number);
    case NUMBER:
        return moe_json_number(value, &number);
    case DIVISOR:
        return moe_json_number(value, &number) && number > 0;
    case LIMIT:
        return has_form(value, NUMBER) || has_form(value, FLAG);
    case TEXT:
        return is(value, json_type_string) &&
               strlen(json_object_get_string(value)) == (size_t)json_object_get_string_len(value);
    case FLAG:
        return is(value, json_type_boolean);
    default:
        return false;
    }
}

static bool check_keyword(moe_schema_reader *r, json_object *json, moe_keyword keyword) {
    const char *name = KEYWORDS[keyword].name;
    json_object *value;
    if (!json_object_object_get_ex(json, name, &value) || (!value && keyword != MOE_KEY_CONST))
        return false;
    if (has_form(value, KEYWORDS[keyword].form))
        return KEYWORDS[keyword].form != FLAG || json_object_get_boolean(value);
    if (KEYWORDS[keyword].form == REFUSED)
        moe_refuse_keyword(r, "the schema keyword '%s' cannot be enforced; leave it out", name);
    else if (entries_of(value) > MOE_MAX_CHOICES)
        moe_refuse_keyword(r, "the schema's '%s' has more than %d entries; simplify it", name,
                           MOE_MAX_CHOICES);
    else
        moe_refuse_keyword(r, "the schema's '%s' is malformed: %.80s; correct it", name,
                           json_object_to_json_string(value));
    return false;
}

static unsigned type_named(moe_schema_reader *r, json_object *name) {
    static const char *const names[] = {"null",   "boolean", "integer", "number",
                                        "string", "array",   "object"};
    for (unsigned i = 0; is(name, json_type_string) && i < MOE_COUNT(names); i++)
        if (strcmp(json_object_get_string(name), names[i]) == 0)
            return 1U << i == MOE_TYPE_FRACTION ? MOE_TYPE_NUMBER : 1U << i;
    moe_refuse_keyword(r, "the schema's 'type' %.40s is not one of JSON's",
                       json_object_to_json_string(name));
    return MOE_ALL_TYPES;
}

static unsigned types_of(moe_schema_reader *r, json_object *json) {
    if (is(json, json_type_boolean))
        return json_object_get_boolean(json) ? MOE_ALL_TYPES : 0;
    if (json && !is(json, json_type_object))
        moe_refuse_keyword(r, "a schema must be an object or a boolean, not %.40s",
                           json_object_to_json_string(json));
    json_object *type = moe_json_get(json, "type");
    if (!is(type, json_type_array))
        return type ? type_named(r, type) : MOE_ALL_TYPES;
    unsigned types = 0;
    for (size_t i = 0; i < moe_json_length(type); i++)
        types |= type_named(r, json_object_array_get_idx(type, i));
    return types;
}

const moe_schema *moe_schema_of(moe_schema_reader *r, json_object *json) {
    bool added;
    moe_schema *schema = moe_intern(r->grammar, &r->schemas, &(moe_schema){.json = json}, &added);
    if (!added)
        return schema;
    schema->types = types_of(r, json);
    for (moe_keyword keyword = 0; keyword < (r->shape_only ? MOE_KEY_NOT : MOE_KEY_COUNT);
         keyword++)
        schema->keywords |= (uint64_t)check_keyword(r, json, keyword) << keyword;
    // Without its patterns, this would turn down the keys that they admit.
    if (r->shape_only && moe_json_get(json, KEYWORDS[MOE_KEY_PATTERN_PROPERTIES].name))
        schema->keywords &= ~((uint64_t)1 << MOE_KEY_ADDITIONAL_PROPERTIES);
    return schema;
}

json_object *moe_schema_get(const moe_schema *schema, moe_keyword keyword) {
    return moe_schema_has(schema, keyword) ? moe_json_get(schema->json, KEYWORDS[keyword].name)
                                           : NULL;
}

size_t moe_schema_count(const moe_schema *schema, moe_keyword keyword, size_t otherwise) {
    json_object *number = moe_schema_get(schema, keyword);
    return !number                                       ? otherwise
           : json_object_get_double(number) < UINT32_MAX ? (size_t)json_object_get_int64(number)
                                                         : UINT32_MAX;
}

static json_object *target_of(moe_schema_reader *r, json_object *reference) {
    bool added;
    resolved *known = moe_intern(r->grammar, &r->references, &(resolved){reference, NULL}, &added);
    const char *text = json_object_get_string(reference);
    if (added && !(known->target = moe_resolve_reference(r->grammar, r->root, text)))
        moe_refuse_keyword(
            r, "'$ref' %.120s leads nowhere; point it into the schema, as in #/$defs/name", text);
    return known->target;
}

const moe_schema *moe_schema_part(moe_schema_reader *r, const moe_schema *schema,
                                  moe_keyword keyword) {
    json_object *value = moe_schema_get(schema, keyword);
    return moe_schema_of(r, value && keyword == MOE_KEY_REF ? target_of(r, value) : value);
}

const moe_schema *moe_schema_branch(moe_schema_reader *r, const moe_schema *schema,
                                    moe_keyword keyword, size_t index) {
    json_object *list = moe_schema_get(schema, keyword);
    return moe_schema_of(r, list ? json_object_array_get_idx(list, index) : NULL);
}

// Drafts before 2020 write a tuple as a list of `items`, followed by `additionalItems`.
json_object *moe_schema_tuple(const moe_schema *schema, json_object **rest) {
    json_object *items = moe_schema_get(schema, MOE_KEY_ITEMS);
    bool old = is(items, json_type_array);
    *rest = old ? moe_schema_get(schema, MOE_KEY_ADDITIONAL_ITEMS) : items;
    return old ? items : moe_schema_get(schema, MOE_KEY_PREFIX_ITEMS);
}

moe_regex *moe_schema_regex(moe_schema_reader *r, const char *pattern, bool whole,
                            moe_engines engines) {
    bool added;
    parsed *known =
        moe_intern(r->grammar, &r->patterns, &(parsed){pattern, whole, engines, NULL}, &added);
    const char *problem;
    if (added && !(known->regex = moe_regex_parse(&r->regexes, pattern, strlen(pattern), whole,
                                                  engines, &problem)))
        moe_refuse_keyword(r, "the pattern %.120s cannot be enforced: it has %s; simplify it",
                           pattern, problem);
    return known->regex;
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

bool moe_same_value(moe_grammar *g, json_object *a, json_object *b) {
    unsigned type = moe_type_of(a);
    if (type != moe_type_of(b) || entries_of(a) != entries_of(b) ||
        !moe_grammar_work(g, entries_of(a) + (size_t)json_object_get_string_len(a) / 512))
        return false;
    if (type & MOE_TYPE_NUMBER)
        return moe_number_compare(a, b) == 0;
    for (size_t i = 0; i < moe_json_length(a); i++)
        if (!moe_same_value(g, json_object_array_get_idx(a, i), json_object_array_get_idx(b, i)))
            return false;
    json_object *other;
    MOE_EACH_MEMBER(entry, a) {
        if (!json_object_object_get_ex(b, lh_entry_k(entry), &other) ||
            !moe_same_value(g, lh_entry_v(entry), other))
            return false;
    }
    return type & (MOE_TYPE_ARRAY | MOE_TYPE_OBJECT) || json_object_equal(a, b);
}
