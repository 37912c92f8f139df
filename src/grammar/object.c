// The rules for objects: the named members in their order, each at most once, and then any others.
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "grammar/members.h"

// Past this many members to spare, the named ones are not counted against maxProperties.
enum { AMPLE_ROOM = 16 };

typedef struct {
    const char *key;
    int number; // see moe_key_number
    bool required, forbidden;
    moe_rule rule;
    // Sets of the members that depend on one another.
    uint64_t bit, needs, needed_by;
    uint64_t earlier, still_needed; // those before it; those that it or a later one asks about
} member;

// How far an object has come: all that decides which members may follow.
typedef struct progress {
    uint64_t present;
    uint32_t next, count;
    struct progress *with, *without; // the next member
    struct progress *older;          // the one found before
    struct progress *newer;
    moe_rule rule;
} progress;

typedef struct {
    moe_compiler *c;
    const moe_terms *terms;
    member *members;
    size_t count, capacity;
    json_object *places; // by key, counted from 1
    size_t bits;         // given out
    moe_count_bounds bounds;
    size_t counted; // a higher count of members is the same as this one
    moe_interner states;
    progress *newest;
} object;

static member *find_member(const object *o, const char *key) {
    int place = json_object_get_int(moe_json_get(o->places, key));
    return place && o->members ? &o->members[place - 1] : NULL;
}

static void add_member(object *o, const char *key, bool required, bool forbidden) {
    if (!moe_grammar_read_text(o->c->g, key))
        return;
    member *m = find_member(o, key);
    if (!m) {
        json_object *place = json_object_new_int((int)o->count + 1);
        if (!place || !moe_reserve(&o->members, &o->capacity, o->count + 1, sizeof *m) ||
            json_object_object_add(o->places, key, place) != 0) {
            json_object_put(place);
            moe_fail_memory(o->c->g->error);
            return;
        }
        m = &o->members[o->count++];
        *m = (member){.key = key, .number = moe_key_number(o->c, key)};
    }
    m->required |= required;
    m->forbidden |= forbidden;
}

static const char *name_at(json_object *names, size_t index) {
    return json_object_get_string(json_object_array_get_idx(names, index));
}

static void each_dependency(object *o,
                            void (*take)(object *o, const char *key, const char *needed)) {
    MOE_EACH_TERM(term, o->terms) {
        for (moe_keyword keyword = MOE_KEY_DEPENDENCIES; keyword <= MOE_KEY_DEPENDENT_SCHEMAS;
             keyword++) {
            MOE_EACH_MEMBER(entry, moe_schema_get(moe_fitted(term), keyword)) {
                for (size_t i = 0;
                     i < moe_json_length(lh_entry_v(entry)) && moe_grammar_work(o->c->g, 1); i++)
                    take(o, lh_entry_k(entry), name_at(lh_entry_v(entry), i));
            }
        }
    }
}

static void name_both(object *o, const char *key, const char *needed) {
    add_member(o, key, false, false);
    add_member(o, needed, false, false);
}

static bool has_bit(object *o, member *m) {
    if (!m->bit && o->bits < 64)
        m->bit = (uint64_t)1 << o->bits++;
    return m->bit;
}

static void link_both(object *o, const char *key, const char *needed) {
    member *m = find_member(o, key), *other = find_member(o, needed);
    if (other->required)
        return;
    if ((o->c->narrow && !m->required) || !has_bit(o, m) || !has_bit(o, other))
        m->forbidden = true;
    m->needs |= other->bit;
    other->needed_by |= m->bit;
}

static int by_number(const void *a, const void *b) {
    return ((const member *)a)->number - ((const member *)b)->number;
}

static void find_members(object *o, json_object *listed) {
    MOE_EACH_MEMBER(entry, listed) {
        add_member(o, lh_entry_k(entry), true, false);
    }
    size_t listed_count = o->count;
    MOE_EACH_TERM(term, o->terms) {
        MOE_EACH_MEMBER(entry, moe_schema_get(moe_fitted(term), MOE_KEY_PROPERTIES)) {
            add_member(o, lh_entry_k(entry), false, false);
        }
    }
    MOE_EACH_TERM(term, o->terms) {
        json_object *required = moe_schema_get(moe_fitted(term), MOE_KEY_REQUIRED);
        for (size_t i = 0; i < moe_json_length(required); i++)
            add_member(o, name_at(required, i), true, false);
        if (term->kind >= MOE_TERM_HAS_KEY && term->kind <= MOE_TERM_MEMBER_FAILS)
            add_member(o, term->detail, term->kind != MOE_TERM_LACKS_KEY,
                       term->kind == MOE_TERM_LACKS_KEY);
    }
    each_dependency(o, name_both);
    each_dependency(o, link_both);
    for (size_t i = listed_count; listed && i < o->count; i++)
        o->members[i].forbidden = true;
    if (o->terms->canonical && o->count) // so that all branches of a schema agree on the order
        qsort(o->members, o->count, sizeof *o->members, by_number);
    for (size_t i = 1; i < o->count; i++)
        o->members[i].earlier = o->members[i - 1].earlier | o->members[i - 1].bit;
    uint64_t asked = 0;
    for (size_t i = o->count; i--;)
        o->members[i].still_needed = asked |= o->members[i].needs | o->members[i].needed_by;
}

// The required ones come first, since one that nothing fits makes the rest needless.
static bool make_member_rules(object *o, json_object *listed) {
    for (int required = 1; required >= 0; required--) {
        for (size_t i = 0; i < o->count; i++) {
            member *m = &o->members[i];
            if (m->required == required && !m->forbidden)
                m->rule = moe_named_member_rule(o->c, o->terms, m->key, listed);
            if (m->required && required && !m->rule)
                return false;
        }
    }
    return !moe_failed(o->c->g->error);
}

