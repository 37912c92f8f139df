// The server's start and end, which `serve` and `launch` share.
#pragma once

#include "../server/server.h"
#include "arguments.h"

server_settings server_settings_of(const arguments *given);
// What the model is loaded with.
moe_options serving_options(const arguments *given, const server_settings *settings);

// Runs while the server answers. Returns the exit status.
typedef int server_task(const arguments *given, server *http, const moe_plan *plan);

// Loads the model, serves it until the task returns, and finishes the requests in hand.
int serve_during(const arguments *given, server_task *task);
