// From a request's bytes to JSON.
#pragma once

#include "buffer.h"
#include "problem.h"

enum {
    MAX_NESTING = 64,
    // What one byte of text comes to by the time that it is parsed, rendered and tokenized.
    MEMORY_PER_BODY_BYTE = 12,
};

// Refuses what json-c would let pass though it is not JSON, and mends encoded surrogates. Gives
// the memory that answering will take, which for many small values is far more than their text.
bool survey_body(buffer *body, size_t *memory, problem *why);

// An object, or NULL.
json_object *parse_body(const buffer *body, problem *why);
