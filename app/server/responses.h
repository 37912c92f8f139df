// OpenAI's /v1/responses.
#pragma once

#include "request.h"

// A chat knows only functions with plain names. The request's notes map each such name to the
// tool's own `name`, its `namespace`, and `custom` for one whose input is free text.
void read_response_request(request *self);
