// llama.cpp's and Ollama's settings for how the samplers are applied: which, in what order, and to
// how many tokens.
#pragma once

#include "problem.h"

// Amends `sampling`, which has the request's values already.
void read_samplers(json_object *source, moe_sampling *sampling, problem *why);
