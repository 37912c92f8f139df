#include "grammar/number.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "grammar/intern.h"

enum { WHOLE_DIGITS = 20, DECIMALS = 18, UNBOUNDED_DIGITS = 18 };

// Once a set has taken this many states, numbers with more digits are left out.
enum { ENOUGH_STATES = 2048 };

static moe_decimal power(int exponent) {
    moe_decimal value = 1;
    while (exponent-- > 0)
        value *= 10;
    return value;
}

#define ONE ((moe_decimal)1000000000000000000)

static moe_decimal lesser(moe_decimal a, moe_decimal b) {
    return a < b ? a : b;
}

static moe_decimal greater(moe_decimal a, moe_decimal b) {
    return a > b ? a : b;
}

// The shortest decimal that reads back as `value`, or else the nearest one on that side of it.
static moe_decimal decimal_of(double value, int side) {
    if (!(fabs(value) < 1e20))
        return (value < 0 ? -1 : 1) * power(WHOLE_DIGITS + DECIMALS);
    char text[64];
    int decimals = 0;
    do
        snprintf(text, sizeof text, "%.*f", decimals, value);
    while (strtod(text, NULL) != value && decimals++ < DECIMALS);
    moe_decimal digits = 0;
    for (const char *c = text; *c; c++)
        digits = *c >= '0' && *c <= '9' ? digits * 10 + (*c - '0') : digits;
    digits *= (value < 0 ? -1 : 1) * power(DECIMALS - decimals);
    return (value - strtod(text, NULL)) * side > 0 ? digits + side : digits;
}

static bool is_integer(json_object *number) {
    return json_object_is_type(number, json_type_int);
}

static moe_decimal exactly(json_object *number, int side) {
    if (!is_integer(number))
        return decimal_of(json_object_get_double(number), side);
    int64_t value = json_object_get_int64(number);
    return (value < 0 ? (moe_decimal)value : (moe_decimal)json_object_get_uint64(number)) * ONE;
}

bool moe_number_is_clamped(json_object *number) {
    return is_integer(number) && (json_object_get_int64(number) == INT64_MIN ||
                                  json_object_get_uint64(number) == UINT64_MAX);
}

int moe_number_compare(json_object *a, json_object *b) {
    double x = json_object_get_double(a), y = json_object_get_double(b);
    if (x != y || fabs(x) < 0x1p53)
        return (x > y) - (x < y);
    moe_decimal left = exactly(a, 0), right = exactly(b, 0);
    return (left > right) - (left < right);
}

int moe_number_is_multiple(json_object *number, json_object *divisor) {
    moe_decimal value = exactly(number, 1), step = exactly(divisor, 1);
    if (value != exactly(number, -1) || step != exactly(divisor, -1) || !step ||
        !(fabs(json_object_get_double(number)) < 1e20))
        return 0;
    bool exact = value % step == 0;
    double quotient = json_object_get_double(number) / json_object_get_double(divisor);
    return !is_integer(divisor) && exact != (quotient == floor(quotient)) ? 0 : exact ? 1 : -1;
}

moe_number_set moe_number_set_whole(void) {
    moe_decimal most = power(DBL_DIG + DECIMALS) - 1;
    return (moe_number_set){.integers = {INT64_MIN * ONE, UINT64_MAX * ONE},
                            .fractions = {-most, most}};
}

static void cut(moe_interval *interval, moe_decimal end, int side) {
    if (side > 0)
        interval->low = greater(interval->low, end);
    else
        interval->high = lesser(interval->high, end);
}

bool moe_number_set_limit(moe_number_set *set, json_object *bound, int side, bool exclusive) {
    moe_decimal end = exclusive ? exactly(bound, -side) + side : exactly(bound, side);
    bool within = side > 0 ? end < UINT64_MAX * ONE : end > INT64_MIN * ONE;
    cut(&set->integers, within ? end : side * power(WHOLE_DIGITS + DECIMALS), side);
    // What is rounded must stop a whole double short of an open end.
    cut(&set->fractions,
        exclusive ? decimal_of(nextafter(json_object_get_double(bound), side * HUGE_VAL), side)
                  : end,
        side);
    set->bounded = true;
    set->has_maximum |= side < 0;
    return within;
}

