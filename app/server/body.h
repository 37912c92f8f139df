// From a request's bytes to JSON.
#pragma once

#include "base/buffer.h"
#include "problem.h"

enum {
    MAX_NESTING = 64,
    // What a byte of text comes to while it is parsed, rendered and tokenized. Prose takes 8; the
    // worst are one endless word, and text with a token for every byte.
    MEMORY_PER_BODY_BYTE = 28,
};

// The memory that a request takes, which for many small values is far more than their text.
typedef struct {
    size_t preparing, prepared; // until it has its prompt, and from then on
} weight;

weight weigh_json(const char *text, size_t length, bool without_images);

// Refuses what json-c would let pass though it is not JSON, and mends surrogates.
bool check_body(moe_buffer *body, problem *why);

// An object, or NULL.
json_object *parse_body(const moe_buffer *body, problem *why);
