// From a JSON Schema to a rule: the compiler's entry, and what it falls back on.
#include "grammar/values.h"

enum { MAX_INDENT = 40 };

typedef struct {
    moe_terms terms;
    moe_rule rule;
} known_value;

moe_rule moe_value_rule(moe_compiler *c, moe_terms terms) {
    if (!terms.types || !moe_grammar_work(c->g, 1))
        return MOE_RULE_NOTHING;
    bool added;
    known_value *known =
        moe_intern(c->g, &c->values, &(known_value){terms, MOE_RULE_NOTHING}, &added);
    if (!added)
        return known->rule;
    known->rule = moe_rule_declare(c->g);
    size_t outer = c->alternatives;
    c->alternatives = 0;
    moe_rule rule = moe_alternatives_rule(c, terms);
    c->alternatives = outer;
    moe_rule_define(c->g, known->rule, rule);
    return known->rule = rule;
}

// Each is tried if the one before it fails. The last two are only for a lenient grammar.
typedef enum { IN_FULL, NARROWED, SHAPE_ONLY, TYPE_ONLY } effort;

typedef struct {
    json_object *schema, *root;
    unsigned types;
    moe_strictness strictness;
} request;

static moe_rule compile(moe_grammar *g, const request *asked, effort level) {
    moe_compiler c = {
        .g = g,
        .terms = {.key_bytes = sizeof(moe_term), .record_bytes = sizeof(moe_term)},
        .values = MOE_INTERNER(known_value, rule),
        .keys = json_object_new_object(),
        .comma = MOE_ALL(g, moe_rule_text(g, ","), g->space),
        .colon = MOE_ALL(g, moe_rule_text(g, ":"), moe_rule_optional(g, moe_rule_text(g, " "))),
        .narrow = level >= NARROWED};
    moe_schema_reader_init(&c.reader, g, asked->root);
    c.reader.lenient = asked->strictness == MOE_LENIENT;
    c.reader.shape_only = level >= SHAPE_ONLY;
    if (!c.keys)
        moe_fail_memory(g->error);
    moe_terms terms = {.types = asked->types};
    const moe_schema *schema = moe_schema_of(&c.reader, asked->schema);
    if (level < TYPE_ONLY)
        terms = moe_terms_fitting(&c, terms, schema);
    else if (terms.types & schema->types)
        terms.types &= schema->types;
    moe_rule rule = moe_value_rule(&c, terms);
    moe_schema_reader_free(&c.reader);
    moe_interner_free(g, &c.terms);
    moe_interner_free(g, &c.values);
    json_object_put(c.keys);
    return rule;
}

// A failed attempt leaves no rules behind, and its error in `error`. One that is not the last may
// use only part of what is left of the grammar's limits.
static moe_rule attempt(moe_grammar *g, const request *asked, effort level, bool last,
                        moe_error *error) {
    moe_error *own = g->error;
    size_t rules = g->count;
    g->error = error;
    g->over_limit = false;
    size_t left = MOE_MAX_STEPS - moe_min(g->steps, MOE_MAX_STEPS);
    g->most_steps = level == TYPE_ONLY ? SIZE_MAX : g->steps + (last ? left : left / 2);
    if (asked->strictness == MOE_LENIENT && !last)
        g->most_rules = MOE_MAX_RULES - MOE_MAX_RULES / 4;
    moe_rule rule = compile(g, asked, level);
    if (asked->strictness == MOE_LENIENT && !moe_rule_is_live(g, rule))
        moe_grammar_refuse_dead(g);
    if (moe_failed(error))
        moe_grammar_truncate(g, rules);
    g->error = own;
    g->most_steps = MOE_MAX_STEPS;
    g->most_rules = MOE_MAX_RULES;
    return rule;
}

static moe_rule schema_rule(moe_grammar *g, request asked) {
    if (!g->space) {
        moe_rule blank = moe_rule_text(g, " ");
        moe_rule indent =
            moe_grammar_repeat(g, MOE_ANY_OF(g, blank, moe_rule_text(g, "\t")), 0, MAX_INDENT);
        g->space = MOE_ANY_OF(g, MOE_RULE_EMPTY, blank, MOE_ALL(g, moe_rule_text(g, "\n"), indent));
        moe_rule_json_character(g); // made now, so that it outlasts any attempt
    }
    bool lenient = asked.strictness == MOE_LENIENT;
    for (effort level = IN_FULL; !moe_failed(g->error); level++) {
        if (level == NARROWED && !g->over_limit)
            continue;
        moe_error error = {0};
        bool last = level == (lenient ? TYPE_ONLY : NARROWED);
        moe_rule rule = attempt(g, &asked, level, last, &error);
        if (!moe_failed(&error))
            return rule;
        if (last || error.status == MOE_ERROR_MEMORY || (!lenient && !g->over_limit))
            *g->error = error;
    }
    return MOE_RULE_NOTHING;
}

moe_rule moe_grammar_json(moe_grammar *g, json_object *schema, json_object *root,
                          moe_strictness strictness) {
    return schema_rule(g, (request){schema, root, MOE_ALL_TYPES, strictness});
}

moe_rule moe_grammar_object(moe_grammar *g, json_object *schema, json_object *root,
                            moe_strictness strictness) {
    return schema_rule(g, (request){schema, root, MOE_TYPE_OBJECT, strictness});
}
