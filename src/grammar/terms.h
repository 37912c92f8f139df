// The schemas that one value must fit all at once, with `$ref` and `allOf` taken apart.
#pragma once

#include "grammar/nodes.h"

enum {
    MOE_TYPE_NULL = 1,
    MOE_TYPE_BOOLEAN = 2,
    MOE_TYPE_INTEGER = 4,
    MOE_TYPE_FRACTION = 8,
    MOE_TYPE_STRING = 16,
    MOE_TYPE_ARRAY = 32,
    MOE_TYPE_OBJECT = 64,
    MOE_ALL_TYPES = 127,
    MOE_MAX_TERMS = 16,
};

typedef struct {
    json_object *schemas[MOE_MAX_TERMS];
    uint32_t count, types;
    uint32_t branched; // two bits a schema: a branch of its anyOf, and of its oneOf, is among them
} moe_terms;

#define MOE_NO_TERMS ((moe_terms){.types = MOE_ALL_TYPES})

typedef struct {
    moe_grammar *grammar;
    json_object *root;
} moe_schema_reader;

// Counts a step. False once anything has failed.
bool moe_schema_step(moe_schema_reader *reader);

// Checks the schema's own keywords. NULL adds nothing.
void moe_terms_add(moe_schema_reader *reader, moe_terms *terms, json_object *schema);

// The first value that any of the terms has for a keyword, or NULL.
json_object *moe_terms_get(const moe_terms *terms, const char *keyword);

// What a member must fit; a NULL key stands for any that is not declared.
moe_terms moe_terms_of_member(moe_schema_reader *reader, const moe_terms *terms, const char *key);
moe_terms moe_terms_of_item(moe_schema_reader *reader, const moe_terms *terms, size_t index);
// How many items have a schema of their own.
size_t moe_terms_prefix(const moe_terms *terms);

// The values of the first `const` or `enum`: how many, or MOE_UNBOUNDED without one, and each.
size_t moe_terms_choices(const moe_terms *terms);
json_object *moe_terms_choice(const moe_terms *terms, size_t index);

unsigned moe_type_of(json_object *value);

// Whether the value fits each `type`, `const` and `enum`.
bool moe_terms_admit(moe_schema_reader *reader, const moe_terms *terms, json_object *value);

// True only if no value can fit both.
bool moe_terms_disjoint(moe_schema_reader *reader, const moe_terms *a, const moe_terms *b);
