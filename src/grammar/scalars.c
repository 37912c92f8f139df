// The rules for null, booleans, numbers and strings.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "grammar/formats.h"
#include "grammar/number.h"
#include "grammar/values.h"

static bool is_unwanted_list(const moe_term *term) {
    return moe_breaks(term, MOE_KEY_ENUM) || moe_breaks(term, MOE_KEY_CONST);
}

// A bound that a term puts on a number; `side` is 1 for a lower one.
typedef struct {
    json_object *value;
    int side;
    bool exclusive;
} bound;

// In draft 4, the exclusive keyword is a flag on the inclusive one.
static bool find_bound(const moe_term *term, moe_keyword keyword, bound *found) {
    if (!moe_fitted(term) && !moe_breaks(term, keyword))
        return false;
    bool lower = keyword == MOE_KEY_MINIMUM || keyword == MOE_KEY_EXCLUSIVE_MINIMUM;
    moe_keyword strict = lower ? MOE_KEY_EXCLUSIVE_MINIMUM : MOE_KEY_EXCLUSIVE_MAXIMUM;
    json_object *flag = moe_schema_get(term->schema, strict);
    bool exclusive = keyword == strict ||
                     (moe_type_of(flag) == MOE_TYPE_BOOLEAN && json_object_get_boolean(flag));
    bool broken = term->kind == MOE_TERM_BREAKS;
    *found = (bound){moe_schema_get(term->schema, keyword), lower != broken ? 1 : -1,
                     exclusive != broken};
    return moe_type_of(found->value) & MOE_TYPE_NUMBER;
}

// False if no number can meet the term.
static bool add_bounds(moe_compiler *c, moe_number_set *set, const moe_term *term) {
    bound b;
    for (moe_keyword keyword = MOE_KEY_MINIMUM; keyword <= MOE_KEY_EXCLUSIVE_MAXIMUM; keyword++) {
        moe_number_set limited = *set;
        if (!find_bound(term, keyword, &b))
            continue;
        if (moe_number_set_limit(&limited, b.value, b.side, b.exclusive))
            *set = limited;
        else if (term->kind == MOE_TERM_BREAKS)
            return false;
        else
            moe_refuse_keyword(&c->reader,
                               "the schema's '%s' asks for a number beyond 64-bit integers, which "
                               "cannot be enforced; use a string",
                               moe_keyword_name(keyword));
    }
    return true;
}

// A lenient grammar leaves it at the true multiples.
static moe_rule with_divisor(moe_compiler *c, moe_number_set *set, json_object *divisor,
                             moe_rule checks) {
    if (!moe_number_set_step(set, divisor))
        moe_refuse_keyword(
            &c->reader,
            "the schema's 'multipleOf' is too fine or too large to be enforced; leave it out");
    if (c->reader.lenient || json_object_is_type(divisor, json_type_int))
        return checks;
    return moe_grammar_sequence(c->g, checks,
                                moe_rule_divisor_check(c->g, json_object_get_double(divisor)));
}

static moe_rule numbers_rule(moe_compiler *c, const moe_terms *terms) {
    moe_number_set set = moe_number_set_whole();
    set.canonical = terms->canonical;
    moe_rule checks = MOE_RULE_EMPTY;
    bool possible = true;
    MOE_EACH_TERM(term, terms) {
        possible &= add_bounds(c, &set, term);
        json_object *divisor = moe_schema_get(term->schema, MOE_KEY_MULTIPLE_OF);
        if (divisor && moe_fitted(term))
            checks = with_divisor(c, &set, divisor, checks);
        if (moe_breaks(term, MOE_KEY_MULTIPLE_OF))
            possible &= moe_number_set_avoid(&set, divisor);
        for (size_t i = 0; is_unwanted_list(term) && i < moe_listed_count(term); i++)
            if (moe_type_of(moe_listed_value(term, i)) & MOE_TYPE_NUMBER)
                moe_number_set_exclude(c->g, &set, moe_listed_value(term, i));
    }
    moe_rule rule = possible ? moe_rule_number(c->g, &set, terms->types & MOE_TYPE_INTEGER,
                                               terms->types & MOE_TYPE_FRACTION)
                             : MOE_RULE_NOTHING;
    free(set.excluded);
    return moe_grammar_sequence(c->g, checks, rule);
}

