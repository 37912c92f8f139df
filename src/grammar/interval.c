#include "grammar/interval.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { WHOLE_DIGITS = 19, DECIMALS = 18 };

static moe_decimal power(size_t exponent) {
    moe_decimal value = 1;
    while (exponent--)
        value *= 10;
    return value;
}

moe_interval moe_interval_whole(void) {
    return (moe_interval){INT64_MIN * power(DECIMALS), INT64_MAX * power(DECIMALS), false};
}

// The shortest decimal that reads back as `value`, or else the nearest one on that side of it.
static moe_decimal decimal_of(double value, int side) {
    if (fabs(value) >= 1e19)
        return (value < 0 ? -1 : 1) * power(WHOLE_DIGITS + DECIMALS);
    char text[64];
    size_t decimals = 0;
    do
        snprintf(text, sizeof text, "%.*f", (int)decimals, value);
    while (strtod(text, NULL) != value && decimals++ < DECIMALS);
    moe_decimal digits = 0;
    for (const char *c = text; *c; c++)
        digits = *c >= '0' && *c <= '9' ? digits * 10 + (*c - '0') : digits;
    digits *= (value < 0 ? -1 : 1) * power(DECIMALS - moe_min(decimals, DECIMALS));
    return (value - strtod(text, NULL)) * side > 0 ? digits + side : digits;
}

static moe_decimal exactly(json_object *number, int side) {
    return json_object_is_type(number, json_type_int)
               ? json_object_get_int64(number) * power(DECIMALS)
               : decimal_of(json_object_get_double(number), side);
}

void moe_interval_limit(moe_interval *interval, json_object *bound, int side, bool exclusive) {
    // Readers round to doubles, so an open end stops a whole double short of the bound.
    moe_decimal end =
        exclusive ? decimal_of(nextafter(json_object_get_double(bound), side * HUGE_VAL), side)
                  : exactly(bound, side);
    if (side > 0 && end > interval->low)
        interval->low = end;
    if (side < 0 && end < interval->high)
        interval->high = end;
    interval->bounded = true;
}

bool moe_interval_holds(const moe_interval *interval, json_object *number) {
    return !interval->bounded ||
           (interval->low <= exactly(number, -1) && exactly(number, 1) <= interval->high);
}

static moe_rule digit(moe_grammar *g, moe_decimal low, moe_decimal high) {
    return moe_rule_byte(g, (unsigned)('0' + low), (unsigned)('0' + high), false);
}

static moe_rule digits(moe_grammar *g, size_t least, size_t most) {
    return moe_grammar_repeat(g, digit(g, 0, 9), least, most);
}

static moe_rule any_digits(moe_grammar *g, size_t places, size_t decimals) {
    if (places < decimals)
        return digits(g, 0, places);
    moe_rule fraction = MOE_ALL(g, moe_rule_text(g, "."), digits(g, 1, decimals));
    return MOE_ALL(g, digits(g, places - decimals, places - decimals),
                   moe_rule_optional(g, fraction));
}

// The last `places` digits, from `low` to `high`. A point precedes the last `decimals` of a number,
// and those may be left out where they are zeros.
static moe_rule last_digits(moe_grammar *g, moe_decimal low, moe_decimal high, size_t places,
                            size_t decimals) {
    if (low == 0 && high == power(places) - 1)
        return any_digits(g, places, decimals);
    moe_decimal unit = power(places - 1), first = low / unit, last = high / unit;
    moe_rule rule = MOE_ALL(
        g, digit(g, first, first),
        last_digits(g, low % unit, first == last ? high % unit : unit - 1, places - 1, decimals));
    if (first < last)
        rule = MOE_ANY(
            g, rule, MOE_ALL(g, digit(g, first + 1, last - 1), any_digits(g, places - 1, decimals)),
            MOE_ALL(g, digit(g, last, last), last_digits(g, 0, high % unit, places - 1, decimals)));
    if (places == decimals)
        rule = MOE_ALL(g, moe_rule_text(g, "."), rule);
    return places <= decimals && low == 0 ? moe_rule_optional(g, rule) : rule;
}

static moe_rule magnitudes(moe_grammar *g, moe_decimal low, moe_decimal high, bool integer) {
    size_t decimals = integer ? 0 : DECIMALS;
    moe_decimal unit = power(DECIMALS - decimals), from = (low + unit - 1) / unit;
    moe_rule rule = MOE_RULE_NOTHING;
    for (size_t places = decimals + 1; low <= high && places <= decimals + WHOLE_DIGITS; places++) {
        moe_decimal to = high / unit < power(places) ? high / unit : power(places) - 1;
        if (from <= to) {
            rule = moe_grammar_choice(g, rule, last_digits(g, from, to, places, decimals));
            from = to + 1;
        }
    }
    return rule;
}

moe_rule moe_rule_number(moe_grammar *g, const moe_interval *interval, bool integer) {
    moe_rule minus = moe_rule_text(g, "-");
    if (interval->bounded) {
        moe_decimal low = interval->low, high = interval->high;
        return MOE_ANY(g, magnitudes(g, low > 0 ? low : 0, high, integer),
                       MOE_ALL(g, minus, magnitudes(g, high < 0 ? -high : 1, -low, integer)));
    }
    moe_rule whole = MOE_ALL(
        g, moe_rule_optional(g, minus),
        MOE_ANY(g, digit(g, 0, 0), MOE_ALL(g, digit(g, 1, 9), digits(g, 0, WHOLE_DIGITS - 2))));
    if (integer)
        return whole;
    moe_rule exponent =
        MOE_ALL(g, MOE_ANY(g, moe_rule_text(g, "e"), moe_rule_text(g, "E")),
                MOE_ANY(g, minus, moe_rule_text(g, "+"), MOE_RULE_EMPTY), digits(g, 1, 2));
    return MOE_ALL(g, whole, any_digits(g, DECIMALS, DECIMALS), moe_rule_optional(g, exponent));
}
