#include "base/fault.h"

#include <stdarg.h>
#include <stdio.h>

void moe_fault_record(moe_fault *fault, moe_fault_kind kind, const char *format, ...) {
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

void moe_fault_prefix(moe_fault *fault, const char *format, ...) {
    if (!moe_failed(fault))
        return;
    char context[sizeof fault->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    moe_fault joined = {0};
    moe_fault_record(&joined, fault->status, "%s: %s", context, fault->message);
    *fault = joined;
}
