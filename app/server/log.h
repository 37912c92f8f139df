// The request log that --log asks for, on standard error. Without it these do nothing.
#pragma once

#include "reply.h"

void log_load(const served_model *model, double seconds);
void log_unload(const served_model *model);
// These two are written without --log too, since only whoever runs the server can act on them.
void log_failed_load(const moe_error *error);
void log_notes(const moe_stats *stats);

// Once: a request has got the sole model under a name that is not its own.
void log_other_name(const exchange *self, const char *name, served_model *model);
// A reply has joined the queue.
void log_start(const reply *self);
// Now and then, how far a long one has come.
void log_progress(reply *self);
// A reply has been sent, or any request refused or given up.
void log_end(const exchange *self);