static bool number_fits(moe_compiler *c, const moe_terms *terms, json_object *value) {
    bound b;
    MOE_EACH_TERM(term, terms) {
        for (moe_keyword keyword = MOE_KEY_MINIMUM; keyword <= MOE_KEY_EXCLUSIVE_MAXIMUM; keyword++)
            if (find_bound(term, keyword, &b) &&
                (moe_number_compare(value, b.value) * b.side < b.exclusive ||
                 (moe_number_is_clamped(b.value) &&
                  moe_number_compare(b.value, value) * json_object_get_double(b.value) < 0)))
                return false;
        json_object *divisor = moe_schema_get(term->schema, MOE_KEY_MULTIPLE_OF);
        int multiple = divisor ? moe_number_is_multiple(value, divisor) : 1;
        if (moe_fitted(term) ? multiple < !c->reader.lenient
                             : moe_breaks(term, MOE_KEY_MULTIPLE_OF) && multiple >= 0)
            return false;
    }
    return true;
}

// What `pattern` asks of a string, and what the compiler asks of a key.
static moe_regex *patterns_of(moe_compiler *c, const moe_terms *terms) {
    moe_regex_pool *pool = &c->reader.regexes;
    moe_regex *all = pool->anything;
    MOE_EACH_TERM(term, terms) {
        const char *pattern = json_object_get_string(moe_schema_get(term->schema, MOE_KEY_PATTERN));
        moe_regex *own = term->kind == MOE_TERM_MATCHES ? (moe_regex *)term->detail : NULL;
        if (pattern && moe_fitted(term))
            own = moe_schema_regex(&c->reader, pattern, false, MOE_ALL_ENGINES);
        if (moe_breaks(term, MOE_KEY_PATTERN) &&
            (own = moe_schema_regex(&c->reader, pattern, false, MOE_ANY_ENGINE)))
            own = moe_regex_not(pool, own);
        all = own ? moe_regex_and(pool, all, own) : all;
    }
    return all;
}

static moe_regex *formats_of(moe_compiler *c, const moe_terms *terms) {
    moe_regex *all = c->reader.regexes.anything, *own;
    MOE_EACH_TERM(term, terms) {
        const char *pattern = moe_format_pattern(
            json_object_get_string(moe_schema_get(moe_fitted(term), MOE_KEY_FORMAT)));
        if (pattern && (own = moe_schema_regex(&c->reader, pattern, true, MOE_ALL_ENGINES)))
            all = moe_regex_and(&c->reader.regexes, all, own);
    }
    return all;
}

static moe_regex *unwanted_strings(moe_compiler *c, const moe_terms *terms) {
    moe_regex_pool *pool = &c->reader.regexes;
    moe_regex *any = pool->nothing;
    MOE_EACH_TERM(term, terms) {
        for (size_t i = 0; is_unwanted_list(term) && i < moe_listed_count(term); i++) {
            json_object *value = moe_listed_value(term, i);
            if (moe_type_of(value) == MOE_TYPE_STRING)
                any = moe_regex_or(pool, any,
                                   moe_regex_literal(pool, json_object_get_string(value),
                                                     (size_t)json_object_get_string_len(value)));
        }
    }
    return any;
}

static moe_rule strings_rule(moe_compiler *c, const moe_terms *terms) {
    moe_regex_pool *pool = &c->reader.regexes;
    moe_count_bounds length = moe_terms_bounds(terms, MOE_KEY_MIN_LENGTH, MOE_KEY_MAX_LENGTH);
    moe_regex *asserted =
        moe_regex_and(pool, patterns_of(c, terms), moe_regex_not(pool, unwanted_strings(c, terms)));
    moe_regex *all = moe_regex_and(pool, asserted, formats_of(c, terms));
    moe_rule inside =
        all == pool->anything && !terms->canonical
            ? moe_grammar_repeat(c->g, moe_rule_json_character(c->g), length.least, length.most)
            : moe_rule_regex(pool, all, length.least, length.most);
    // The standard lets a format be a mere annotation, so it gives way where it is at odds with the
    // rest.
    if (!inside && all != asserted)
        inside = moe_rule_regex(pool, asserted, length.least, length.most);
    moe_rule quote = moe_rule_text(c->g, "\"");
    return MOE_ALL(c->g, quote, inside, quote);
}

