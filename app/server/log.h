// The request log that --log asks for, on standard error. Without it these do nothing.
#pragma once

#include "reply.h"

// A reply has joined the queue.
void log_start(const reply *self);
// Now and then, how far a long one has come.
void log_progress(reply *self);
// A reply has been sent, or any request refused or given up.
void log_end(const exchange *self);
