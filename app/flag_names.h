// The library's messages, reworded for the command line.
#pragma once

// The library names a setting by its field. This puts the flag in its place, so that
// "use moe_options.device = cpu" becomes "use --device cpu". The text never grows. Returns it.
char *name_flags(char *message);
