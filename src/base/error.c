#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void moe_error_record(moe_error *error, moe_status kind, const char *format, ...) {
    if (moe_failed(error))
        return;
    error->status = kind;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    // Names quoted from a file may hold line breaks or terminal escapes.
    for (char *c = error->message; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = ' ';
}

void moe_error_prefix(moe_error *error, const char *format, ...) {
    if (!moe_failed(error))
        return;
    char context[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    moe_error joined = {0};
    moe_error_record(&joined, error->status, "%s: %s", context, error->message);
    *error = joined;
}
