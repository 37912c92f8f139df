// Negation: a value fails a schema by failing any one of its keywords. Keywords whose failure no
// term can express, or that some validators ignore, are left out, which only narrows the reply.
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "grammar/values.h"

typedef struct {
    moe_compiler *c;
    const moe_terms *terms;
    const moe_schema *schema;
    moe_failures found;
} search;

static void add_way(search *s, moe_terms way) {
    moe_failures *found = &s->found;
    if (!way.types || !moe_grammar_work(s->c->g, 1))
        return;
    if (moe_reserve(&found->ways, &found->capacity, found->count + 1, sizeof way))
        found->ways[found->count++] = way;
    else
        moe_fail_memory(s->c->g->error);
}

static void add_term(search *s, moe_term term) {
    add_way(s, moe_terms_with(s->c, *s->terms, term));
}

static void break_keywords(search *s, moe_keyword first, moe_keyword last) {
    for (moe_keyword keyword = first; keyword <= last; keyword++) {
        bool counts = keyword == MOE_KEY_MIN_LENGTH || keyword == MOE_KEY_MIN_ITEMS ||
                      keyword == MOE_KEY_MIN_PROPERTIES;
        bool flag = keyword >= MOE_KEY_MINIMUM &&
                    moe_type_of(moe_schema_get(s->schema, keyword)) == MOE_TYPE_BOOLEAN;
        if (moe_schema_has(s->schema, keyword) && !flag &&
            (!counts || moe_schema_count(s->schema, keyword, 0)))
            add_term(s, (moe_term){.kind = MOE_TERM_BREAKS, .index = keyword, .schema = s->schema});
    }
}

static void fail_combinations(search *s) {
    moe_compiler *c = s->c;
    moe_schema_reader *r = &c->reader;
    const moe_schema *schema = s->schema;
    for (size_t i = 0; i < moe_json_length(moe_schema_get(schema, MOE_KEY_ALL_OF)); i++)
        add_way(s,
                moe_terms_failing(c, *s->terms, moe_schema_branch(r, schema, MOE_KEY_ALL_OF, i)));
    for (moe_keyword keyword = MOE_KEY_ANY_OF; keyword <= MOE_KEY_ONE_OF; keyword++) {
        moe_terms none = *s->terms;
        for (size_t i = 0; i < moe_json_length(moe_schema_get(schema, keyword)); i++)
            none = moe_terms_failing(c, none, moe_schema_branch(r, schema, keyword, i));
        if (moe_schema_has(schema, keyword))
            add_way(s, none);
    }
    if (moe_schema_has(schema, MOE_KEY_NOT))
        add_way(s, moe_terms_fitting(c, *s->terms, moe_schema_part(r, schema, MOE_KEY_NOT)));
    if (moe_schema_has(schema, MOE_KEY_IF)) {
        const moe_schema *condition = moe_schema_part(r, schema, MOE_KEY_IF);
        add_way(s, moe_terms_failing(c, moe_terms_fitting(c, *s->terms, condition),
                                     moe_schema_part(r, schema, MOE_KEY_THEN)));
        add_way(s, moe_terms_failing(c, moe_terms_failing(c, *s->terms, condition),
                                     moe_schema_part(r, schema, MOE_KEY_ELSE)));
    }
}

static bool admits_all(const moe_schema *schema) {
    return !schema->keywords && schema->types == MOE_ALL_TYPES;
}

static void fail_items(search *s) {
    json_object *rest, *tuple = moe_schema_tuple(s->schema, &rest);
    for (size_t i = 0; i <= moe_json_length(tuple); i++) {
        const moe_schema *item = moe_schema_of(
            &s->c->reader, i < moe_json_length(tuple) ? json_object_array_get_idx(tuple, i) : rest);
        if (!admits_all(item))
            add_term(s,
                     (moe_term){.kind = MOE_TERM_ITEM_FAILS, .index = (uint32_t)i, .schema = item});
    }
    break_keywords(s, MOE_KEY_MIN_ITEMS, MOE_KEY_MAX_ITEMS);
    if (moe_schema_count(s->schema, MOE_KEY_MIN_CONTAINS, 1))
        break_keywords(s, MOE_KEY_CONTAINS, MOE_KEY_CONTAINS);
}

static bool requires(const moe_schema *schema, const char *key) {
    json_object *required = moe_schema_get(schema, MOE_KEY_REQUIRED);
    for (size_t i = 0; i < moe_json_length(required); i++)
        if (strcmp(json_object_get_string(json_object_array_get_idx(required, i)), key) == 0)
            return true;
    return false;
}

// Whether a term before `end` gives the object that key, or lets it have it.
static bool is_known(const search *s, const char *key, const moe_term *end) {
    for (const moe_term *term = s->terms->settled; term != end; term = term->next) {
        const moe_schema *schema = moe_fitted(term);
        moe_grammar_read_text(s->c->g, key);
        moe_grammar_work(s->c->g, moe_json_length(moe_schema_get(schema, MOE_KEY_REQUIRED)) / 16);
        if (json_object_object_get_ex(moe_schema_get(schema, MOE_KEY_PROPERTIES), key, NULL) ||
            requires(schema, key) ||
            ((term->kind == MOE_TERM_HAS_KEY || term->kind == MOE_TERM_MEMBER_FAILS) &&
             strcmp(term->detail, key) == 0))
            return true;
    }
    return false;
}

