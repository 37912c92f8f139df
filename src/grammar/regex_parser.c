#include "grammar/regex_parser.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { MAX_PATTERN = 4096, MAX_COUNT = 1 << 20, NO_CHARACTER = -1 };

typedef struct {
    moe_regex_pool *pool;
    moe_grammar *g;
    const char *at, *end;
    size_t depth;
    bool whole;
    bool wide; // MOE_ANY_ENGINE; each negation turns it round
    const char *problem;
} parser;

static moe_regex *refuse(parser *p, const char *what) {
    p->problem = p->problem ? p->problem : what;
    return p->pool->nothing;
}

static bool take(parser *p, const char *text) {
    size_t length = strlen(text);
    bool found = (size_t)(p->end - p->at) >= length && memcmp(p->at, text, length) == 0;
    p->at += found ? length : 0;
    return found;
}

static bool more(const parser *p) {
    return p->at < p->end && !p->problem && !moe_failed(p->g->error);
}

// `pairs` holds the two ends of each range.
static void add_pairs(parser *p, moe_characters *set, const char *pairs) {
    for (const char *end = pairs + strlen(pairs); pairs < end;) {
        int32_t low = moe_next_character(p->g, &pairs, end);
        moe_characters_add(p->g, set, low, moe_next_character(p->g, &pairs, end));
    }
}

// A general category, such as "L" or "Nd".
static void add_category(parser *p, moe_characters *set, const char *name) {
    enum { CATEGORIES = UTF8PROC_CATEGORY_CO + 1, LAST_VARIED = 0x33FFF, WORK = 1 << 14 };
    signed char wanted[CATEGORIES] = {0}; // 0 until a character of that category has been seen
    if (!moe_grammar_work(p->g, WORK))
        return;
    for (int32_t c = 0, low = 0; c <= LAST_VARIED; c++) {
        signed char *known = &wanted[utf8proc_category(c)];
        if (!*known)
            *known = strncmp(utf8proc_category_string(c), name, strlen(name)) == 0 ? 1 : -1;
        if (*known > 0 && c < LAST_VARIED)
            continue;
        if (low < c)
            moe_characters_add(p->g, set, low, c - 1);
        low = c + 1;
    }
}

static void add_property(parser *p, moe_characters *set) {
    char name[3] = {0};
    bool braces = take(p, "{");
    for (size_t i = 0; i < 1U + braces && more(p) && *p->at != '}'; i++)
        name[i] = *p->at++;
    if (*name && strchr("LMNPSZ", *name) && (!braces || take(p, "}")))
        add_category(p, set, name);
    if (!set->count)
        refuse(p, "a \\p that is no general category");
}

// \d, \w, \s, \p or, in capitals, their complements.
static void add_class(parser *p, char letter, moe_characters *set, bool wide) {
    moe_characters members = {0};
    bool negated = letter < 'a';
    letter |= 0x20;
    wide ^= negated;
    if (letter == 'p')
        add_property(p, &members);
    else if (letter == 's')
        add_pairs(
            p, &members,
            "\t\r  "
            "\u00A0\u00A0\u1680\u1680\u2000\u200A\u2028\u2029\u202F\u202F\u205F\u205F\u3000\u3000");
    else
        add_pairs(p, &members, letter == 'd' ? "09" : "09AZ__az");
    if (wide && letter == 's')
        add_pairs(p, &members, "\x1C\x1F\xC2\x85\xC2\x85\uFEFF\uFEFF");
    if (wide && letter == 'd')
        add_category(p, &members, "Nd");
    if (wide && letter == 'w') // all but the blocks of punctuation and symbols
        add_pairs(p, &members,
                  "\u00AA\u200F\u203F\u2040\u2054\u2054\u2070\u209F\u20D0\u218F\u2460\u24FF\u2776"
                  "\u2793\u2C00\u2FFF\u3005\U0001F2FF\U0001FB00\U0010FFFF");
    if (negated)
        moe_characters_add_all_but(p->g, set, &members);
    for (size_t i = 0; !negated && i < members.count; i++)
        moe_characters_add(p->g, set, members.ranges[i].low, members.ranges[i].high);
    free(members.ranges);
}

