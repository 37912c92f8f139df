// The library's messages, reworded for the command line.
#pragma once

#include "moestream.h"

// The library names a setting by its field. This puts the flag in its place, so that
// "use moe_options.device = cpu" becomes "use --device cpu". The text never grows. Returns it.
char *name_flags(char *message);

// The same for a copy, which lasts to the end of the enclosing block. NULL gives NULL.
#define WITH_FLAGS(message) name_flags_in_copy(message, &(moe_error){0})
char *name_flags_in_copy(const char *message, moe_error *room);
