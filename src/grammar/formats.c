#include "grammar/formats.h"

#include <string.h>

#include "base/numbers.h"

#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                       \
    "([1-9]\\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])" \
    "-31)|([1-9]\\d" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define OF(unit) "\\d{1,6}" unit
#define UNITS(a, b, c) "(" OF(a) "(" OF(b) "(" OF(c) ")?)?|" OF(b) "(" OF(c) ")?|" OF(c) ")"
#define DURATION \
    "P(" UNITS("Y", "M", "D") "(T" UNITS("H", "M", "S") ")?|T" UNITS("H", "M", "S") "|" OF("W") ")"

#define HEX "[0-9a-fA-F]"
#define UUID(version, variant) \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"

#define HOST "[A-Za-z0-9]+([.-][A-Za-z0-9]+)*"
#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define PATH "([\\w.~!$&'()*+,;=:@/?-]|%" HEX "{2})*"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUPS(more) HEX "{1,4}(:" HEX "{1,4}){" more "}"
#define GAP(before, after) GROUPS(before) "::(" GROUPS("0," after) ")?|"
#define IPV6                                                                           \
    "(::(" GROUPS("0,6") ")?|" GAP("0", "5") GAP("1", "4") GAP("2", "3") GAP("3", "2") \
        GAP("4", "1") GAP("5", "0") GROUPS("6") "::|" GROUPS("7") ")"
#define IPV4_INTERFACE IPV4 "(/(3[0-2]|[12]?\\d))?"
#define IPV6_INTERFACE IPV6 "(/(12[0-8]|1[01]\\d|[1-9]?\\d))?"

const char *moe_format_pattern(const char *format) {
    static const struct {
        const char *name, *pattern;
    } formats[] = {
        {"date", DATE},
        {"time", TIME},
        {"date-time", DATE "T" TIME},
        {"duration", DURATION},
        {"uuid", UUID(HEX, HEX)},
        {"email", "[\\w%+-]+(\\.[\\w%+-]+)*@" HOST "\\.[A-Za-z]{2,24}"},
        {"hostname", LABEL "(\\." LABEL ")*"},
        {"ipv4", IPV4},
        {"ipv6", IPV6},
        {"uri",
         "[a-z][a-z0-9+.-]*:(//(" HOST "(:\\d{1,5})?)?([/?]" PATH ")?|\\w" PATH ")(#" PATH ")?"},
        // pydantic's
        {"uuid1", UUID("1", "[89abAB]")},
        {"uuid3", UUID("3", "[89abAB]")},
        {"uuid4", UUID("4", "[89abAB]")},
        {"uuid5", UUID("5", "[89abAB]")},
        {"uuid6", UUID("6", "[89abAB]")},
        {"uuid7", UUID("7", "[89abAB]")},
        {"uuid8", UUID("8", "[89abAB]")},
        {"ipvanyaddress", IPV4 "|" IPV6},
        {"ipv4interface", IPV4_INTERFACE},
        {"ipv6interface", IPV6_INTERFACE},
        {"ipvanyinterface", IPV4_INTERFACE "|" IPV6_INTERFACE},
    };
    for (size_t i = 0; format && i < MOE_COUNT(formats); i++)
        if (strcmp(format, formats[i].name) == 0)
            return formats[i].pattern;
    return NULL;
}