static bool string_fits(moe_compiler *c, const moe_terms *terms, json_object *value) {
    const char *text = json_object_get_string(value),
               *end = text + json_object_get_string_len(value);
    size_t count = 0;
    for (const char *at = text; at < end; count++)
        moe_next_character(c->g, &at, end); // fails if it is not UTF-8
    moe_count_bounds length = moe_terms_bounds(terms, MOE_KEY_MIN_LENGTH, MOE_KEY_MAX_LENGTH);
    return moe_grammar_work(c->g, count / 4) && length.least <= count && count <= length.most &&
           moe_regex_matches(&c->reader.regexes, patterns_of(c, terms), text, (size_t)(end - text));
}

// json-c writes a fraction as it was read, and reads more than JSON has: "1." and "01.5".
static bool is_json_number(const char *text) {
    const char *digits = text + (*text == '-'), *point = strchr(text, '.');
    return isdigit((uint8_t)*digits) && (*digits != '0' || !isdigit((uint8_t)digits[1])) &&
           (!point || isdigit((uint8_t)point[1])) && isdigit((uint8_t)text[strlen(text) - 1]);
}

static moe_rule listed_number_rule(moe_compiler *c, const moe_terms *terms, json_object *value,
                                   const char *text) {
    if (!is_json_number(text))
        moe_refuse_keyword(
            &c->reader, "the schema lists %.40s, which is not a number in JSON; correct it", text);
    if (moe_number_is_clamped(value))
        moe_refuse_keyword(&c->reader,
                           "the schema's 'const' or 'enum' lists an integer at or beyond the "
                           "limits of 64 bits, which cannot be enforced; use a string");
    if (!is_json_number(text) || moe_number_is_clamped(value) || !number_fits(c, terms, value))
        return MOE_RULE_NOTHING;
    if (!terms->canonical || json_object_is_type(value, json_type_int))
        return moe_rule_text(c->g, text);
    moe_number_set only = moe_number_set_whole();
    only.canonical = true;
    moe_number_set_limit(&only, value, 1, false);
    moe_number_set_limit(&only, value, -1, false);
    return moe_rule_number(c->g, &only, true, true);
}

moe_rule moe_listed_scalar_rule(moe_compiler *c, const moe_terms *terms, json_object *value) {
    unsigned type = moe_type_of(value);
    if (type == MOE_TYPE_STRING && !string_fits(c, terms, value))
        return MOE_RULE_NOTHING;
    const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
    if (!text)
        return moe_fail_memory(c->g->error);
    return type & MOE_TYPE_NUMBER ? listed_number_rule(c, terms, value, text)
                                  : moe_rule_text(c->g, text);
}

static moe_rule word_rule(moe_compiler *c, const moe_terms *terms, unsigned type, bool truth) {
    MOE_EACH_TERM(term, terms) {
        for (size_t i = 0; is_unwanted_list(term) && i < moe_listed_count(term); i++)
            if (moe_type_of(moe_listed_value(term, i)) == type &&
                (bool)json_object_get_boolean(moe_listed_value(term, i)) == truth)
                return MOE_RULE_NOTHING;
    }
    return terms->types & type ? moe_rule_text(c->g, type == MOE_TYPE_NULL ? "null"
                                                     : truth               ? "true"
                                                                           : "false")
                               : MOE_RULE_NOTHING;
}

moe_rule moe_scalars_rule(moe_compiler *c, const moe_terms *terms) {
    moe_rule rule = MOE_ANY_OF(c->g, word_rule(c, terms, MOE_TYPE_NULL, false),
                               word_rule(c, terms, MOE_TYPE_BOOLEAN, true),
                               word_rule(c, terms, MOE_TYPE_BOOLEAN, false));
    if (terms->types & MOE_TYPE_NUMBER)
        rule = moe_grammar_choice(c->g, rule, numbers_rule(c, terms));
    if (terms->types & MOE_TYPE_STRING)
        rule = moe_grammar_choice(c->g, rule, strings_rule(c, terms));
    return rule;
}
