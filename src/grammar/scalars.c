#include "grammar/scalars.h"

#include <ctype.h>
#include <json-c/json_visit.h>
#include <stdlib.h>
#include <string.h>

#include "grammar/characters.h"
#include "grammar/interval.h"
#include "grammar/pattern.h"

static size_t count_of(json_object *number, size_t otherwise) {
    return number ? (size_t)json_object_get_uint64(number) : otherwise;
}

moe_count_bounds moe_terms_bounds(const moe_terms *terms, const char *least, const char *most) {
    moe_count_bounds bounds = {0, MOE_UNBOUNDED};
    for (size_t i = 0; i < terms->count; i++) {
        bounds.least = moe_max(bounds.least, count_of(moe_json_get(terms->schemas[i], least), 0));
        bounds.most =
            moe_min(bounds.most, count_of(moe_json_get(terms->schemas[i], most), MOE_UNBOUNDED));
    }
    return bounds;
}

// In draft 4, the exclusive keyword is a flag on the inclusive one.
static void limit(moe_interval *interval, json_object *inclusive, json_object *exclusive,
                  int side) {
    bool flag = json_object_is_type(exclusive, json_type_boolean);
    if (inclusive)
        moe_interval_limit(interval, inclusive, side, flag && json_object_get_boolean(exclusive));
    if (exclusive && !flag)
        moe_interval_limit(interval, exclusive, side, true);
}

static moe_interval interval_of(const moe_terms *terms) {
    moe_interval interval = moe_interval_whole();
    for (size_t i = 0; i < terms->count; i++) {
        json_object *schema = terms->schemas[i];
        limit(&interval, moe_json_get(schema, "minimum"), moe_json_get(schema, "exclusiveMinimum"),
              1);
        limit(&interval, moe_json_get(schema, "maximum"), moe_json_get(schema, "exclusiveMaximum"),
              -1);
    }
    return interval;
}

static moe_rule quoted(moe_grammar *g, moe_rule inside) {
    moe_rule quote = moe_rule_text(g, "\"");
    return MOE_ALL(g, quote, inside, quote);
}

static moe_rule string_inside(moe_grammar *g, const moe_terms *terms) {
    moe_count_bounds length = moe_terms_bounds(terms, "minLength", "maxLength");
    const char *keyword = moe_terms_get(terms, "pattern") ? "pattern" : "format", *pattern = NULL;
    for (size_t i = 0; i < terms->count; i++) {
        const char *own = moe_json_text(terms->schemas[i], keyword);
        own = *keyword == 'f' ? moe_format_pattern(own) : own;
        if (own && pattern && strcmp(own, pattern) != 0)
            return moe_refuse(g, "more than one '%s' on a string cannot be enforced; keep one",
                              keyword);
        pattern = own ? own : pattern;
    }
    if (pattern)
        return moe_rule_pattern(g, keyword, pattern, strlen(pattern), length.least, length.most);
    return moe_grammar_repeat(g, moe_rule_json_character(g), length.least, length.most);
}

moe_rule moe_rule_scalars(moe_grammar *g, const moe_terms *terms) {
    moe_interval interval = interval_of(terms);
    moe_rule rule = terms->types & MOE_TYPE_NULL ? moe_rule_text(g, "null") : MOE_RULE_NOTHING;
    if (terms->types & MOE_TYPE_BOOLEAN)
        rule = MOE_ANY(g, rule, moe_rule_text(g, "true"), moe_rule_text(g, "false"));
    if (terms->types & MOE_TYPE_INTEGER)
        rule = MOE_ANY(g, rule, moe_rule_number(g, &interval, !(terms->types & MOE_TYPE_FRACTION)));
    if (terms->types & MOE_TYPE_STRING)
        rule = MOE_ANY(g, rule, quoted(g, string_inside(g, terms)));
    return rule;
}

static size_t characters_in(moe_grammar *g, const char *text, size_t length) {
    size_t count = 0;
    g->steps += length / 8;
    for (const char *end = text + length; text < end; count++)
        moe_next_character(g, &text, end);
    return count;
}

// json-c writes a fraction as it was read, and reads more than JSON has: NaN, "1." and "01.5".
static int refuse_odd_number(json_object *value, int flags, json_object *parent, const char *key,
                             size_t *index, void *grammar) {
    (void)flags, (void)parent, (void)key, (void)index;
    if (!json_object_is_type(value, json_type_double))
        return JSON_C_VISIT_RETURN_CONTINUE;
    const char *text = json_object_to_json_string(value);
    moe_fault *fault = ((moe_grammar *)grammar)->fault;
    if (!text) {
        moe_fail_memory(fault);
        return JSON_C_VISIT_RETURN_STOP;
    }
    const char *digits = text + (*text == '-'), *point = strchr(text, '.');
    if (isdigit((uint8_t)*digits) && (*digits != '0' || !isdigit((uint8_t)digits[1])) &&
        (!point || isdigit((uint8_t)point[1])) && isdigit((uint8_t)text[strlen(text) - 1]))
        return JSON_C_VISIT_RETURN_CONTINUE;
    moe_fail(fault, MOE_FAULT_ARGUMENT,
             "the schema lists %.40s, which is not a number in JSON; correct it", text);
    return JSON_C_VISIT_RETURN_STOP;
}

