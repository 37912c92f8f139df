#include "grammar/members.h"

#include <string.h>

// With more patterns than MAX_OVERLAPPING, a key that is not named matches at most one of them.
enum { MAX_PATTERNS = 64, MAX_OVERLAPPING = 4 };

// One key by its name, or all those that match just some of an object's patterns.
typedef struct {
    const char *name;
    const char *patterns[MAX_PATTERNS];
    size_t pattern_count;
    uint64_t matched;
} key_class;

static bool matches(moe_compiler *c, const key_class *key, const char *pattern,
                    moe_engines engines) {
    moe_regex *regex = moe_schema_regex(&c->reader, pattern, false, engines);
    if (key->name)
        return regex && moe_regex_matches(&c->reader.regexes, regex, key->name, strlen(key->name));
    for (size_t i = 0; i < key->pattern_count; i++)
        if (strcmp(key->patterns[i], pattern) == 0)
            return key->matched >> i & 1;
    return false;
}

// A pattern that cannot be read, which only a lenient reader gets past, might match any key.
static bool is_additional(moe_compiler *c, const moe_schema *schema, const key_class *key) {
    MOE_EACH_MEMBER(entry, moe_schema_get(schema, MOE_KEY_PATTERN_PROPERTIES)) {
        if (!moe_schema_regex(&c->reader, lh_entry_k(entry), false, MOE_ALL_ENGINES) ||
            matches(c, key, lh_entry_k(entry), MOE_ALL_ENGINES))
            return false;
    }
    return !key->name ||
           !json_object_object_get_ex(moe_schema_get(schema, MOE_KEY_PROPERTIES), key->name, NULL);
}

static bool has_schema_for(moe_compiler *c, const moe_schema *schema, const void *key) {
    return moe_schema_has(schema, MOE_KEY_ADDITIONAL_PROPERTIES) || !is_additional(c, schema, key);
}

static json_object *property_of(const moe_schema *schema, const key_class *key) {
    return key->name ? moe_json_get(moe_schema_get(schema, MOE_KEY_PROPERTIES), key->name) : NULL;
}

static moe_terms member_terms(moe_compiler *c, const moe_terms *terms, const key_class *key) {
    moe_schema_reader *r = &c->reader;
    moe_terms member = {.types = MOE_ALL_TYPES, .canonical = terms->canonical};
    MOE_EACH_TERM(term, terms) {
        if (term->kind == MOE_TERM_MEMBER_FAILS && key->name &&
            strcmp(term->detail, key->name) == 0)
            member = moe_terms_failing(c, member, term->schema);
        const moe_schema *schema = moe_fitted(term);
        if (!schema || !moe_grammar_work(c->g, 1))
            continue;
        member = moe_terms_fitting(c, member, moe_schema_of(r, property_of(schema, key)));
        MOE_EACH_MEMBER(entry, moe_schema_get(schema, MOE_KEY_PATTERN_PROPERTIES)) {
            if (moe_grammar_work(c->g, 1) && matches(c, key, lh_entry_k(entry), MOE_ANY_ENGINE))
                member = moe_terms_fitting(c, member, moe_schema_of(r, lh_entry_v(entry)));
        }
        if (is_additional(c, schema, key))
            member = moe_terms_fitting(c, member,
                                       moe_schema_part(r, schema, MOE_KEY_ADDITIONAL_PROPERTIES));
        if (moe_schema_has(schema, MOE_KEY_UNEVALUATED_PROPERTIES) &&
            !moe_terms_evaluate(c, terms, schema, has_schema_for, key))
            member = moe_terms_fitting(c, member,
                                       moe_schema_part(r, schema, MOE_KEY_UNEVALUATED_PROPERTIES));
    }
    return member;
}

static moe_terms name_terms(moe_compiler *c, const moe_terms *terms) {
    moe_terms names = {.types = MOE_TYPE_STRING};
    MOE_EACH_TERM(term, terms) {
        names = moe_terms_fitting(
            c, names, moe_schema_part(&c->reader, moe_fitted(term), MOE_KEY_PROPERTY_NAMES));
    }
    return names;
}

// A list of the key's number and the key, which lasts as long as the compiler.
static json_object *key_record(moe_compiler *c, const char *key) {
    json_object *record = moe_json_get(c->keys, key);
    if (record || !c->keys)
        return record;
    json_object *parts[] = {json_object_new_int(json_object_object_length(c->keys)),
                            json_object_new_string(key)};
    bool ok = (record = json_object_new_array_ext(MOE_COUNT(parts)));
    for (size_t i = 0; i < MOE_COUNT(parts); i++) {
        ok = ok && parts[i] && json_object_array_add(record, parts[i]) == 0;
        if (!ok)
            json_object_put(parts[i]);
    }
    if (ok && json_object_object_add(c->keys, key, record) == 0)
        return record;
    json_object_put(record);
    moe_fail_memory(c->g->error);
    return NULL;
}

