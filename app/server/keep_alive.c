#include "keep_alive.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

// Moves past the unit that the text begins with. NaN if there is none.
static double read_unit(const char **text) {
    static const struct {
        const char *name;
        double seconds;
    } UNITS[] = {{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3},
                 {"s", 1},     {"m", 60},    {"h", 3600}};
    for (size_t i = 0; i < MOE_COUNT(UNITS); i++)
        if (strncmp(*text, UNITS[i].name, strlen(UNITS[i].name)) == 0) {
            *text += strlen(UNITS[i].name);
            return UNITS[i].seconds;
        }
    return NAN;
}

// A duration as Go writes one, such as 1h30m, or a bare number of seconds. NaN for anything else.
static double parse_duration(const char *text) {
    double sign = *text == '-' ? -1 : 1, seconds = 0;
    text += *text == '-' || *text == '+';
    for (const char *start = text; !isnan(seconds) && (*text || text == start);) {
        char *end;
        double count = strtod(text, &end);
        if (end == text || end != text + strspn(text, "0123456789."))
            return NAN;
        bool bare = text == start && !*end;
        text = end;
        seconds += bare ? count : count * read_unit(&text);
    }
    return sign * seconds;
}

double read_keep_alive(json_object *body, problem *why) {
    json_object *given = field(body, "keep_alive");
    if (!given || same(json_object_get_string(given), ""))
        return NAN;
    bool number =
        json_object_is_type(given, json_type_int) || json_object_is_type(given, json_type_double);
    double seconds =
        number ? json_object_get_double(given) : parse_duration(json_object_get_string(given));
    if (isnan(seconds))
        invalid(why, "'keep_alive' must be a number of seconds, or a duration such as \"5m\"");
    return seconds < 0 ? INFINITY : seconds;
}
