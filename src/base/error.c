#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void moe_error_record(moe_error *fault, moe_status kind, const char *format, ...) {
    if (moe_failed(fault))
        return;
    fault->status = kind;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault->message, sizeof fault->message, format, arguments);
    va_end(arguments);
    // Names quoted from a file may hold line breaks or terminal escapes.
    for (char *c = fault->message; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = ' ';
}

void moe_error_prefix(moe_error *fault, const char *format, ...) {
    if (!moe_failed(fault))
        return;
    char context[sizeof fault->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    moe_error joined = {0};
    moe_error_record(&joined, fault->status, "%s: %s", context, fault->message);
    *fault = joined;
}