int moe_key_number(moe_compiler *c, const char *key) {
    json_object *record = key_record(c, key);
    return record ? json_object_get_int(json_object_array_get_idx(record, 0)) : -1;
}

// A property whose own schema no value fits is taken for a slip, where nothing may be refused.
static bool is_at_odds_with_itself(moe_compiler *c, const moe_terms *terms, const key_class *key) {
    MOE_EACH_TERM(term, terms) {
        moe_terms own = moe_terms_fitting(
            c, MOE_NO_TERMS, moe_schema_of(&c->reader, property_of(moe_fitted(term), key)));
        if (own.types && !moe_value_rule(c, own))
            return true;
    }
    return false;
}

moe_rule moe_named_member_rule(moe_compiler *c, const moe_terms *terms, const char *key,
                               json_object *listed) {
    json_object *record = key_record(c, key);
    if (!record)
        return MOE_RULE_NOTHING;
    moe_term spelled = {.kind = MOE_TERM_EQUALS, .detail = json_object_array_get_idx(record, 1)};
    moe_rule name = moe_value_rule(c, moe_terms_with(c, name_terms(c, terms), spelled));
    key_class named = {.name = key};
    moe_terms member = member_terms(c, terms, &named);
    if (listed)
        member = moe_terms_with(
            c, member, (moe_term){.kind = MOE_TERM_EQUALS, .detail = moe_json_get(listed, key)});
    moe_rule value = moe_value_rule(c, member);
    if (!value && c->reader.lenient && is_at_odds_with_itself(c, terms, &named))
        value = moe_value_rule(c, MOE_NO_TERMS);
    return MOE_ALL(c->g, name, c->colon, value);
}

// False if there are too many. Those that cannot be read are left out, and open the object.
static bool find_patterns(moe_compiler *c, const moe_terms *terms, key_class *keys, bool *open) {
    MOE_EACH_TERM(term, terms) {
        MOE_EACH_MEMBER(entry, moe_schema_get(moe_fitted(term), MOE_KEY_PATTERN_PROPERTIES)) {
            size_t i = 0;
            while (i < keys->pattern_count && strcmp(keys->patterns[i], lh_entry_k(entry)) != 0)
                i++;
            if (i == MAX_PATTERNS)
                return false;
            if (!moe_schema_regex(&c->reader, lh_entry_k(entry), false, MOE_ALL_ENGINES))
                *open = true;
            else if (i == keys->pattern_count)
                keys->patterns[keys->pattern_count++] = lh_entry_k(entry);
        }
    }
    return true;
}

static moe_rule class_rule(moe_compiler *c, const moe_terms *terms, const key_class *keys,
                           moe_regex *named, bool canonical) {
    moe_regex_pool *pool = &c->reader.regexes;
    moe_terms member = member_terms(c, terms, keys), names = name_terms(c, terms);
    moe_regex *regex = moe_regex_not(pool, named);
    for (size_t i = 0; member.types && i < keys->pattern_count; i++) {
        bool matched = keys->matched >> i & 1;
        moe_regex *own = moe_schema_regex(&c->reader, keys->patterns[i], false,
                                          matched ? MOE_ALL_ENGINES : MOE_ANY_ENGINE);
        if (own)
            regex = moe_regex_and(pool, regex, matched ? own : moe_regex_not(pool, own));
    }
    names.canonical = canonical;
    moe_rule name =
        member.types ? moe_value_rule(
                           c, moe_terms_with(c, names,
                                             (moe_term){.kind = MOE_TERM_MATCHES, .detail = regex}))
                     : MOE_RULE_NOTHING;
    return name ? MOE_ALL(c->g, name, c->colon, moe_value_rule(c, member)) : MOE_RULE_NOTHING;
}

moe_rule moe_other_member_rule(moe_compiler *c, const moe_terms *terms, moe_regex *named, bool open,
                               bool canonical) {
    key_class keys = {0};
    if (!find_patterns(c, terms, &keys, &open))
        return MOE_RULE_NOTHING;
    moe_rule rule = open ? class_rule(c, terms, &keys, named, canonical) : MOE_RULE_NOTHING;
    bool overlapping = keys.pattern_count <= MAX_OVERLAPPING && !c->narrow;
    size_t count = overlapping ? ((size_t)1 << keys.pattern_count) - 1 : keys.pattern_count;
    for (size_t i = 0; i < count; i++) {
        keys.matched = overlapping ? i + 1 : (uint64_t)1 << i;
        rule = moe_grammar_choice(c->g, rule, class_rule(c, terms, &keys, named, canonical));
    }
    return rule;
}
