#include "grammar/pattern.h"

#include <stdlib.h>
#include <string.h>

#include "grammar/characters.h"

enum { MAX_PATTERN = 4096, MAX_COUNT = 1 << 20, NO_CHARACTER = -1 };

typedef struct {
    moe_rule rule;
    size_t shortest, longest; // in characters
} piece;

typedef struct {
    moe_grammar *g;
    const char *keyword, *text, *end, *at;
    size_t depth;
    // To meet bounds on the length, each repeat comes from `fewest` to `most` times more than it
    // must.
    size_t fewest, most;
} parser;

static piece refuse(parser *p, const char *what) {
    return (piece){.rule =
                       moe_refuse(p->g, "'%s' %.120s cannot be enforced: it has %s; simplify it",
                                  p->keyword, p->text, what)};
}

static bool take(parser *p, const char *text) {
    size_t length = strlen(text);
    bool found = (size_t)(p->end - p->at) >= length && memcmp(p->at, text, length) == 0;
    p->at += found ? length : 0;
    return found;
}

static bool more(const parser *p) {
    return p->at < p->end && !moe_failed(p->g->fault);
}

static size_t plus(size_t a, size_t b) {
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

static size_t times(size_t a, size_t b) {
    return b && a > SIZE_MAX / b ? SIZE_MAX : a * b;
}

static piece then(parser *p, piece a, piece b) {
    return (piece){moe_grammar_sequence(p->g, a.rule, b.rule), plus(a.shortest, b.shortest),
                   plus(a.longest, b.longest)};
}

static piece repeated(parser *p, piece body, size_t least, size_t most) {
    most = moe_min(most, plus(least, p->most));
    least = moe_min(most, plus(least, p->fewest));
    return (piece){moe_grammar_repeat(p->g, body.rule, least, most), times(body.shortest, least),
                   times(body.longest, most)};
}

// ECMAScript's classes, as pairs of characters.
static bool add_class(parser *p, int32_t letter, moe_characters *set) {
    const char *pairs = letter == 'd' || letter == 'D'   ? "09"
                        : letter == 'w' || letter == 'W' ? "09AZ__az"
                        : letter == 's' || letter == 'S'
                            ? "\t\r  "
                              "\u00A0\u00A0\u1680\u1680\u2000\u200A\u2028\u2029\u202F\u202F\u205F"
                              "\u205F\u3000\u3000\uFEFF\uFEFF"
                            : NULL;
    if (!pairs)
        return false;
    moe_characters others = {0};
    for (const char *end = pairs + strlen(pairs); pairs < end;) {
        int32_t low = moe_next_character(p->g, &pairs, end);
        moe_characters_add(p->g, letter < 'a' ? &others : set, low,
                           moe_next_character(p->g, &pairs, end));
    }
    if (letter < 'a')
        moe_characters_add_all_but(p->g, set, &others);
    free(others.ranges);
    return true;
}

static int32_t hexadecimal(parser *p, size_t length) {
    char digits[5] = {0};
    memcpy(digits, p->at, moe_min(length, (size_t)(p->end - p->at)));
    if (strspn(digits, "0123456789abcdefABCDEF") != length)
        return (int32_t)refuse(p, "a malformed escape").rule;
    p->at += length;
    return (int32_t)strtol(digits, NULL, 16);
}

// A class such as \d goes straight into the set.
static int32_t character(parser *p, moe_characters *set) {
    static const char letters[] = "fnrtv", controls[] = "\f\n\r\t\v";
    bool escaped = take(p, "\\");
    int32_t c = moe_next_character(p->g, &p->at, p->end);
    if (!escaped || !((c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z')))
        return c;
    if (c == 'x' || c == 'u')
        return hexadecimal(p, c == 'x' ? 2 : 4);
    if (strchr(letters, c))
        return controls[strchr(letters, c) - letters];
    if (!add_class(p, c, set))
        refuse(p, "an escape such as \\b, \\p or \\1");
    return NO_CHARACTER;
}

static void add_member(parser *p, moe_characters *set, bool in_brackets) {
    int32_t low = character(p, set), high = low;
    if (low == NO_CHARACTER)
        return;
    if (in_brackets && p->end - p->at > 1 && p->at[1] != ']' && take(p, "-"))
        high = character(p, set);
    if (high < low)
        refuse(p, "a malformed range");
    moe_characters_add(p->g, set, low, high);
}

static piece one_character(parser *p) {
    moe_characters set = {0}, rest = {0};
    bool dot = take(p, "."), negated = dot || take(p, "[^");
    if (dot) {
        moe_characters_add(p->g, &set, '\n', '\n');
        moe_characters_add(p->g, &set, '\r', '\r');
        moe_characters_add(p->g, &set, 0x2028, 0x2029);
    } else if (negated || take(p, "[")) {
        while (more(p) && *p->at != ']')
            add_member(p, &set, true);
        if (!take(p, "]"))
            refuse(p, "an unclosed [");
    } else {
        add_member(p, &set, false);
    }
    if (negated)
        moe_characters_add_all_but(p->g, &rest, &set);
    moe_rule rule = moe_rule_json_set(p->g, negated ? &rest : &set);
    free(set.ranges);
    free(rest.ranges);
    return (piece){rule, 1, 1};
}

static piece alternatives(parser *p);

static piece atom(parser *p) {
    if (*p->at && strchr("^$*+?{", *p->at))
        return refuse(p, "an anchor or a quantifier out of place");
    if (!take(p, "("))
        return one_character(p);
    if (!take(p, "?:") && take(p, "?"))
        return refuse(p, "a look-around, a flag or a named group");
    if (++p->depth > MOE_MAX_NESTING)
        return refuse(p, "too many nested groups");
    piece inside = alternatives(p);
    p->depth--;
    return take(p, ")") ? inside : refuse(p, "an unclosed (");
}

static size_t number(parser *p, size_t otherwise) {
    const char *start = p->at;
    size_t value = 0;
    for (; more(p) && *p->at >= '0' && *p->at <= '9' && value <= MAX_COUNT; p->at++)
        value = value * 10 + (size_t)(*p->at - '0');
    if (value > MAX_COUNT)
        refuse(p, "a count above 1048576");
    return p->at > start ? value : otherwise;
}

static piece quantified(parser *p) {
    piece body = atom(p);
    size_t least = 0, most = MOE_UNBOUNDED;
    if (take(p, "{")) {
        least = number(p, MOE_UNBOUNDED);
        most = take(p, ",") ? number(p, MOE_UNBOUNDED) : least;
        if (least == MOE_UNBOUNDED || least > most || !take(p, "}"))
            return refuse(p, "a malformed count");
    } else if (take(p, "+")) {
        least = 1;
    } else if (take(p, "?")) {
        most = 1;
    } else if (!take(p, "*")) {
        return body;
    }
    take(p, "?"); // a lazy repeat admits the same strings
    return repeated(p, body, least, most);
}

static piece padding(parser *p) {
    return repeated(p, (piece){p->g->character, 1, 1}, 0, MOE_UNBOUNDED);
}

static piece branch(parser *p) {
    piece whole = p->depth || take(p, "^") ? (piece){.rule = MOE_RULE_EMPTY} : padding(p);
    while (more(p) && *p->at != '|' && *p->at != ')') {
        if (!p->depth && take(p, "$"))
            return whole;
        whole = then(p, whole, quantified(p));
    }
    return p->depth ? whole : then(p, whole, padding(p));
}

static piece alternatives(parser *p) {
    piece all = branch(p);
    while (take(p, "|")) {
        piece next = branch(p);
        all = (piece){moe_grammar_choice(p->g, all.rule, next.rule),
                      moe_min(all.shortest, next.shortest), moe_max(all.longest, next.longest)};
    }
    return all;
}

static piece parse(parser *p) {
    p->at = p->text;
    p->g->steps += (size_t)(p->end - p->text);
    piece whole = alternatives(p);
    return more(p) ? refuse(p, "a stray ) or $") : whole;
}

// Only the lengths; the rules are dropped.
static piece measure(parser *p) {
    size_t rules = p->g->count;
    piece whole = parse(p);
    p->g->count = rules;
    return whole;
}

// Finds the widest `most` and the least `fewest` that keep every match within the bounds.
static void narrow(parser *p, size_t least, size_t most) {
    if (most != MOE_UNBOUNDED && measure(p).longest > most) {
        p->most = 0;
        for (size_t step = MAX_COUNT; step; step /= 2) {
            p->most += step;
            p->most -= measure(p).longest > most ? step : 0;
        }
    }
    if (least && measure(p).shortest < least) {
        for (size_t step = MAX_COUNT; step; step /= 2) {
            p->fewest += step;
            p->fewest -= measure(p).shortest < least ? 0 : step;
        }
        p->fewest++;
    }
}

moe_rule moe_rule_pattern(moe_grammar *g, const char *keyword, const char *pattern, size_t length,
                          size_t least, size_t most) {
    parser p = {.g = g,
                .keyword = keyword,
                .text = pattern,
                .end = pattern + length,
                .most = MOE_UNBOUNDED};
    if (length > MAX_PATTERN)
        return refuse(&p, "more than 4096 bytes").rule;
    moe_rule_json_character(g); // made now, as `measure` would drop it
    narrow(&p, least, most);
    piece whole = parse(&p);
    if (whole.shortest < least || whole.longest > most)
        return refuse(&p, "matches that cannot be held to 'minLength' and 'maxLength'").rule;
    return whole.rule;
}

#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                       \
    "([1-9]\\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])" \
    "-31)|([1-9]\\d" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define HOST "[A-Za-z0-9]+([.-][A-Za-z0-9]+)*"
#define PATH "([\\w.~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*"

const char *moe_format_pattern(const char *format) {
    static const char *const formats[][2] = {
        {"date", "^" DATE "$"},
        {"time", "^" TIME "$"},
        {"date-time", "^" DATE "T" TIME "$"},
        {"uuid", "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"},
        {"email", "^[\\w%+-]+(\\.[\\w%+-]+)*@" HOST "\\.[A-Za-z]{2,24}$"},
        {"uri",
         "^[a-z][a-z0-9+.-]*:(//(" HOST "(:\\d{1,5})?)?([/?]" PATH ")?|\\w" PATH ")(#" PATH ")?$"},
    };
    for (size_t i = 0; format && i < MOE_COUNT(formats); i++)
        if (strcmp(format, formats[i][0]) == 0)
            return formats[i][1];
    return NULL;
}
