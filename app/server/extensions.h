// The fields that vLLM, SGLang and llama.cpp add to OpenAI's requests. One that changes the answer
// is honoured or refused by name, since its sender believes that it holds.
#pragma once

#include "request.h"

void read_extensions(request *self);
// Only the refusals, for any object of settings.
void refuse_unsupported(json_object *source, problem *why);