static moe_rule exact_value(moe_grammar *g, json_object *value) {
    json_c_visit(value, 0, refuse_odd_number, g);
    size_t length;
    const char *text =
        json_object_to_json_string_length(value, JSON_C_TO_STRING_NOSLASHESCAPE, &length);
    if (!text)
        return moe_fail_memory(g->fault);
    characters_in(g, text, length); // fails if it is not UTF-8
    return moe_rule_text(g, text);
}

// Bounds sift the listed values; any other keyword that bears on one is refused.
static bool fits_other_keywords(moe_grammar *g, const moe_terms *terms, json_object *value) {
    static const struct {
        const char *name;
        unsigned type;
    } unsifted[] = {
        {"pattern", MOE_TYPE_STRING},       {"items", MOE_TYPE_ARRAY},
        {"prefixItems", MOE_TYPE_ARRAY},    {"minItems", MOE_TYPE_ARRAY},
        {"maxItems", MOE_TYPE_ARRAY},       {"properties", MOE_TYPE_OBJECT},
        {"required", MOE_TYPE_OBJECT},      {"additionalProperties", MOE_TYPE_OBJECT},
        {"propertyNames", MOE_TYPE_OBJECT},
    };
    unsigned type = moe_type_of(value);
    for (size_t i = 0; i < MOE_COUNT(unsifted); i++)
        if (type == unsifted[i].type && moe_terms_get(terms, unsifted[i].name))
            return moe_refuse(g, "'%s' beside 'enum' or 'const' cannot be enforced; leave it out",
                              unsifted[i].name);
    if (type == MOE_TYPE_STRING) {
        moe_count_bounds bounds = moe_terms_bounds(terms, "minLength", "maxLength");
        size_t length = characters_in(g, json_object_get_string(value),
                                      (size_t)json_object_get_string_len(value));
        return bounds.least <= length && length <= bounds.most;
    }
    moe_interval interval = interval_of(terms);
    return !(type & (MOE_TYPE_INTEGER | MOE_TYPE_FRACTION)) || moe_interval_holds(&interval, value);
}

moe_rule moe_rule_listed(moe_schema_reader *r, const moe_terms *terms) {
    moe_rule rule = MOE_RULE_NOTHING;
    for (size_t i = 0; i < moe_terms_choices(terms) && moe_schema_step(r); i++) {
        json_object *value = moe_terms_choice(terms, i);
        if (moe_terms_admit(r, terms, value) && fits_other_keywords(r->grammar, terms, value))
            rule = moe_grammar_choice(r->grammar, rule, exact_value(r->grammar, value));
    }
    return rule;
}

moe_rule moe_rule_key(moe_grammar *g, const char *key) {
    json_object *text = json_object_new_string(key);
    moe_rule rule = text ? exact_value(g, text) : moe_fail_memory(g->fault);
    json_object_put(text);
    return rule;
}

// The endings that make none of `keys`, which are sorted and begin with the same `offset` bytes.
static moe_rule other_endings(moe_grammar *g, const char **keys, size_t count, size_t offset,
                              moe_rule anything) {
    if (offset > MOE_MAX_NESTING)
        return moe_refuse(g, "beside 'additionalProperties', a key may have %d bytes at most",
                          MOE_MAX_NESTING);
    size_t first = count && !keys[0][offset];
    moe_rule rule = first ? MOE_RULE_NOTHING : MOE_RULE_EMPTY;
    moe_characters taken = {0}, others = {0};
    // No key parts from the declared ones at a control character, whose spellings take many rules.
    moe_characters_add(g, &taken, 0, 0x1F);
    for (size_t last = first; first < count && !moe_failed(g->fault); first = last) {
        const char *key = keys[first], *at = key + offset;
        int32_t next = moe_next_character(g, &at, at + strlen(at));
        while (last < count && strncmp(keys[last], key, (size_t)(at - key)) == 0)
            last++;
        moe_characters_add(g, &taken, next, next);
        moe_rule rest = other_endings(g, keys + first, last - first, (size_t)(at - key), anything);
        rule = MOE_ANY(g, rule, MOE_ALL(g, moe_rule_json_range(g, next, next), rest));
    }
    moe_characters_add_all_but(g, &others, &taken);
    rule = MOE_ANY(g, rule, MOE_ALL(g, moe_rule_json_set(g, &others), anything));
    free(taken.ranges);
    free(others.ranges);
    return rule;
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

moe_rule moe_rule_other_key(moe_grammar *g, json_object *declared) {
    moe_rule anything = moe_grammar_repeat(g, moe_rule_json_character(g), 0, MOE_UNBOUNDED);
    if (!json_object_object_length(declared))
        return quoted(g, anything);
    const char **keys =
        (const char **)calloc((size_t)json_object_object_length(declared), sizeof *keys);
    if (!keys)
        return moe_fail_memory(g->fault);
    size_t count = 0;
    for (struct lh_entry *entry = lh_table_head(json_object_get_object(declared)); entry;
         entry = lh_entry_next(entry))
        keys[count++] = lh_entry_k(entry);
    qsort((void *)keys, count, sizeof *keys, by_text);
    moe_rule rule = quoted(g, other_endings(g, keys, count, 0, anything));
    free((void *)keys);
    return rule;
}
