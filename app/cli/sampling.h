#pragma once

#include "arguments.h"

// The model's own sampling, with what the command line changes.
moe_sampling sampling_of(const arguments *given, const moe_model *model);

// A request with that sampling, and the command line's limits and stops.
moe_request request_of(const arguments *given, const moe_sampling *sampling);
