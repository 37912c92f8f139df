#include "line_limits.h"

#include <float.h>

void read_line_limits(line_limits *self, json_object *body, problem *why) {
    int64_t indent;
    if (integer_field(body, "n_indent", -1, INT64_MAX, &indent, why) && indent > 0)
        self->least_indent = (size_t)indent;
    float milliseconds = 0;
    real_field(body, "t_max_predict_ms", -1, FLT_MAX, &milliseconds, why);
    self->seconds = milliseconds > 0 ? milliseconds / 1000.0 : 0;
}

size_t apply_line_limits(line_limits *self, const char *text, size_t length, double elapsed) {
    size_t kept = 0;
    for (; kept < length && !self->reached; kept++) {
        if (text[kept] == ' ' || text[kept] == '\t') {
            self->indent++;
            continue;
        }
        if ((self->reached = self->in_indent && self->indent < self->least_indent))
            break;
        self->in_indent = text[kept] == '\n';
        self->indent = 0;
        self->reached = self->in_indent && self->seconds && elapsed > self->seconds;
    }
    return kept;
}
