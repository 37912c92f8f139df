// llama-server's `n_indent` and `t_max_predict_ms`, with which editors end a suggestion at a line.
#pragma once

#include "problem.h"

typedef struct {
    size_t least_indent; // blanks and tabs that each line after the first must begin with
    double seconds;      // from the first token, after which a line's end is the reply's; or 0

    bool in_indent; // the text so far ends with a newline and `indent` blanks
    size_t indent;
    bool reached;
} line_limits;

void read_line_limits(line_limits *self, json_object *body, problem *why);
// Takes the next piece of the text, `elapsed` seconds after the first token, and returns how many
// of its bytes belong to the reply.
size_t apply_line_limits(line_limits *self, const char *text, size_t length, double elapsed);
