// Disjunctive normal form: anyOf, oneOf, not, if and dependent schemas become a choice among
// conjunctions that hold none of them.
#include <stdlib.h>

#include "grammar/values.h"

// Negations and conditions multiply. Once a value has this many alternatives, each further one of
// these is met in only one way. Every branch of an anyOf or a oneOf is kept.
enum { MOST_FOR_NEGATIONS = 16, MOST_FOR_CONDITIONS = 48 };

static moe_rule listed_rule(moe_compiler *c, const moe_terms *terms, const moe_term *listing) {
    moe_rule rule = MOE_RULE_NOTHING;
    for (size_t i = 0; i < moe_listed_count(listing); i++) {
        json_object *value = moe_listed_value(listing, i);
        unsigned type = moe_type_of(value);
        if (moe_terms_admit(c, terms, value))
            rule = moe_grammar_choice(c->g, rule,
                                      type == MOE_TYPE_ARRAY ? moe_array_rule(c, terms, value)
                                      : type == MOE_TYPE_OBJECT
                                          ? moe_object_rule(c, terms, value)
                                          : moe_listed_scalar_rule(c, terms, value));
    }
    return rule;
}

// No rule can leave out one array or object, so an unwanted one rules out its whole type.
static unsigned types_left(const moe_terms *terms) {
    unsigned unwanted = 0;
    MOE_EACH_TERM(term, terms) {
        if (moe_breaks(term, MOE_KEY_ENUM) || moe_breaks(term, MOE_KEY_CONST))
            for (size_t i = 0; i < moe_listed_count(term); i++)
                unwanted |= moe_type_of(moe_listed_value(term, i));
    }
    return terms->types & ~unwanted;
}

static moe_rule settled_rule(moe_compiler *c, const moe_terms *terms) {
    const moe_term *listing = moe_terms_listing(terms);
    if (listing)
        return listed_rule(c, terms, listing);
    moe_rule rule = moe_scalars_rule(c, terms);
    if (types_left(terms) & MOE_TYPE_ARRAY)
        rule = moe_grammar_choice(c->g, rule, moe_array_rule(c, terms, NULL));
    if (types_left(terms) & MOE_TYPE_OBJECT)
        rule = moe_grammar_choice(c->g, rule, moe_object_rule(c, terms, NULL));
    return rule;
}

static bool excludes(moe_compiler *c, const moe_terms *terms, const moe_schema *schema) {
    moe_terms other = moe_terms_fitting(c, MOE_NO_TERMS, schema);
    return moe_terms_disjoint(c, terms, &other);
}

static moe_rule branches_rule(moe_compiler *c, moe_terms terms, const moe_term *open) {
    moe_rule rule = MOE_RULE_NOTHING;
    size_t count = moe_json_length(moe_schema_get(open->schema, open->index));
    for (uint32_t i = 0; i < count && moe_grammar_work(c->g, 1); i++) {
        moe_terms branch = moe_terms_fitting(
            c, terms, moe_schema_branch(&c->reader, open->schema, open->index, i));
        if (open->index == MOE_KEY_ONE_OF && !c->reader.shape_only)
            branch = moe_terms_with(
                c, branch,
                (moe_term){.kind = MOE_TERM_ONLY_BRANCH, .index = i, .schema = open->schema});
        rule = moe_grammar_choice(c->g, rule, moe_alternatives_rule(c, branch));
    }
    return rule;
}

static moe_rule only_branch_rule(moe_compiler *c, moe_terms terms, const moe_term *open) {
    moe_terms only = terms;
    size_t count = moe_json_length(moe_schema_get(open->schema, MOE_KEY_ONE_OF));
    for (size_t i = 0; i < count && !moe_failed(c->g->error); i++) {
        const moe_schema *other = moe_schema_branch(&c->reader, open->schema, MOE_KEY_ONE_OF, i);
        if (i != open->index && !excludes(c, &terms, other))
            only = moe_terms_failing(c, only, other);
    }
    return moe_alternatives_rule(c, only);
}

