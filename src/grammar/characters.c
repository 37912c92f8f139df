#include "grammar/characters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/buffer.h"

enum { MAX_DELIMITER = 64 };

void moe_characters_add(moe_grammar *g, moe_characters *set, int32_t low, int32_t high) {
    if (!moe_reserve(&set->ranges, &set->capacity, set->count + 1, sizeof *set->ranges))
        moe_fail_memory(g->error);
    else if (low <= high)
        set->ranges[set->count++] = (struct moe_character_range){low, high};
}

static int by_low(const void *a, const void *b) {
    return ((const struct moe_character_range *)a)->low -
           ((const struct moe_character_range *)b)->low;
}

void moe_characters_merge(moe_characters *set) {
    if (!set->count)
        return;
    qsort(set->ranges, set->count, sizeof *set->ranges, by_low);
    struct moe_character_range *last = set->ranges;
    for (size_t i = 1; i < set->count; i++) {
        if (set->ranges[i].low > last->high)
            *++last = set->ranges[i];
        else if (set->ranges[i].high > last->high)
            last->high = set->ranges[i].high;
    }
    set->count = (size_t)(last - set->ranges) + 1;
}

void moe_characters_add_all_but(moe_grammar *g, moe_characters *set, moe_characters *others) {
    moe_characters_merge(others);
    int32_t next = 0;
    for (size_t i = 0; i < others->count; i++) {
        moe_characters_add(g, set, next, others->ranges[i].low - 1);
        next = others->ranges[i].high + 1;
    }
    moe_characters_add(g, set, next, MOE_LAST_CHARACTER);
}

int32_t moe_next_character(moe_grammar *g, const char **text, const char *end) {
    int32_t character;
    utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)*text, end - *text, &character);
    *text += length > 0 ? length : *text < end;
    return length > 0
               ? character
               : (int32_t)moe_refuse(g, "the schema holds text that is cut off or not UTF-8");
}

// Where a range must be cut, so that each byte of each part is one range; `high` if nowhere.
static int32_t cut_of(int32_t low, int32_t high) {
    static const int32_t last_of_kind[] = {0x7F, 0x7FF, 0xD7FF, 0xDFFF, 0xFFFF};
    for (size_t i = 0; i < MOE_COUNT(last_of_kind); i++)
        if (low <= last_of_kind[i] && last_of_kind[i] < high)
            return last_of_kind[i];
    for (int32_t tail = 0x3F; low > 0x7F && (low | tail) != (high | tail);
         tail = tail << 6 | 0x3F) {
        if (low & tail)
            return low | tail;
        if ((high & tail) != tail)
            return (high & ~tail) - 1;
    }
    return high;
}

static moe_rule utf8_range(moe_grammar *g, int32_t low, int32_t high, bool special) {
    if (low > high || (low >= MOE_FIRST_SURROGATE && high <= MOE_LAST_SURROGATE))
        return MOE_RULE_NOTHING;
    int32_t cut = cut_of(low, high);
    if (cut < high)
        return moe_grammar_choice(g, utf8_range(g, low, cut, special),
                                  utf8_range(g, cut + 1, high, special));
    uint8_t from[4], to[4];
    utf8proc_encode_char(low, from);
    moe_rule rule = MOE_RULE_EMPTY;
    for (utf8proc_ssize_t i = utf8proc_encode_char(high, to); i--;)
        rule = moe_grammar_sequence(g, moe_rule_byte(g, from[i], to[i], special), rule);
    return rule;
}

moe_rule moe_rule_text_range(moe_grammar *g, int32_t low, int32_t high) {
    return utf8_range(g, low, high, false);
}

