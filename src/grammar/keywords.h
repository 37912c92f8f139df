// JSON Schema's keywords: which ones a schema has, whether they are well formed, and where its
// `$ref` leads.
#pragma once

#include "grammar/regex_parser.h"

enum {
    MOE_TYPE_NULL = 1,
    MOE_TYPE_BOOLEAN = 2,
    MOE_TYPE_INTEGER = 4,
    MOE_TYPE_FRACTION = 8,
    MOE_TYPE_NUMBER = MOE_TYPE_INTEGER | MOE_TYPE_FRACTION,
    MOE_TYPE_STRING = 16,
    MOE_TYPE_ARRAY = 32,
    MOE_TYPE_OBJECT = 64,
    MOE_ALL_TYPES = 127,
};

typedef enum {
    // These give a value its shape.
    MOE_KEY_REF,
    MOE_KEY_ALL_OF,
    MOE_KEY_ANY_OF,
    MOE_KEY_ONE_OF,
    MOE_KEY_ENUM,
    MOE_KEY_CONST,
    MOE_KEY_PROPERTIES,
    MOE_KEY_REQUIRED,
    MOE_KEY_ADDITIONAL_PROPERTIES,
    MOE_KEY_ITEMS,
    MOE_KEY_PREFIX_ITEMS,
    MOE_KEY_ADDITIONAL_ITEMS,
    // These refine it.
    MOE_KEY_NOT,
    MOE_KEY_IF,
    MOE_KEY_THEN,
    MOE_KEY_ELSE,
    MOE_KEY_PATTERN_PROPERTIES,
    MOE_KEY_PROPERTY_NAMES,
    MOE_KEY_UNEVALUATED_PROPERTIES,
    MOE_KEY_MIN_PROPERTIES,
    MOE_KEY_MAX_PROPERTIES,
    MOE_KEY_DEPENDENCIES,
    MOE_KEY_DEPENDENT_REQUIRED,
    MOE_KEY_DEPENDENT_SCHEMAS,
    MOE_KEY_MIN_ITEMS,
    MOE_KEY_MAX_ITEMS,
    MOE_KEY_UNIQUE_ITEMS,
    MOE_KEY_UNEVALUATED_ITEMS,
    MOE_KEY_CONTAINS,
    MOE_KEY_MIN_CONTAINS,
    MOE_KEY_MAX_CONTAINS,
    MOE_KEY_MIN_LENGTH,
    MOE_KEY_MAX_LENGTH,
    MOE_KEY_PATTERN,
    MOE_KEY_FORMAT,
    MOE_KEY_MINIMUM,
    MOE_KEY_MAXIMUM,
    MOE_KEY_EXCLUSIVE_MINIMUM,
    MOE_KEY_EXCLUSIVE_MAXIMUM,
    MOE_KEY_MULTIPLE_OF,
    // These are refused.
    MOE_KEY_DIVISIBLE_BY,
    MOE_KEY_DYNAMIC_REF,
    MOE_KEY_RECURSIVE_REF,
    MOE_KEY_COUNT
} moe_keyword;

// A schema that has been checked. Each has one address.
typedef struct moe_schema {
    json_object *json;
    uint64_t keywords; // a bit for each that it has; `type` is not one of them
    unsigned types;    // none for the schema `false`
} moe_schema;

typedef struct {
    moe_grammar *grammar;
    json_object *root;
    bool lenient;    // what cannot be enforced is passed over
    bool shape_only; // so are the keywords that refine a value, and oneOf is anyOf
    moe_interner schemas, references, patterns;
    moe_regex_pool regexes;
} moe_schema_reader;

void moe_schema_reader_init(moe_schema_reader *reader, moe_grammar *grammar, json_object *root);
void moe_schema_reader_free(moe_schema_reader *reader);

// Fails the grammar, unless the reader is lenient.
#define moe_refuse_keyword(reader, ...) \
    ((void)((reader)->lenient || moe_refuse((reader)->grammar, __VA_ARGS__)))

// NULL gives the schema that admits everything.
const moe_schema *moe_schema_of(moe_schema_reader *reader, json_object *json);

static inline bool moe_schema_has(const moe_schema *schema, moe_keyword keyword) {
    return schema && schema->keywords >> keyword & 1;
}

static inline bool moe_schema_has_only(const moe_schema *schema, moe_keyword keyword) {
    return schema->keywords == (uint64_t)1 << keyword;
}

const char *moe_keyword_name(moe_keyword keyword);

// The keyword's value; NULL if there is none, or it is a `const` of null.
json_object *moe_schema_get(const moe_schema *schema, moe_keyword keyword);
size_t moe_schema_count(const moe_schema *schema, moe_keyword keyword, size_t otherwise);
// The schema that a keyword holds or, for `$ref`, leads to.
const moe_schema *moe_schema_part(moe_schema_reader *reader, const moe_schema *schema,
                                  moe_keyword keyword);
const moe_schema *moe_schema_branch(moe_schema_reader *reader, const moe_schema *schema,
                                    moe_keyword keyword, size_t index);

// The schemas of an array's first items, and in `rest` that of the others. Either may be NULL.
json_object *moe_schema_tuple(const moe_schema *schema, json_object **rest);

// `pattern` lasts as long as the reader. NULL if it cannot be read, which is refused.
moe_regex *moe_schema_regex(moe_schema_reader *reader, const char *pattern, bool whole,
                            moe_engines engines);

unsigned moe_type_of(json_object *value);

// Equality as JSON Schema has it, by which 1.0 is 1.
bool moe_same_value(moe_grammar *grammar, json_object *a, json_object *b);

// Goes through the members of an object, which may be NULL.
#define MOE_EACH_MEMBER(entry, object)                                       \
    for (const struct lh_entry *(entry) = moe_first_member(object); (entry); \
         (entry) = lh_entry_next(entry))

static inline const struct lh_entry *moe_first_member(json_object *object) {
    return json_object_is_type(object, json_type_object)
               ? lh_table_head(json_object_get_object(object))
               : NULL;
}
