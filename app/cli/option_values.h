// Reading an option's value into the arguments.
#pragma once

#include "arguments.h"

typedef struct {
    char text[512];
} complaint;

// Whether `value` is among the choices, which stand between '|'.
bool is_choice(const char *choices, const char *value);

// `value` must outlast the arguments. A wrong one changes nothing, and `why` says what would do.
bool set_option(arguments *given, const option_rule *known, const char *value, complaint *why);