static void add_failing_member(search *s, const char *key, json_object *json) {
    const moe_schema *member = moe_schema_of(&s->c->reader, json);
    if (!admits_all(member))
        add_term(s, (moe_term){.kind = MOE_TERM_MEMBER_FAILS, .schema = member, .detail = key});
}

static void fail_member(search *s, const char *key) {
    json_object *own = NULL;
    bool named =
        json_object_object_get_ex(moe_schema_get(s->schema, MOE_KEY_PROPERTIES), key, &own);
    add_failing_member(s, key, own);
    moe_schema_reader *r = &s->c->reader;
    MOE_EACH_MEMBER(entry, moe_schema_get(s->schema, MOE_KEY_PATTERN_PROPERTIES)) {
        moe_regex *sure = moe_schema_regex(r, lh_entry_k(entry), false, MOE_ALL_ENGINES);
        moe_regex *possible = moe_schema_regex(r, lh_entry_k(entry), false, MOE_ANY_ENGINE);
        named |= !possible || moe_regex_matches(&r->regexes, possible, key, strlen(key));
        if (sure && moe_regex_matches(&r->regexes, sure, key, strlen(key)))
            add_failing_member(s, key, lh_entry_v(entry));
    }
    if (!named)
        add_failing_member(s, key, moe_schema_get(s->schema, MOE_KEY_ADDITIONAL_PROPERTIES));
}

static void fail_known_members(search *s) {
    MOE_EACH_TERM(term, s->terms) {
        json_object *properties = moe_schema_get(moe_fitted(term), MOE_KEY_PROPERTIES);
        json_object *required = moe_schema_get(moe_fitted(term), MOE_KEY_REQUIRED);
        MOE_EACH_MEMBER(entry, properties) {
            if (moe_grammar_work(s->c->g, 1) && !is_known(s, lh_entry_k(entry), term))
                fail_member(s, lh_entry_k(entry));
        }
        for (size_t i = 0; i < moe_json_length(required) && moe_grammar_work(s->c->g, 1); i++) {
            const char *key = json_object_get_string(json_object_array_get_idx(required, i));
            if (!json_object_object_get_ex(properties, key, NULL) && !is_known(s, key, term))
                fail_member(s, key);
        }
        if ((term->kind == MOE_TERM_HAS_KEY || term->kind == MOE_TERM_MEMBER_FAILS) &&
            !is_known(s, term->detail, term))
            fail_member(s, term->detail);
    }
}

// Lacking a key that the object would not have had anyway costs nothing, so that way is enough.
static bool lack_unknown_key(search *s) {
    json_object *required = moe_schema_get(s->schema, MOE_KEY_REQUIRED);
    for (size_t i = 0; i < moe_json_length(required) && !moe_terms_listing(s->terms); i++) {
        const char *key = json_object_get_string(json_object_array_get_idx(required, i));
        if (moe_grammar_work(s->c->g, 1) && !is_known(s, key, NULL)) {
            add_term(s, (moe_term){.kind = MOE_TERM_LACKS_KEY, .detail = key});
            return true;
        }
    }
    return false;
}

static void fail_object(search *s) {
    json_object *required = moe_schema_get(s->schema, MOE_KEY_REQUIRED);
    for (size_t i = 0; i < moe_json_length(required); i++)
        add_term(s, (moe_term){.kind = MOE_TERM_LACKS_KEY,
                               .detail =
                                   json_object_get_string(json_object_array_get_idx(required, i))});
    fail_known_members(s);
    break_keywords(s, MOE_KEY_MIN_PROPERTIES, MOE_KEY_MAX_PROPERTIES);
}

moe_failures moe_ways_to_fail(moe_compiler *c, const moe_terms *terms, const moe_schema *schema) {
    search s = {c, terms, schema, {0}};
    // Drafts before 2019 ignore what stands beside a reference.
    if (moe_schema_has(schema, MOE_KEY_REF)) {
        add_way(&s, moe_terms_failing(c, *terms, moe_schema_part(&c->reader, schema, MOE_KEY_REF)));
        s.found.natural = s.found.count;
        return s.found;
    }
    moe_terms other_type = *terms;
    other_type.types &= ~schema->types;
    add_way(&s, other_type);
    bool object = terms->types == MOE_TYPE_OBJECT;
    if (object && lack_unknown_key(&s))
        s.found.natural = s.found.count;
    if (object)
        fail_object(&s);
    if (terms->types == MOE_TYPE_ARRAY)
        fail_items(&s);
    if (terms->types == MOE_TYPE_STRING)
        break_keywords(&s, MOE_KEY_MIN_LENGTH, MOE_KEY_PATTERN);
    if (terms->types & MOE_TYPE_NUMBER)
        break_keywords(&s, MOE_KEY_MINIMUM, MOE_KEY_MULTIPLE_OF);
    break_keywords(&s, MOE_KEY_ENUM, MOE_KEY_CONST);
    fail_combinations(&s);
    s.found.natural = s.found.natural ? s.found.natural : s.found.count;
    MOE_EACH_MEMBER(entry, object ? moe_schema_get(schema, MOE_KEY_PROPERTIES) : NULL) {
        if (moe_grammar_work(c->g, 1) && !is_known(&s, lh_entry_k(entry), NULL))
            fail_member(&s, lh_entry_k(entry));
    }
    return s.found;
}
