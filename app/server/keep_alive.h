// Ollama's `keep_alive`: how long a model stays loaded after a request.
#pragma once

#include "problem.h"

// In seconds. Infinite for a negative one, and NaN if the body has none or there is a problem.
double read_keep_alive(json_object *body, problem *why);
