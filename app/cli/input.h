// From the command line's text, file or ids to a loaded model and its tokens.
#pragma once

#include "arguments.h"

typedef struct {
    char *data; // also ends in a zero byte
    size_t length;
} text;

// Both print their own error, and return the exit status so far. A NULL path is standard input.
int read_whole(const char *path, text *contents);
int read_input(const arguments *given, text *contents);

typedef struct {
    moe_model *model;
    const moe_plan *plan;
    moe_session *session;
    int32_t *ids;
    size_t count;
} job;

// With `chat`, text becomes a user's message. Returns the exit status so far; end the job anyway.
int begin_job(const arguments *given, bool chat, job *begun);
void end_job(job *begun);