static bool is_closed(const object *o) {
    MOE_EACH_TERM(term, o->terms) {
        if (!moe_schema_part(&o->c->reader, moe_fitted(term), MOE_KEY_ADDITIONAL_PROPERTIES)->types)
            return true;
    }
    return false;
}

// Whoever names the properties seldom wants others, unless the schema says so or needs them.
static moe_rule other_member_rule(const object *o, bool canonical) {
    const moe_terms *terms = o->terms;
    size_t possible = 0;
    for (size_t i = 0; i < o->count; i++)
        possible += o->members[i].rule != MOE_RULE_NOTHING;
    bool patterned = moe_terms_have(terms, MOE_KEY_PATTERN_PROPERTIES);
    bool open =
        moe_terms_have(terms, MOE_KEY_ADDITIONAL_PROPERTIES) ||
        moe_terms_have(terms, MOE_KEY_UNEVALUATED_PROPERTIES) ||
        (!patterned && (!moe_terms_have(terms, MOE_KEY_PROPERTIES) || possible < o->bounds.least));
    moe_regex_pool *pool = &o->c->reader.regexes;
    moe_regex *named = pool->nothing;
    if (!patterned && (!open || is_closed(o)))
        return MOE_RULE_NOTHING;
    for (size_t i = 0; i < o->count; i++)
        named = moe_regex_or(pool, named,
                             moe_regex_literal(pool, o->members[i].key, strlen(o->members[i].key)));
    return moe_other_member_rule(o->c, terms, named, open, canonical);
}

static progress *progress_at(object *o, size_t next, size_t count, uint64_t present) {
    progress wanted = {present & (next < o->count ? o->members[next].still_needed : 0),
                       (uint32_t)next, (uint32_t)moe_min(count, o->counted), .older = o->newest};
    bool added;
    progress *p = moe_intern(o->c->g, &o->states, &wanted, &added);
    if (added && o->newest)
        o->newest->newer = p;
    o->newest = added ? p : o->newest;
    return p;
}

static moe_rule separator(const object *o, size_t count) {
    return count ? o->c->comma : o->c->g->space;
}

// What may follow `count` named members.
static moe_rule ending_rule(const object *o, moe_rule other, size_t count) {
    moe_grammar *g = o->c->g;
    size_t least = o->bounds.least - moe_min(o->bounds.least, count), most = o->bounds.most;
    if (most != MOE_UNBOUNDED)
        most -= count < o->counted || count == most ? count : o->count;
    if (o->terms->canonical) // more could come in any order
        most = moe_min(most, !count);
    moe_rule none = least ? MOE_RULE_NOTHING : count ? g->space : MOE_RULE_EMPTY;
    if (!most || !other)
        return none;
    moe_rule more =
        moe_grammar_repeat(g, MOE_ALL(g, o->c->comma, other), least - (least > 0), most - 1);
    return MOE_ANY_OF(g, none, MOE_ALL(g, separator(o, count), other, more, g->space));
}

// The states are found from the first member on, and get their rules from the last one back.
static moe_rule inside_rule(object *o, moe_rule other) {
    moe_grammar *g = o->c->g;
    size_t most = o->bounds.most;
    o->counted = moe_max(most < o->count + AMPLE_ROOM ? most : o->bounds.least, 1);
    progress_at(o, 0, 0, 0);
    for (progress *p = o->newest; p && p->next < o->count && moe_grammar_work(g, 1); p = p->newer) {
        const member *m = &o->members[p->next];
        if (m->rule && p->count < most && !(m->needs & m->earlier & ~p->present))
            p->with = progress_at(o, p->next + 1, p->count + 1, p->present | m->bit);
        if (!m->required && !(m->needed_by & p->present))
            p->without = progress_at(o, p->next + 1, p->count, p->present);
    }
    moe_rule rule = MOE_RULE_NOTHING;
    for (progress *p = o->newest; p && !moe_failed(g->error); p = p->older) {
        if (p->next == o->count)
            p->rule = ending_rule(o, other, p->count);
        if (p->with)
            p->rule = MOE_ALL(g, separator(o, p->count), o->members[p->next].rule, p->with->rule);
        if (p->without)
            p->rule = moe_grammar_choice(g, p->rule, p->without->rule);
        rule = p->rule;
    }
    return rule;
}

moe_rule moe_object_rule(moe_compiler *c, const moe_terms *terms, json_object *listed) {
    moe_grammar *g = c->g;
    object o = {.c = c,
                .terms = terms,
                .places = json_object_new_object(),
                .bounds = moe_terms_bounds(terms, MOE_KEY_MIN_PROPERTIES, MOE_KEY_MAX_PROPERTIES),
                .states = MOE_INTERNER(progress, with)};
    if (!o.places)
        return moe_fail_memory(g->error);
    find_members(&o, listed);
    moe_rule rule = MOE_RULE_NOTHING;
    if (o.bounds.least <= o.bounds.most && make_member_rules(&o, listed)) {
        // A key that came twice would count once.
        bool counts_keys = o.bounds.least > 1;
        moe_rule other =
            listed ? MOE_RULE_NOTHING : other_member_rule(&o, counts_keys || terms->canonical);
        rule = MOE_ALL(g, moe_rule_text(g, "{"),
                       other && counts_keys ? moe_rule_check(g, MOE_CHECK_KEYS) : MOE_RULE_EMPTY,
                       inside_rule(&o, other), moe_rule_text(g, "}"));
    }
    json_object_put(o.places);
    free(o.members);
    moe_interner_free(g, &o.states);
    return rule;
}
