#pragma once

#include "arguments.h"

// The model's own sampling, with what the command line changes.
moe_sampling sampling_of(const arguments *given, const moe_model *model);
