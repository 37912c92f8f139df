// Sampling, as the model and the command line set it.
#pragma once

#include <json-c/json.h>

#include "arguments.h"

// The model's own sampling, with what the command line changes.
moe_sampling sampling_of(const arguments *given, const moe_model *model);

// A request with that sampling, and the command line's limits and stops.
moe_request request_of(const arguments *given, const moe_sampling *sampling);

// Says how tokens are chosen. A log is told only if chance has a part in it. The seed is left out
// where each reply gets another.
void announce_sampling(const moe_sampling *sampling, bool with_seed);
void put_sampling(json_object *object, const moe_sampling *sampling);
