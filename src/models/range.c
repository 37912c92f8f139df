#include "models/range.h"

#include <stdio.h>
#include <stdlib.h>

static bool read_layer(const char **text, size_t *layer) {
    if (**text < '0' || **text > '9')
        return false;
    char *end;
    *layer = strtoull(*text, &end, 10);
    *text = end;
    return *layer < SIZE_MAX;
}

bool moe_range_read(const char **text, moe_layer_range *range) {
    if (!read_layer(text, &range->first))
        return false;
    size_t last = range->first;
    if (**text == '-') {
        ++*text;
        if (!read_layer(text, &last))
            return false;
    }
    range->end = last + 1;
    return last >= range->first;
}

moe_range_text moe_range_format(moe_layer_range range) {
    moe_range_text result;
    snprintf(result.text, sizeof result.text, "%zu-%zu", range.first, range.end - 1);
    return result;
}
