// The server's start and end, which `serve` and `launch` share.
#pragma once

#include "../server/server.h"
#include "arguments.h"

// Exits if an option that is about one model comes with several.
void check_sole_model_options(const arguments *given);

server_settings server_settings_of(const arguments *given);

// Runs while the server answers, and returns the exit status. The plan is a sole model's, of which
// only the context and its advice may be read, or else NULL.
typedef int server_task(const arguments *given, server *http, const moe_plan *plan);

// Serves the models until the task returns, and finishes the requests in hand.
int serve_during(const arguments *given, server_task *task);