static int32_t hexadecimal(parser *p, size_t length) {
    char digits[5] = {0};
    memcpy(digits, p->at, moe_min(length, (size_t)(p->end - p->at)));
    if (strspn(digits, "0123456789abcdefABCDEF") != length)
        refuse(p, "a malformed escape");
    p->at += strlen(digits);
    return p->problem ? 0 : (int32_t)strtol(digits, NULL, 16);
}

// A class such as \d goes straight into the set.
static int32_t character(parser *p, moe_characters *set, bool wide) {
    static const char letters[] = "fnrtv", controls[] = "\f\n\r\t\v";
    bool escaped = take(p, "\\");
    if (p->at == p->end) {
        refuse(p, "a backslash at its end");
        return NO_CHARACTER;
    }
    int32_t c = moe_next_character(p->g, &p->at, p->end);
    if (!escaped || c >= 0x80 || !isalnum(c))
        return c;
    if (c == 'x' || c == 'u')
        return hexadecimal(p, c == 'x' ? 2 : 4);
    if (strchr(letters, c))
        return controls[strchr(letters, c) - letters];
    if (strchr("dDwWsSpP", c))
        add_class(p, (char)c, set, wide);
    else
        refuse(p, "an escape such as \\b or \\1");
    return NO_CHARACTER;
}

static void add_member(parser *p, moe_characters *set, bool in_brackets, bool wide) {
    int32_t low = character(p, set, wide), high = low;
    if (low == NO_CHARACTER)
        return;
    if (in_brackets && p->end - p->at > 1 && p->at[1] != ']' && take(p, "-"))
        high = character(p, set, wide);
    if (high < low)
        refuse(p, "a malformed range");
    moe_characters_add(p->g, set, low, high);
}

static moe_regex *one_character(parser *p) {
    moe_characters set = {0}, rest = {0};
    bool dot = take(p, "."), negated = dot || take(p, "[^");
    if (dot) {
        add_pairs(p, &set, p->wide ? "\n\n" : "\n\n\r\r\u2028\u2029");
    } else if (negated || take(p, "[")) {
        while (more(p) && *p->at != ']')
            add_member(p, &set, true, p->wide ^ negated);
        if (!take(p, "]"))
            refuse(p, "an unclosed [");
    } else {
        add_member(p, &set, false, p->wide);
    }
    if (negated)
        moe_characters_add_all_but(p->g, &rest, &set);
    moe_regex *regex = moe_regex_set(p->pool, negated ? &rest : &set);
    free(set.ranges);
    free(rest.ranges);
    return regex;
}

// What may follow $.
static moe_regex *ending(parser *p) {
    return moe_regex_repeat(p->pool, moe_regex_literal(p->pool, "\n", 1), 0, p->wide);
}

static moe_regex *alternatives(parser *p);

static bool take_group_name(parser *p) {
    if (!take(p, "?P<") && !take(p, "?<"))
        return false;
    while (more(p) && (isalnum((uint8_t)*p->at) || *p->at == '_'))
        p->at++;
    return take(p, ">") || !refuse(p, "a look-behind");
}

static moe_regex *group(parser *p) {
    bool negative = take(p, "?!"), looks = negative || take(p, "?=");
    if (!looks && !take(p, "?:") && !take_group_name(p) && take(p, "?"))
        return refuse(p, "a flag or a special group");
    if (++p->depth > MOE_MAX_NESTING)
        return refuse(p, "too many nested groups");
    p->wide ^= negative;
    moe_regex *inside = alternatives(p);
    p->wide ^= negative;
    p->depth--;
    if (!take(p, ")"))
        return refuse(p, "an unclosed (");
    if (!looks)
        return inside;
    moe_regex *rest = moe_regex_sequence(p->pool, inside, p->pool->anything);
    return moe_regex_ahead(p->pool, negative ? moe_regex_not(p->pool, rest) : rest);
}

// Any other brace is a character.
static bool at_count(const parser *p) {
    return p->end - p->at > 1 && *p->at == '{' && (isdigit((uint8_t)p->at[1]) || p->at[1] == ',');
}

