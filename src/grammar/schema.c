// From a JSON Schema to rules: alternatives, arrays and objects.
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "grammar/scalars.h"

enum { MAX_INDENT = 40, MAX_SUBSCHEMAS = 8192 };

typedef struct {
    moe_schema_reader reader;
    moe_grammar *g;
    struct known {
        moe_terms terms;
        moe_rule rule;
    } * known; // those done or under way, which is how recursion ends
    size_t count, capacity, depth;
    size_t held; // branches of the oneOfs under way
    moe_rule comma, colon;
} compiler;

static moe_rule value_rule(compiler *c, const moe_terms *terms);

static moe_rule enclosed(compiler *c, const char *open, moe_rule inside, bool may_be_empty,
                         const char *close) {
    moe_grammar *g = c->g;
    inside = MOE_ALL(g, g->space, inside, g->space);
    return MOE_ALL(g, moe_rule_text(g, open), may_be_empty ? moe_rule_optional(g, inside) : inside,
                   moe_rule_text(g, close));
}

static moe_rule item_rule(compiler *c, const moe_terms *terms, size_t index) {
    moe_terms item = moe_terms_of_item(&c->reader, terms, index);
    return MOE_ALL(c->g, index ? c->comma : MOE_RULE_EMPTY, value_rule(c, &item));
}

static moe_rule array_rule(compiler *c, const moe_terms *terms) {
    moe_count_bounds count = moe_terms_bounds(terms, "minItems", "maxItems");
    if (count.least > count.most)
        return MOE_RULE_NOTHING;
    // The first item stands apart even without a prefix, as no comma precedes it.
    size_t apart = moe_min(moe_max(moe_terms_prefix(terms), 1), count.most);
    moe_rule rest = moe_grammar_repeat(c->g, item_rule(c, terms, apart),
                                       moe_max(count.least, apart) - apart, count.most - apart);
    for (size_t i = apart; i--;) {
        rest = moe_grammar_sequence(c->g, item_rule(c, terms, i), rest);
        rest = i && i >= count.least ? moe_rule_optional(c->g, rest) : rest;
    }
    return enclosed(c, "[", apart ? rest : MOE_RULE_NOTHING, !count.least, "]");
}

// The declared keys in their order, then those that are only required. A required key has a value.
static json_object *keys_of(const moe_terms *terms) {
    json_object *keys = json_object_new_object();
    bool sound = keys;
    for (size_t i = 0; sound && i < terms->count; i++) {
        json_object *properties = moe_json_get(terms->schemas[i], "properties");
        for (struct lh_entry *entry = properties ? lh_table_head(json_object_get_object(properties))
                                                 : NULL;
             entry; entry = lh_entry_next(entry))
            sound &= json_object_object_add(keys, lh_entry_k(entry), NULL) == 0;
    }
    for (size_t i = 0; sound && i < terms->count; i++) {
        json_object *required = moe_json_get(terms->schemas[i], "required");
        for (size_t k = 0; sound && k < moe_json_length(required); k++) {
            json_object *name = json_object_array_get_idx(required, k);
            sound = json_object_object_add(keys, json_object_get_string(name), name) == 0;
            if (sound)
                json_object_get(name);
        }
    }
    if (!sound)
        json_object_put(keys);
    return sound ? keys : NULL;
}

static moe_rule other_member(compiler *c, const moe_terms *terms, json_object *keys) {
    moe_terms names = MOE_NO_TERMS, member = moe_terms_of_member(&c->reader, terms, NULL);
    for (size_t i = 0; i < terms->count; i++)
        moe_terms_add(&c->reader, &names, moe_json_get(terms->schemas[i], "propertyNames"));
    names.types &= MOE_TYPE_STRING;
    bool any_name = names.types && !names.count;
    if (!any_name && json_object_object_length(keys))
        return moe_refuse(
            c->g,
            "'propertyNames' beside 'properties' or 'required' cannot be enforced; leave it out");
    // Whoever lists the properties seldom wants others, unless the schema says so.
    if (!member.types ||
        (moe_terms_get(terms, "properties") && !moe_terms_get(terms, "additionalProperties")))
        return MOE_RULE_NOTHING;
    return MOE_ALL(c->g, any_name ? moe_rule_other_key(c->g, keys) : value_rule(c, &names),
                   c->colon, value_rule(c, &member));
}

static moe_rule object_rule(compiler *c, const moe_terms *terms) {
    moe_grammar *g = c->g;
    json_object *keys = keys_of(terms);
    if (!keys)
        return moe_fail_memory(g->fault);
    // From the last member backwards: what may follow a member, and what may come first.
    moe_rule member = other_member(c, terms, keys);
    moe_rule rest = moe_grammar_repeat(g, MOE_ALL(g, c->comma, member), 0, MOE_UNBOUNDED);
    moe_rule first = MOE_ALL(g, member, rest);
    bool may_be_empty = true;
    for (struct lh_entry *entry = json_object_get_object(keys)->tail; entry;
         entry = lh_entry_prev(entry)) {
        moe_terms value = moe_terms_of_member(&c->reader, terms, lh_entry_k(entry));
        member =
            MOE_ALL(g, moe_rule_key(g, lh_entry_k(entry)), c->colon, value_rule(c, &value), rest);
        bool required = lh_entry_v(entry);
        first = MOE_ANY(g, member, required ? MOE_RULE_NOTHING : first);
        rest = MOE_ANY(g, MOE_ALL(g, c->comma, member), required ? MOE_RULE_NOTHING : rest);
        may_be_empty &= !required;
    }
    json_object_put(keys);
    return enclosed(c, "{", first, may_be_empty, "}");
}

