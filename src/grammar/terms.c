#include "grammar/terms.h"

#include <string.h>

enum { MAX_TERMS = 1024, MAX_PROOF_DEPTH = 4, MAX_EVALUATED_DEPTH = 16 };
enum { COMPARISONS_PER_STEP = 16, ADDRESSES_PER_STEP = 128 };

// Settled terms keep their order, and open ones are sorted by kind.
static const moe_term *inserted(moe_compiler *c, const moe_term *list, moe_term term,
                                size_t depth) {
    if (depth == MAX_TERMS)
        moe_grammar_refuse_work(c->g);
    if (!moe_grammar_work(c->g, 1))
        return NULL;
    moe_term head = term;
    head.next = list;
    if (list && (term.kind < MOE_TERM_BRANCHES || list->kind <= term.kind)) {
        head = *list;
        head.next = inserted(c, list->next, term, depth + 1);
    }
    const moe_term *made = moe_intern(c->g, &c->terms, &head, &(bool){0});
    return moe_failed(c->g->error) ? NULL : made;
}

static bool holds(const moe_term *list, moe_term term) {
    while (list && memcmp(list, &term, offsetof(moe_term, next)) != 0)
        list = list->next;
    return list;
}

moe_terms moe_terms_with(moe_compiler *c, moe_terms terms, moe_term term) {
    const moe_term **list = term.kind < MOE_TERM_BRANCHES ? &terms.settled : &terms.open;
    if (!holds(*list, term))
        *list = inserted(c, *list, term, 0);
    return terms;
}

static moe_terms with_dependent_schemas(moe_compiler *c, moe_terms terms,
                                        json_object *dependencies) {
    MOE_EACH_MEMBER(entry, dependencies) {
        if (!json_object_is_type(lh_entry_v(entry), json_type_array))
            terms =
                moe_terms_with(c, terms,
                               (moe_term){.kind = MOE_TERM_DEPENDS,
                                          .schema = moe_schema_of(&c->reader, lh_entry_v(entry)),
                                          .detail = lh_entry_k(entry)});
    }
    return terms;
}

static moe_terms with_parts(moe_compiler *c, moe_terms terms, const moe_schema *schema) {
    moe_schema_reader *r = &c->reader;
    if (moe_schema_has(schema, MOE_KEY_REF))
        terms = moe_terms_fitting(c, terms, moe_schema_part(r, schema, MOE_KEY_REF));
    for (size_t i = 0; i < moe_json_length(moe_schema_get(schema, MOE_KEY_ALL_OF)); i++)
        terms = moe_terms_fitting(c, terms, moe_schema_branch(r, schema, MOE_KEY_ALL_OF, i));
    for (moe_keyword keyword = MOE_KEY_ANY_OF; keyword <= MOE_KEY_ONE_OF; keyword++)
        if (moe_schema_has(schema, keyword))
            terms = moe_terms_with(
                c, terms,
                (moe_term){.kind = MOE_TERM_BRANCHES, .index = keyword, .schema = schema});
    if (moe_schema_has(schema, MOE_KEY_NOT))
        terms = moe_terms_failing(c, terms, moe_schema_part(r, schema, MOE_KEY_NOT));
    if (moe_schema_has(schema, MOE_KEY_IF) &&
        (moe_schema_has(schema, MOE_KEY_THEN) || moe_schema_has(schema, MOE_KEY_ELSE)))
        terms = moe_terms_with(c, terms, (moe_term){.kind = MOE_TERM_CONDITION, .schema = schema});
    for (moe_keyword keyword = MOE_KEY_DEPENDENCIES; keyword <= MOE_KEY_DEPENDENT_SCHEMAS;
         keyword++)
        terms = with_dependent_schemas(c, terms, moe_schema_get(schema, keyword));
    return terms;
}

moe_terms moe_terms_fitting(moe_compiler *c, moe_terms terms, const moe_schema *schema) {
    moe_term own = {.kind = MOE_TERM_FITS, .schema = schema};
    terms.types &= schema->types;
    if (!schema->keywords || holds(terms.settled, own) || !moe_grammar_work(c->g, 1))
        return terms;
    if (c->depth >= MOE_MAX_NESTING) {
        moe_grammar_refuse_depth(c->g);
        return terms;
    }
    // A schema that is only a reference adds nothing, so that all uses of a definition share a
    // rule.
    if (!moe_schema_has_only(schema, MOE_KEY_REF))
        terms = moe_terms_with(c, terms, own);
    c->depth++;
    terms = with_parts(c, terms, schema);
    c->depth--;
    return terms;
}

