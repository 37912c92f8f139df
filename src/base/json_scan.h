// The JSON lexer. It finds where tokens lie and builds nothing, for what must be known of a text
// before json-c makes a tree of it, or in place of one.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    MOE_JSON_END,
    MOE_JSON_OPEN,      // { or [
    MOE_JSON_CLOSE,     // } or ]
    MOE_JSON_SEPARATOR, // , or :
    MOE_JSON_STRING,    // with its quotes, which like json-c's may be single
    MOE_JSON_UNCLOSED,  // a string that the text ends in
    MOE_JSON_COMMENT,   // which json-c takes too
    MOE_JSON_WORD,      // any other run of bytes: a number, true, false, null, or a mistake
} moe_json_token_kind;

typedef struct {
    moe_json_token_kind kind;
    size_t start, end;
} moe_json_token;

typedef struct {
    const char *text;
    size_t at, end;
} moe_json_scanner;

moe_json_token moe_json_next(moe_json_scanner *scanner);

// Takes the next token only if it is this bracket or separator.
bool moe_json_accept(moe_json_scanner *scanner, char mark);

// What a value is made of.
typedef struct {
    size_t objects, lists, commas;
    size_t indents; // the levels of indentation, over all lines, if it were pretty-printed
    bool whole;     // false if the text ends first
} moe_json_shape;

// Passes over one value. Only its end is found: whoever reads it checks it.
moe_json_shape moe_json_skip(moe_json_scanner *scanner);

// The bytes in long runs of base64, which in a request are its images.
size_t moe_base64_bytes(const char *text, size_t length);
