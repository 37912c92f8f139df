// The config file of --config: a line for each option, as NAME = VALUE.
#pragma once

#include "arguments.h"

// Sets the options that the file has. Its models count unless `has_models`. Exits if it cannot be
// read, or with a wrong call that names the line.
void read_config_file(const command *chosen, const char *path, bool has_models, arguments *given);