static moe_regex *atom(parser *p) {
    if (take(p, "^") || take(p, "\\A"))
        return moe_regex_start(p->pool);
    if (take(p, "$") || take(p, "\\Z") || take(p, "\\z"))
        return moe_regex_ahead(p->pool, ending(p));
    if (at_count(p) || (*p->at && strchr("*+?", *p->at)))
        return refuse(p, "a quantifier out of place");
    return take(p, "(") ? group(p) : one_character(p);
}

static uint32_t number(parser *p, uint32_t otherwise) {
    const char *start = p->at;
    uint32_t value = 0;
    for (; more(p) && isdigit((uint8_t)*p->at) && value <= MAX_COUNT; p->at++)
        value = value * 10 + (uint32_t)(*p->at - '0');
    if (value > MAX_COUNT)
        refuse(p, "a count above 1048576");
    return p->at > start ? value : otherwise;
}

static moe_regex *quantified(parser *p) {
    moe_regex *body = atom(p);
    uint32_t least = 0, most = UINT32_MAX;
    if (at_count(p) && take(p, "{")) {
        least = number(p, UINT32_MAX);
        most = take(p, ",") ? number(p, UINT32_MAX) : least;
        if (least == UINT32_MAX || least > most || !take(p, "}"))
            return refuse(p, "a malformed count");
    } else if (take(p, "+")) {
        least = 1;
    } else if (take(p, "?")) {
        most = 1;
    } else if (!take(p, "*")) {
        return body;
    }
    take(p, "?"); // a lazy repeat admits the same strings
    return moe_regex_repeat(p->pool, body, least, most);
}

// The rest of a branch. An anchor at either end of the whole pattern only does away with the
// padding there, which keeps the expression plain.
static moe_regex *rest_of_branch(parser *p) {
    if (!more(p) || *p->at == '|' || *p->at == ')')
        return p->depth || p->whole ? p->pool->empty : p->pool->anything;
    if (!p->depth && (p->at + 1 == p->end || p->at[1] == '|') && take(p, "$"))
        return ending(p);
    moe_regex *first = quantified(p);
    return moe_regex_sequence(p->pool, first, rest_of_branch(p));
}

static moe_regex *alternatives(parser *p) {
    moe_regex *all = p->pool->nothing;
    do {
        bool padded = !p->depth && !take(p, "^") && !p->whole;
        moe_regex *branch = rest_of_branch(p);
        all = moe_regex_or(
            p->pool, all, padded ? moe_regex_sequence(p->pool, p->pool->anything, branch) : branch);
    } while (more(p) && take(p, "|"));
    return all;
}

moe_regex *moe_regex_parse(moe_regex_pool *pool, const char *pattern, size_t length, bool whole,
                           moe_engines engines, const char **problem) {
    parser p = {.pool = pool,
                .g = pool->grammar,
                .at = pattern,
                .end = pattern + length,
                .whole = whole,
                .wide = engines == MOE_ANY_ENGINE};
    moe_grammar_work(p.g, moe_min(length, MAX_PATTERN) / 4);
    moe_regex *regex = length > MAX_PATTERN ? refuse(&p, "more than 4096 bytes") : alternatives(&p);
    if (more(&p))
        refuse(&p, "a stray )");
    *problem = p.problem;
    return p.problem ? NULL : regex;
}

moe_rule moe_grammar_regex(moe_grammar *g, const char *pattern, size_t length) {
    moe_regex_pool pool;
    moe_regex_pool_init(&pool, g, false);
    const char *problem;
    moe_regex *regex = moe_regex_parse(&pool, pattern, length, true, MOE_ALL_ENGINES, &problem);
    moe_rule rule = regex ? moe_rule_regex(&pool, regex, 0, MOE_UNBOUNDED) : MOE_RULE_NOTHING;
    moe_regex_pool_free(&pool);
    return rule ? rule
                : moe_refuse(
                      g, "the regular expression %.*s cannot be enforced: it has %s; simplify it",
                      (int)moe_min(length, 120), pattern, problem ? problem : "no match");
}