// 0 if it is out of range.
static moe_decimal common_multiple(moe_decimal a, moe_decimal b) {
    if (!a || !b)
        return a | b;
    moe_decimal divisor = a;
    for (moe_decimal rest = b; rest;) {
        moe_decimal next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return a / divisor <= INT64_MAX * ONE / b ? a / divisor * b : 0;
}

static moe_decimal divisor_of(moe_number_set *set, json_object *divisor) {
    moe_decimal step = exactly(divisor, -1);
    set->bounded = set->exact = true;
    return step == exactly(divisor, 1) && step <= INT64_MAX * ONE ? step : 0;
}

bool moe_number_set_step(moe_number_set *set, json_object *divisor) {
    moe_decimal step = divisor_of(set, divisor);
    step = step ? common_multiple(set->step, step) : 0;
    set->step = step ? step : set->step;
    return step;
}

static bool avoid(moe_number_set *set, moe_decimal step) {
    size_t i = 0;
    while (i < MOE_MAX_AVOIDED && set->avoided[i] && set->avoided[i] != step)
        i++;
    set->bounded = set->exact = true;
    return i < MOE_MAX_AVOIDED && (set->avoided[i] = step);
}

bool moe_number_set_avoid(moe_number_set *set, json_object *divisor) {
    return avoid(set, divisor_of(set, divisor));
}

void moe_number_set_exclude(moe_grammar *g, moe_number_set *set, json_object *number) {
    set->bounded = set->exact = true;
    if (moe_reserve(&set->excluded, &set->excluded_capacity, set->excluded_count + 1,
                    sizeof(moe_decimal)))
        set->excluded[set->excluded_count++] = exactly(number, 0);
    else
        moe_fail_memory(g->error);
}

// The digits that are still to come: all that tells one state of the number's DFA from another.
typedef struct {
    moe_interval values;                     // that they may add
    moe_decimal remainders[MOE_MAX_AVOIDED]; // of the digits so far
    int16_t exponent;                        // of the next one, in a moe_decimal
    int16_t decimals;                        // at most; with none there is no point
    int32_t must_go_on;
    moe_rule rule;
} tail;

_Static_assert(sizeof(tail) <= MOE_MAX_RECORD_BYTES, "it is interned");

typedef struct {
    moe_grammar *g;
    const moe_number_set *set;
    bool fractions;
    moe_decimal step; // of the numbers under way, and so at least their last digit's weight
    int decimals;
    moe_interner tails;
} speller;

static moe_rule digit(moe_grammar *g, int low, int high) {
    return moe_rule_byte(g, (unsigned)('0' + low), (unsigned)('0' + high), false);
}

// `values` are those of the whole number, which begins with `head`.
static moe_rule tail_rule(speller *s, moe_decimal head, moe_interval values, int exponent,
                          bool after_zero) {
    moe_decimal unit = power(exponent), last = head + (exponent < 0 ? 0 : 10 * unit - 1);
    values = (moe_interval){greater(values.low, head), lesser(values.high, last)};
    if (values.low > values.high)
        return MOE_RULE_NOTHING;
    values = (moe_interval){(values.low + s->step - 1) / s->step * s->step,
                            values.high / s->step * s->step};
    if (values.low > values.high)
        return MOE_RULE_NOTHING;
    bool at_point = exponent == DECIMALS - 1 && s->decimals;
    tail wanted = {.values = {values.low - head, values.high - head},
                   .exponent = (int16_t)exponent,
                   .decimals = (int16_t)s->decimals,
                   .must_go_on = exponent >= DECIMALS || at_point ||
                                 (s->decimals && after_zero && s->set->canonical)};
    bool may_end = !wanted.must_go_on && values.low == head, added;
    for (size_t i = 0; i < MOE_MAX_AVOIDED && s->set->avoided[i]; i++) {
        moe_decimal avoided = s->set->avoided[i], remainder = head % avoided;
        may_end &= remainder != 0;
        // Once the digits to come cannot reach a multiple, the remainder no longer matters.
        wanted.remainders[i] = remainder && remainder + last - head < avoided ? -1 : remainder;
    }
    tail *known = moe_intern(s->g, &s->tails, &wanted, &added);
    if (!added || !moe_grammar_work(s->g, 2))
        return known->rule;
    moe_rule rule = MOE_RULE_NOTHING, rests[10];
    for (int d = 0; d < 10; d++)
        rests[d] = exponent < DECIMALS - s->decimals
                       ? MOE_RULE_NOTHING
                       : tail_rule(s, head + d * unit, values, exponent - 1, !d);
    for (int low = 0, high = 0; low < 10; low = ++high) {
        while (high < 9 && rests[high + 1] == rests[low])
            high++;
        rule = MOE_ANY_OF(s->g, rule, MOE_ALL(s->g, digit(s->g, low, high), rests[low]));
    }
    rule = at_point ? MOE_ALL(s->g, moe_rule_text(s->g, "."), rule) : rule;
    return known->rule = may_end ? moe_rule_optional(s->g, rule) : rule;
}

// Those with `whole` digits before the point.
static moe_rule magnitudes(speller *s, moe_interval values, int whole, int decimals) {
    s->decimals = decimals;
    s->step = common_multiple(s->set->step, power(DECIMALS - decimals));
    values.low = greater(values.low, whole > 1 ? power(DECIMALS + whole - 1) : 0);
    return s->step ? tail_rule(s, 0, values, DECIMALS + whole - 1, false) : MOE_RULE_NOTHING;
}

static moe_interval within(moe_interval a, moe_interval b, int sign) {
    moe_interval both = {greater(a.low, b.low), lesser(a.high, b.high)};
    return sign > 0 ? both : (moe_interval){greater(-both.high, 1), -both.low};
}

static int decimals_in(moe_decimal value) {
    int decimals = 0;
    while (value % power(DECIMALS - decimals))
        decimals++;
    return decimals;
}

// Where a reader divides doubles, a number and its divisor's decimals must fit one together.
static int most_whole_digits(const moe_number_set *set) {
    int most = WHOLE_DIGITS;
    for (size_t i = 0; i < MOE_MAX_AVOIDED && set->avoided[i]; i++)
        most = (int)lesser(most, DBL_DIG - decimals_in(set->avoided[i]));
    return most;
}

static moe_rule signed_rule(speller *s, moe_interval part, int sign) {
    const moe_number_set *set = s->set;
    int needed = set->step ? decimals_in(set->step) : DECIMALS;
    moe_rule rule = MOE_RULE_NOTHING;
    for (int whole = 1;
         whole <= most_whole_digits(set) && (!rule || s->tails.count < ENOUGH_STATES); whole++) {
        int room = set->exact || set->canonical ? DBL_DIG - whole : DECIMALS,
            decimals = (int)lesser(room, needed);
        rule = MOE_ANY_OF(s->g, rule, magnitudes(s, within(set->integers, part, sign), whole, 0));
        if (s->fractions && decimals > 0)
            rule = MOE_ANY_OF(s->g, rule,
                              magnitudes(s, within(set->fractions, part, sign), whole, decimals));
    }
    return sign > 0 ? rule : MOE_ALL(s->g, moe_rule_text(s->g, "-"), rule);
}

static moe_rule digits(moe_grammar *g, size_t least, size_t most) {
    return moe_grammar_repeat(g, digit(g, 0, 9), least, most);
}

static moe_rule unbounded_rule(moe_grammar *g, bool fractions) {
    moe_rule minus = moe_rule_text(g, "-");
    moe_rule whole =
        MOE_ALL(g, moe_rule_optional(g, minus),
                MOE_ANY_OF(g, digit(g, 0, 0),
                           MOE_ALL(g, digit(g, 1, 9), digits(g, 0, UNBOUNDED_DIGITS - 1))));
    if (!fractions)
        return whole;
    moe_rule decimals = MOE_ALL(g, moe_rule_text(g, "."), digits(g, 1, DECIMALS));
    moe_rule exponent =
        MOE_ALL(g, MOE_ANY_OF(g, moe_rule_text(g, "e"), moe_rule_text(g, "E")),
                MOE_ANY_OF(g, minus, moe_rule_text(g, "+"), MOE_RULE_EMPTY), digits(g, 1, 2));
    return MOE_ALL(g, whole, moe_rule_optional(g, decimals), moe_rule_optional(g, exponent));
}

static int by_value(const void *a, const void *b) {
    moe_decimal left = *(const moe_decimal *)a, right = *(const moe_decimal *)b;
    return (left > right) - (left < right);
}

moe_rule moe_rule_number(moe_grammar *g, moe_number_set *set, bool integers, bool fractions) {
    if (!integers && !avoid(set, ONE))
        return MOE_RULE_NOTHING;
    if (!set->bounded && !set->canonical)
        return unbounded_rule(g, fractions);
    // Many readers stop at signed integers, so only a bound takes a number past them.
    if (!set->has_maximum && set->integers.low < INT64_MAX / 2 * ONE)
        set->integers.high = INT64_MAX * ONE;
    if (set->excluded_count)
        qsort(set->excluded, set->excluded_count, sizeof *set->excluded, by_value);
    speller s = {.g = g, .set = set, .fractions = fractions, .tails = MOE_INTERNER(tail, rule)};
    moe_rule rule = MOE_RULE_NOTHING;
    moe_decimal beyond = power(WHOLE_DIGITS + DECIMALS);
    for (size_t i = 0; i <= set->excluded_count && moe_grammar_work(g, 8); i++) {
        moe_interval part = {i ? set->excluded[i - 1] + 1 : -beyond,
                             i < set->excluded_count ? set->excluded[i] - 1 : beyond};
        moe_rule positive = signed_rule(&s, part, 1);
        rule = MOE_ANY_OF(g, rule, positive, signed_rule(&s, part, -1));
    }
    moe_interner_free(g, &s.tails);
    return rule;
}