static moe_rule escape_of(moe_grammar *g, int32_t character) {
    static const char plain[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *known = character ? strchr(plain, character) : NULL;
    char text[16];
    if (known)
        snprintf(text, sizeof text, "%c", letters[known - plain]);
    else
        snprintf(text, sizeof text, "u%04x", (unsigned)character);
    return moe_rule_text(g, text);
}

moe_rule moe_rule_json_range(moe_grammar *g, int32_t low, int32_t high) {
    moe_rule plain = MOE_RULE_NOTHING, escapes = MOE_RULE_NOTHING;
    for (int32_t c = low; c <= high && c <= '\\'; c++) {
        if (c >= ' ' && c != '"' && c != '\\')
            continue;
        plain = moe_grammar_choice(g, plain, utf8_range(g, low, c - 1, false));
        escapes = moe_grammar_choice(g, escapes, escape_of(g, c));
        low = c + 1;
    }
    if (escapes)
        escapes = moe_grammar_sequence(g, moe_rule_text(g, "\\"), escapes);
    return MOE_ANY_OF(g, plain, utf8_range(g, low, high, false), escapes);
}

// `ranges` holds pairs of bytes.
static moe_rule one_of(moe_grammar *g, const char *ranges) {
    moe_rule rule = MOE_RULE_NOTHING;
    for (; *ranges; ranges += 2)
        rule = moe_grammar_choice(g, rule,
                                  moe_rule_byte(g, (uint8_t)ranges[0], (uint8_t)ranges[1], false));
    return rule;
}

moe_rule moe_rule_json_character(moe_grammar *g) {
    if (g->character)
        return g->character;
    moe_rule hex = one_of(g, "09afAF"), d = one_of(g, "ddDD");
    moe_rule unit = MOE_ANY_OF(g, MOE_ALL(g, one_of(g, "09acefACEF"), hex, hex, hex),
                               MOE_ALL(g, d, one_of(g, "07"), hex, hex),
                               MOE_ALL(g, d, one_of(g, "89abAB"), hex, hex, moe_rule_text(g, "\\u"),
                                       d, one_of(g, "cfCF"), hex, hex));
    moe_rule escape =
        MOE_ANY_OF(g, one_of(g, "\"\"\\\\//bbffnnrrtt"), MOE_ALL(g, moe_rule_text(g, "u"), unit));
    g->character = MOE_ANY_OF(g, one_of(g, " !#["), utf8_range(g, ']', MOE_LAST_CHARACTER, false),
                              MOE_ALL(g, moe_rule_text(g, "\\"), escape));
    return g->character;
}

// How much of the delimiter a text ends in, once `next` follows `matched` characters of it.
static size_t matched_after(const int32_t *delimiter, size_t matched, int32_t next) {
    for (size_t kept = matched + 1; kept--;)
        if (delimiter[kept] == next &&
            memcmp(delimiter, delimiter + matched - kept, kept * sizeof next) == 0)
            return kept + 1;
    return 0;
}

// One rule for each state of a search for the delimiter.
moe_rule moe_grammar_through(moe_grammar *g, const char *text, size_t length) {
    int32_t delimiter[MAX_DELIMITER];
    moe_rule states[MAX_DELIMITER + 1], strangers = MOE_RULE_NOTHING;
    if (length > MAX_DELIMITER)
        return moe_refuse(g, "a delimiter is longer than %d bytes", MAX_DELIMITER);
    moe_characters used = {0}, unused = {0};
    size_t count = 0;
    for (const char *end = text + length; text < end; count++) {
        delimiter[count] = moe_next_character(g, &text, end);
        moe_characters_add(g, &used, delimiter[count], delimiter[count]);
        states[count] = moe_rule_declare(g);
    }
    states[count] = MOE_RULE_EMPTY;
    moe_characters_add_all_but(g, &unused, &used);
    for (size_t i = 0; i < unused.count; i++)
        strangers = moe_grammar_choice(
            g, strangers, utf8_range(g, unused.ranges[i].low, unused.ranges[i].high, true));
    free(used.ranges);
    free(unused.ranges);
    for (size_t matched = 0; matched < count; matched++) {
        moe_rule rule = moe_grammar_sequence(g, strangers, states[0]);
        for (size_t i = 0; i < count; i++) {
            moe_rule after = states[matched_after(delimiter, matched, delimiter[i])];
            rule = MOE_ANY_OF(g, rule,
                              MOE_ALL(g, utf8_range(g, delimiter[i], delimiter[i], true), after));
        }
        moe_rule_define(g, states[matched], rule);
    }
    return states[0];
}