moe_terms moe_terms_failing(moe_compiler *c, moe_terms terms, const moe_schema *schema) {
    if (!schema->keywords)
        terms.types &= ~schema->types;
    else if (terms.types & schema->types)
        terms = moe_terms_with(c, terms, (moe_term){.kind = MOE_TERM_FAILS, .schema = schema});
    return terms;
}

bool moe_terms_have(const moe_terms *terms, moe_keyword keyword) {
    MOE_EACH_TERM(term, terms) {
        if (moe_schema_has(moe_fitted(term), keyword))
            return true;
    }
    return false;
}

moe_count_bounds moe_terms_bounds(const moe_terms *terms, moe_keyword least, moe_keyword most) {
    moe_count_bounds bounds = {0, MOE_UNBOUNDED};
    MOE_EACH_TERM(term, terms) {
        bounds.least = moe_max(bounds.least, moe_schema_count(moe_fitted(term), least, 0));
        bounds.most = moe_min(bounds.most, moe_schema_count(moe_fitted(term), most, MOE_UNBOUNDED));
        if (moe_breaks(term, most))
            bounds.least = moe_max(bounds.least, moe_schema_count(term->schema, most, 0) + 1);
        if (moe_breaks(term, least)) // which is never zero
            bounds.most = moe_min(bounds.most, moe_schema_count(term->schema, least, 1) - 1);
    }
    return bounds;
}

const moe_term *moe_terms_listing(const moe_terms *terms) {
    const moe_term *first = NULL;
    MOE_EACH_TERM(term, terms) {
        if (term->kind == MOE_TERM_EQUALS)
            return term;
        if (!first && (moe_schema_has(moe_fitted(term), MOE_KEY_CONST) ||
                       moe_schema_has(moe_fitted(term), MOE_KEY_ENUM)))
            first = term;
    }
    return first;
}

static json_object *list_of(const moe_term *listing) {
    return moe_schema_has(listing->schema, MOE_KEY_CONST) && !moe_breaks(listing, MOE_KEY_ENUM)
               ? NULL
               : moe_schema_get(listing->schema, MOE_KEY_ENUM);
}

size_t moe_listed_count(const moe_term *listing) {
    return list_of(listing) ? moe_json_length(list_of(listing)) : 1;
}

json_object *moe_listed_value(const moe_term *listing, size_t index) {
    return listing->kind == MOE_TERM_EQUALS ? (json_object *)listing->detail
           : list_of(listing)               ? json_object_array_get_idx(list_of(listing), index)
                                            : moe_schema_get(listing->schema, MOE_KEY_CONST);
}

// For a schema with that keyword, which is `enum` or `const`.
static bool lists(moe_compiler *c, const moe_schema *schema, moe_keyword keyword,
                  json_object *value) {
    json_object *listed = moe_schema_get(schema, keyword);
    if (keyword == MOE_KEY_CONST)
        return moe_same_value(c->g, listed, value);
    size_t count = moe_json_length(listed), i = 0;
    while (i < count && json_object_array_get_idx(listed, i) != value) // which is quick, and usual
        i++;
    if (!moe_grammar_work(c->g, i / (i < count ? ADDRESSES_PER_STEP : COMPARISONS_PER_STEP)) ||
        i < count)
        return true;
    while (i-- && !moe_same_value(c->g, json_object_array_get_idx(listed, i), value))
        continue;
    return i < count;
}

bool moe_terms_admit(moe_compiler *c, const moe_terms *terms, json_object *value) {
    unsigned type = moe_type_of(value);
    bool admits = terms->types & type && moe_grammar_work(c->g, 1);
    for (moe_keyword keyword = MOE_KEY_ENUM; keyword <= MOE_KEY_CONST; keyword++) {
        for (const moe_term *t = terms->settled; admits && t; t = t->next)
            if (moe_schema_has(moe_fitted(t), keyword) || moe_breaks(t, keyword))
                admits = lists(c, t->schema, keyword, value) == (t->kind == MOE_TERM_FITS);
        for (const moe_term *t = terms->open; admits && t; t = t->next)
            if (t->kind == MOE_TERM_FAILS && moe_schema_has_only(t->schema, keyword) &&
                t->schema->types & type)
                admits = !lists(c, t->schema, keyword, value);
    }
    return admits;
}

