#include "base/size_text.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"

static const char UNITS[] = "KMGT";

bool moe_size_parse(const char *text, size_t *bytes) {
    // Digits are read by hand because strtod follows the locale, and takes "inf" and "0x1p4".
    double value = 0, divisor = 1;
    size_t digits = 0;
    for (; isdigit((unsigned char)*text); text++, digits++)
        value = value * 10 + (*text - '0');
    if (*text == '.')
        for (text++; isdigit((unsigned char)*text); text++, digits++) {
            value = value * 10 + (*text - '0');
            divisor *= 10;
        }
    text += *text == ' ';
    const char *unit = *text ? strchr(UNITS, toupper((unsigned char)*text)) : NULL;
    if (unit) {
        value = ldexp(value, 10 * (int)(unit - UNITS + 1));
        text += strcasecmp(text + 1, "iB") == 0 ? 2 : 1;
    }
    value /= divisor;
    if (!digits || (*text && strcasecmp(text, "B") != 0) || !(value < 0x1p62))
        return false;
    *bytes = (size_t)ceil(value);
    return true;
}

moe_size_text moe_size_format(size_t bytes) {
    moe_size_text size;
    if (bytes < MOE_MIB) {
        snprintf(size.text, sizeof size.text, "%zuK", moe_ceil_div(bytes, MOE_KIB));
    } else if (bytes < MOE_GIB) {
        snprintf(size.text, sizeof size.text, "%zuM", moe_ceil_div(bytes, MOE_MIB));
    } else {
        size_t hundredths = (size_t)ceil((double)bytes * 100 / MOE_GIB);
        snprintf(size.text, sizeof size.text, "%zu.%02zuG", hundredths / 100, hundredths % 100);
    }
    return size;
}