// The first `natural` ways while there is room, and any other only if none of those fits a value.
static moe_rule ways_rule(moe_compiler *c, const moe_terms *ways, size_t count, size_t natural,
                          size_t most) {
    moe_rule rule = MOE_RULE_NOTHING;
    for (size_t i = 0;
         i < count && (!rule || (i < natural && c->alternatives < most && !c->narrow)); i++)
        if (!moe_terms_disjoint(c, &ways[i], &ways[i]))
            rule = moe_grammar_choice(c->g, rule, moe_alternatives_rule(c, ways[i]));
    return rule;
}

// For terms of one type, or of numbers.
static moe_rule failing_rule(moe_compiler *c, moe_terms terms, const moe_schema *schema) {
    if (excludes(c, &terms, schema))
        return moe_alternatives_rule(c, terms);
    moe_failures failures = moe_ways_to_fail(c, &terms, schema);
    moe_rule rule =
        ways_rule(c, failures.ways, failures.count, failures.natural, MOST_FOR_NEGATIONS);
    free(failures.ways);
    return rule;
}

// Each keyword bears on one type, so taking the types apart keeps their ways from multiplying.
static moe_rule negation_rule(moe_compiler *c, moe_terms terms, const moe_schema *schema) {
    static const unsigned types[] = {MOE_TYPE_OBJECT, MOE_TYPE_ARRAY,   MOE_TYPE_STRING,
                                     MOE_TYPE_NUMBER, MOE_TYPE_BOOLEAN, MOE_TYPE_NULL};
    moe_rule rule = MOE_RULE_NOTHING;
    for (size_t i = 0; i < MOE_COUNT(types); i++) {
        moe_terms typed = terms;
        typed.types &= types[i];
        if (typed.types)
            rule = moe_grammar_choice(c->g, rule, failing_rule(c, typed, schema));
    }
    return rule;
}

static moe_rule condition_rule(moe_compiler *c, moe_terms terms, const moe_schema *schema) {
    moe_schema_reader *r = &c->reader;
    const moe_schema *condition = moe_schema_part(r, schema, MOE_KEY_IF);
    moe_terms ways[] = {
        moe_terms_fitting(c, moe_terms_fitting(c, terms, condition),
                          moe_schema_part(r, schema, MOE_KEY_THEN)),
        moe_terms_fitting(c, moe_terms_failing(c, terms, condition),
                          moe_schema_part(r, schema, MOE_KEY_ELSE)),
    };
    return ways_rule(c, ways, MOE_COUNT(ways), MOE_COUNT(ways), MOST_FOR_CONDITIONS);
}

static moe_rule dependent_rule(moe_compiler *c, moe_terms terms, const moe_term *open) {
    moe_terms object = terms;
    object.types &= MOE_TYPE_OBJECT;
    object =
        moe_terms_with(c, object, (moe_term){.kind = MOE_TERM_HAS_KEY, .detail = open->detail});
    moe_terms ways[] = {
        moe_terms_with(c, terms, (moe_term){.kind = MOE_TERM_LACKS_KEY, .detail = open->detail}),
        moe_terms_fitting(c, object, open->schema),
    };
    return ways_rule(c, ways, MOE_COUNT(ways), MOE_COUNT(ways), MOST_FOR_CONDITIONS);
}

moe_rule moe_alternatives_rule(moe_compiler *c, moe_terms terms) {
    if (!terms.types || !moe_grammar_work(c->g, 1))
        return MOE_RULE_NOTHING;
    if (c->depth >= MOE_MAX_NESTING)
        return moe_grammar_refuse_depth(c->g);
    const moe_term *open = terms.open;
    terms.open = open ? open->next : NULL;
    c->depth++;
    moe_rule rule = !open                                ? settled_rule(c, &terms)
                    : open->kind == MOE_TERM_BRANCHES    ? branches_rule(c, terms, open)
                    : open->kind == MOE_TERM_ONLY_BRANCH ? only_branch_rule(c, terms, open)
                    : open->kind == MOE_TERM_FAILS       ? negation_rule(c, terms, open->schema)
                    : open->kind == MOE_TERM_CONDITION   ? condition_rule(c, terms, open->schema)
                                                         : dependent_rule(c, terms, open);
    c->depth--;
    c->alternatives += !open && rule;
    return rule;
}