// Only what surely applies to the member, since a proof rests on it.
static moe_terms member_at_least(moe_compiler *c, const moe_terms *terms, const char *key) {
    moe_terms member = MOE_NO_TERMS;
    MOE_EACH_TERM(term, terms) {
        moe_grammar_read_text(c->g, key);
        const moe_schema *schema = moe_fitted(term);
        json_object *own = moe_json_get(moe_schema_get(schema, MOE_KEY_PROPERTIES), key);
        if (!own && !moe_schema_has(schema, MOE_KEY_PATTERN_PROPERTIES))
            own = moe_schema_get(schema, MOE_KEY_ADDITIONAL_PROPERTIES);
        if (own)
            member = moe_terms_fitting(c, member, moe_schema_of(&c->reader, own));
        if (term->kind == MOE_TERM_LACKS_KEY && strcmp(term->detail, key) == 0)
            member.types = 0;
        if (term->kind == MOE_TERM_MEMBER_FAILS && strcmp(term->detail, key) == 0)
            member = moe_terms_failing(c, member, term->schema);
    }
    return member;
}

static bool disjoint(moe_compiler *c, const moe_terms *a, const moe_terms *b, size_t depth);

static bool differ_in(moe_compiler *c, const moe_terms *a, const moe_terms *b, const char *key,
                      size_t depth) {
    moe_terms in_a = member_at_least(c, a, key), in_b = member_at_least(c, b, key);
    return disjoint(c, &in_a, &in_b, depth + 1);
}

// Whether `b` turns down every value that `a` lists, or else a member that `a` requires.
static bool turns_down(moe_compiler *c, const moe_terms *a, const moe_terms *b, size_t depth) {
    const moe_term *listing = moe_terms_listing(a);
    if (listing) {
        size_t left = moe_listed_count(listing);
        for (json_object *value; left; left--)
            if (moe_terms_admit(c, b, value = moe_listed_value(listing, left - 1)) &&
                moe_terms_admit(c, a, value))
                break;
        return !left;
    }
    if ((a->types & b->types) != MOE_TYPE_OBJECT || depth == MAX_PROOF_DEPTH)
        return false;
    MOE_EACH_TERM(term, a) {
        json_object *required = moe_schema_get(moe_fitted(term), MOE_KEY_REQUIRED);
        for (size_t i = 0; i < moe_json_length(required) && moe_grammar_work(c->g, 1); i++)
            if (differ_in(c, a, b, json_object_get_string(json_object_array_get_idx(required, i)),
                          depth))
                return true;
        if ((term->kind == MOE_TERM_HAS_KEY || term->kind == MOE_TERM_MEMBER_FAILS) &&
            differ_in(c, a, b, term->detail, depth))
            return true;
    }
    return false;
}

static bool disjoint(moe_compiler *c, const moe_terms *a, const moe_terms *b, size_t depth) {
    return !(a->types & b->types) ||
           (moe_grammar_work(c->g, 1) &&
            (turns_down(c, a, b, depth) || (a != b && turns_down(c, b, a, depth))));
}

bool moe_terms_disjoint(moe_compiler *c, const moe_terms *a, const moe_terms *b) {
    return disjoint(c, a, b, 0);
}

typedef struct {
    const moe_terms *terms;
    moe_schema_test *test;
    const void *context;
} evaluation;

static bool evaluates(moe_compiler *c, const evaluation *e, const moe_schema *schema,
                      size_t depth) {
    static const moe_keyword single[] = {MOE_KEY_REF, MOE_KEY_IF, MOE_KEY_THEN, MOE_KEY_ELSE};
    moe_schema_reader *r = &c->reader;
    if (depth == MAX_EVALUATED_DEPTH || !moe_grammar_work(c->g, 1) ||
        (!moe_schema_has_only(schema, MOE_KEY_REF) &&
         !holds(e->terms->settled, (moe_term){.kind = MOE_TERM_FITS, .schema = schema})))
        return false;
    bool found = e->test(c, schema, e->context);
    for (size_t i = 0; !found && i < MOE_COUNT(single); i++)
        found = moe_schema_has(schema, single[i]) &&
                evaluates(c, e, moe_schema_part(r, schema, single[i]), depth + 1);
    for (moe_keyword keyword = MOE_KEY_ALL_OF; keyword <= MOE_KEY_ONE_OF; keyword++)
        for (size_t i = 0; !found && i < moe_json_length(moe_schema_get(schema, keyword)); i++)
            found = evaluates(c, e, moe_schema_branch(r, schema, keyword, i), depth + 1);
    return found;
}

bool moe_terms_evaluate(moe_compiler *c, const moe_terms *terms, const moe_schema *schema,
                        moe_schema_test *test, const void *context) {
    return evaluates(c, &(evaluation){terms, test, context}, schema, 0);
}
