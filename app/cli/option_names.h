// Finding an option by the name that was typed, which may be another program's name for it.
#pragma once

#include "arguments.h"

// The option that the first `length` bytes of `word` name, or NULL if the command takes none such.
// An underscore may stand for a hyphen.
const option_rule *find_option(const command *chosen, const char *word, size_t length);

// The command's option that a mistyped name most likely means, or NULL.
const option_rule *nearest_option(const command *chosen, const char *word, size_t length);
