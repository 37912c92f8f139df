// The rules for arrays.
#include "grammar/values.h"

typedef struct {
    moe_compiler *c;
    const moe_terms *terms;
    json_object *listed;
    bool unique;
} array;

static bool has_schema_for(moe_compiler *c, const moe_schema *schema, const void *index) {
    (void)c;
    json_object *rest, *tuple = moe_schema_tuple(schema, &rest);
    return rest || *(const size_t *)index < moe_json_length(tuple);
}

// The items that `contains` asks for come first.
static size_t contained(const moe_schema *schema) {
    return moe_schema_has(schema, MOE_KEY_CONTAINS)
               ? moe_schema_count(schema, MOE_KEY_MIN_CONTAINS, 1)
               : 0;
}

static moe_terms with_item_of(const array *a, moe_terms item, const moe_schema *schema,
                              size_t index) {
    moe_compiler *c = a->c;
    moe_schema_reader *r = &c->reader;
    json_object *rest, *tuple = moe_schema_tuple(schema, &rest);
    item = moe_terms_fitting(c, item,
                             moe_schema_of(r, index < moe_json_length(tuple)
                                                  ? json_object_array_get_idx(tuple, index)
                                                  : rest));
    size_t most = moe_schema_count(schema, MOE_KEY_MAX_CONTAINS, MOE_UNBOUNDED);
    if (index >= most && moe_schema_has(schema, MOE_KEY_CONTAINS))
        item = moe_terms_failing(c, item, moe_schema_part(r, schema, MOE_KEY_CONTAINS));
    if (index < contained(schema))
        return moe_terms_fitting(c, item, moe_schema_part(r, schema, MOE_KEY_CONTAINS));
    if (moe_schema_has(schema, MOE_KEY_UNEVALUATED_ITEMS) &&
        !moe_terms_evaluate(c, a->terms, schema, has_schema_for, &index))
        item = moe_terms_fitting(c, item, moe_schema_part(r, schema, MOE_KEY_UNEVALUATED_ITEMS));
    return item;
}

static moe_terms item_terms(const array *a, size_t index) {
    moe_terms item = {.types = MOE_ALL_TYPES, .canonical = a->terms->canonical || a->unique};
    MOE_EACH_TERM(term, a->terms) {
        if (moe_fitted(term))
            item = with_item_of(a, item, term->schema, index);
        if (moe_breaks(term, MOE_KEY_CONTAINS))
            item = moe_terms_failing(
                a->c, item, moe_schema_part(&a->c->reader, term->schema, MOE_KEY_CONTAINS));
        if (term->kind == MOE_TERM_ITEM_FAILS && term->index == index)
            item = moe_terms_failing(a->c, item, term->schema);
    }
    if (index < moe_json_length(a->listed))
        item = moe_terms_with(a->c, item,
                              (moe_term){.kind = MOE_TERM_EQUALS,
                                         .detail = json_object_array_get_idx(a->listed, index)});
    return item;
}

static moe_rule item_rule(const array *a, size_t index) {
    return MOE_ALL(a->c->g, index ? a->c->comma : MOE_RULE_EMPTY,
                   moe_value_rule(a->c, item_terms(a, index)));
}

static bool repeats_an_item(moe_grammar *g, json_object *listed) {
    for (size_t i = 0; i < moe_json_length(listed) && moe_grammar_work(g, i / 16); i++)
        for (size_t k = 0; k < i; k++)
            if (moe_same_value(g, json_object_array_get_idx(listed, i),
                               json_object_array_get_idx(listed, k)))
                return true;
    return false;
}

// At least as many as there are distinct values.
static size_t most_values(const moe_terms *item) {
    const moe_term *listing = moe_terms_listing(item);
    if (listing)
        return moe_listed_count(listing);
    return item->types & ~(unsigned)(MOE_TYPE_NULL | MOE_TYPE_BOOLEAN) ? MOE_UNBOUNDED
           : item->types & MOE_TYPE_NULL                               ? 3
                                                                       : 2;
}

// Narrows `count`, and returns how many items have terms of their own.
static size_t count_items(const array *a, moe_count_bounds *count) {
    size_t own = moe_json_length(a->listed);
    if (a->listed)
        *count = (moe_count_bounds){moe_max(count->least, own), moe_min(count->most, own)};
    MOE_EACH_TERM(term, a->terms) {
        const moe_schema *schema = moe_fitted(term);
        size_t needed = term->kind == MOE_TERM_ITEM_FAILS ? term->index + 1 : contained(schema);
        count->least = moe_max(count->least, needed);
        own = moe_max(moe_max(own, needed),
                      moe_json_length(moe_schema_tuple(schema, &(json_object *){0})));
        own = moe_max(own,
                      moe_min(moe_schema_count(schema, MOE_KEY_MAX_CONTAINS, 0), MOE_MAX_CHOICES));
    }
    return own;
}

moe_rule moe_array_rule(moe_compiler *c, const moe_terms *terms, json_object *listed) {
    moe_grammar *g = c->g;
    array a = {c, terms, listed, false};
    moe_count_bounds count = moe_terms_bounds(terms, MOE_KEY_MIN_ITEMS, MOE_KEY_MAX_ITEMS);
    size_t own = count_items(&a, &count);
    bool unique = moe_terms_have(terms, MOE_KEY_UNIQUE_ITEMS);
    if (count.least > count.most || (unique && repeats_an_item(g, listed)))
        return MOE_RULE_NOTHING;
    a.unique = unique && !listed && count.most > 1;
    // The first item stands apart even without terms of its own, as no comma precedes it.
    size_t apart = moe_min(moe_max(own, 1), count.most);
    moe_rule rest = MOE_RULE_EMPTY;
    if (apart < count.most) {
        // Whatever holds from some item on holds for the last that there could be.
        moe_terms later = item_terms(&a, UINT32_MAX - 1);
        if (a.unique && count.least > own && count.least - own > most_values(&later))
            return MOE_RULE_NOTHING;
        rest = moe_grammar_repeat(g, MOE_ALL(g, c->comma, moe_value_rule(c, later)),
                                  moe_max(count.least, apart) - apart, count.most - apart);
    }
    for (size_t i = apart; i-- && moe_grammar_work(g, 1);) {
        rest = moe_grammar_sequence(g, item_rule(&a, i), rest);
        rest = i && i >= count.least ? moe_rule_optional(g, rest) : rest;
    }
    moe_rule inside = apart ? MOE_ALL(g, g->space, rest, g->space) : MOE_RULE_NOTHING;
    return MOE_ALL(g, moe_rule_text(g, "["),
                   a.unique ? moe_rule_check(g, MOE_CHECK_ITEMS) : MOE_RULE_EMPTY,
                   count.least ? inside : moe_rule_optional(g, inside), moe_rule_text(g, "]"));
}
