// A conjunction of constraints: all that one value must fit at once, with `$ref` and `allOf` taken
// apart.
#pragma once

#include "grammar/keywords.h"

typedef enum {
    // These can be turned into rules as they stand.
    MOE_TERM_FITS,         // the schema's own keywords
    MOE_TERM_BREAKS,       // the keyword `index` of the schema
    MOE_TERM_EQUALS,       // the JSON value `detail`
    MOE_TERM_MATCHES,      // the regular expression `detail`, if it is a string
    MOE_TERM_HAS_KEY,      // `detail`
    MOE_TERM_LACKS_KEY,    // `detail`
    MOE_TERM_MEMBER_FAILS, // it has the key `detail`, whose value does not fit the schema
    MOE_TERM_ITEM_FAILS,   // it has an item `index`, which does not fit the schema
    // These leave a choice. They are settled in this order, as the first tell most about the value.
    MOE_TERM_BRANCHES,    // the schema's anyOf or oneOf, which is `index`
    MOE_TERM_ONLY_BRANCH, // of the schema's oneOf, it fits none but `index`
    MOE_TERM_FAILS,       // it does not fit the schema
    MOE_TERM_CONDITION,   // the schema's if, then and else
    MOE_TERM_DEPENDS,     // with the key `detail`, it fits the schema
} moe_term_kind;

// Equal lists have one address.
typedef struct moe_term {
    uint32_t kind, index;
    const moe_schema *schema;
    const void *detail;
    const struct moe_term *next;
} moe_term;

typedef struct {
    const moe_term *settled, *open;
    uint32_t types;
    uint32_t canonical; // each value has one spelling, so that uniqueItems can compare bytes
} moe_terms;

#define MOE_NO_TERMS ((moe_terms){.types = MOE_ALL_TYPES})

// Goes through the settled terms, oldest first.
#define MOE_EACH_TERM(term, terms) \
    for (const moe_term *(term) = (terms)->settled; (term); (term) = (term)->next)

// The schema whose keywords the term asks for, or NULL.
static inline const moe_schema *moe_fitted(const moe_term *term) {
    return term->kind == MOE_TERM_FITS ? term->schema : NULL;
}

static inline bool moe_breaks(const moe_term *term, moe_keyword keyword) {
    return term->kind == MOE_TERM_BREAKS && term->index == keyword;
}

typedef struct {
    moe_schema_reader reader;
    moe_grammar *g;
    moe_interner terms;
    moe_interner values; // the rules of those done or under way, which is how recursion ends
    json_object *keys;   // each key so far, with its number and itself as a string
    moe_rule comma, colon;
    size_t depth;
    size_t alternatives; // made for the value under way
    bool narrow;         // of the ways to meet a term, only the first is kept
} moe_compiler;

// Each returns the terms with more added.
moe_terms moe_terms_with(moe_compiler *c, moe_terms terms, moe_term term);
moe_terms moe_terms_fitting(moe_compiler *c, moe_terms terms, const moe_schema *schema);
moe_terms moe_terms_failing(moe_compiler *c, moe_terms terms, const moe_schema *schema);

bool moe_terms_have(const moe_terms *terms, moe_keyword keyword);

typedef struct {
    size_t least, most;
} moe_count_bounds;

moe_count_bounds moe_terms_bounds(const moe_terms *terms, moe_keyword least, moe_keyword most);

// The first term that lists the values, or NULL. The other two also take one that breaks a list.
const moe_term *moe_terms_listing(const moe_terms *terms);
size_t moe_listed_count(const moe_term *listing);
json_object *moe_listed_value(const moe_term *listing, size_t index);

// Whether the value passes each type and each list of values, wanted or unwanted.
bool moe_terms_admit(moe_compiler *c, const moe_terms *terms, json_object *value);

// True only if no value can fit both. It looks no further than types, listed values and required
// members.
bool moe_terms_disjoint(moe_compiler *c, const moe_terms *a, const moe_terms *b);

// Whether `test` holds for the schema, or for one under it that the terms apply to the same value.
// That is what `unevaluated` keywords ask.
typedef bool moe_schema_test(moe_compiler *c, const moe_schema *schema, const void *context);
bool moe_terms_evaluate(moe_compiler *c, const moe_terms *terms, const moe_schema *schema,
                        moe_schema_test *test, const void *context);