static moe_rule refuse_size(compiler *c) {
    return moe_refuse(c->g,
                      "the schema is more than %d deep or has more than %d parts; simplify it",
                      MOE_MAX_NESTING, MAX_SUBSCHEMAS);
}

static moe_rule branches_rule(compiler *c, const moe_terms *terms, json_object *list,
                              bool exclusive) {
    size_t count = moe_json_length(list), held = exclusive ? count : 1;
    if (c->held + held > MAX_SUBSCHEMAS)
        return refuse_size(c);
    moe_terms *branches = calloc(held, sizeof *branches);
    if (!branches)
        return moe_fail_memory(c->g->fault);
    c->held += held;
    moe_rule rule = MOE_RULE_NOTHING;
    for (size_t i = 0; i < count && moe_schema_step(&c->reader); i++) {
        moe_terms *branch = &branches[i % held];
        *branch = *terms;
        c->g->steps += i % held / 16; // a comparison of types is cheap
        moe_terms_add(&c->reader, branch, json_object_array_get_idx(list, i));
        for (size_t k = 0; exclusive && k < i; k++)
            if (!moe_terms_disjoint(&c->reader, &branches[k], branch))
                rule = moe_refuse(c->g,
                                  "'oneOf' cannot be enforced, as a value might fit both its "
                                  "branches %zu and %zu; use 'anyOf'",
                                  k, i);
        rule = moe_grammar_choice(c->g, rule, value_rule(c, branch));
    }
    c->held -= held;
    free(branches);
    return rule;
}

static moe_rule new_rule(compiler *c, const moe_terms *terms) {
    for (unsigned bit = 0; bit < 2 * terms->count; bit++) {
        json_object *list = moe_json_get(terms->schemas[bit / 2], bit % 2 ? "oneOf" : "anyOf");
        if (list && !(terms->branched >> bit & 1)) {
            moe_terms rest = *terms;
            rest.branched |= 1U << bit;
            return branches_rule(c, &rest, list, bit % 2);
        }
    }
    if (moe_terms_choices(terms) != MOE_UNBOUNDED)
        return moe_rule_listed(&c->reader, terms);
    moe_rule rule = moe_rule_scalars(c->g, terms);
    if (terms->types & MOE_TYPE_ARRAY)
        rule = moe_grammar_choice(c->g, rule, array_rule(c, terms));
    if (terms->types & MOE_TYPE_OBJECT)
        rule = moe_grammar_choice(c->g, rule, object_rule(c, terms));
    return rule;
}

static bool same_terms(const moe_terms *a, const moe_terms *b) {
    return a->count == b->count && a->types == b->types && a->branched == b->branched &&
           memcmp((const void *)a->schemas, (const void *)b->schemas, sizeof a->schemas) == 0;
}

// A schema that is only a reference adds nothing, so that all uses of a definition share a rule.
static moe_terms essence_of(const moe_terms *terms) {
    moe_terms essence = {.types = terms->types};
    for (unsigned i = 0; i < terms->count; i++) {
        if (json_object_object_length(terms->schemas[i]) == 1 &&
            moe_json_get(terms->schemas[i], "$ref"))
            continue;
        essence.branched |= (terms->branched >> 2 * i & 3) << 2 * essence.count;
        essence.schemas[essence.count++] = terms->schemas[i];
    }
    return essence;
}

static moe_rule value_rule(compiler *c, const moe_terms *given) {
    if (!given->types || !moe_schema_step(&c->reader))
        return MOE_RULE_NOTHING;
    moe_terms terms = essence_of(given);
    c->g->steps += c->count / 64;
    for (size_t i = 0; i < c->count; i++)
        if (same_terms(&c->known[i].terms, &terms))
            return c->known[i].rule;
    if (c->depth == MOE_MAX_NESTING || c->count == MAX_SUBSCHEMAS)
        return refuse_size(c);
    if (!moe_reserve(&c->known, &c->capacity, c->count + 1, sizeof *c->known))
        return moe_fail_memory(c->g->fault);
    moe_rule declared = moe_rule_declare(c->g);
    c->known[c->count++] = (struct known){terms, declared};
    c->depth++;
    moe_rule rule = new_rule(c, &terms);
    c->depth--;
    return moe_rule_define(c->g, declared, rule);
}

static moe_rule compile(moe_grammar *g, json_object *schema, json_object *root, unsigned types) {
    moe_rule blank = moe_rule_text(g, " ");
    if (!g->space) {
        moe_rule indent =
            moe_grammar_repeat(g, MOE_ANY(g, blank, moe_rule_text(g, "\t")), 0, MAX_INDENT);
        g->space = MOE_ANY(g, MOE_RULE_EMPTY, blank, MOE_ALL(g, moe_rule_text(g, "\n"), indent));
    }
    compiler c = {.reader = {.grammar = g, .root = root},
                  .g = g,
                  .comma = MOE_ALL(g, moe_rule_text(g, ","), g->space),
                  .colon = MOE_ALL(g, moe_rule_text(g, ":"), moe_rule_optional(g, blank))};
    moe_terms terms = {.types = types};
    moe_terms_add(&c.reader, &terms, schema);
    moe_rule rule = value_rule(&c, &terms);
    free(c.known);
    return rule;
}

moe_rule moe_grammar_json(moe_grammar *g, json_object *schema, json_object *root) {
    return compile(g, schema, root, MOE_ALL_TYPES);
}

moe_rule moe_grammar_object(moe_grammar *g, json_object *schema, json_object *root) {
    return compile(g, schema, root, MOE_TYPE_OBJECT);
}
