// Added tokens, which are found in the text before it is split into words.
#pragma once

#include "base/arena.h"
#include "text/tokenizer.h"

enum { MOE_MAX_ADDED_BYTES = 1024 };

typedef struct {
    const char *text;
    size_t length;
    int32_t id;
    bool special;
    bool normalized;     // looked for in the normalized text
    bool lstrip, rstrip; // takes the white space on that side with it
    bool single_word;    // not inside a word
} moe_added_token;

// A zeroed set is empty.
typedef struct {
    moe_added_token *tokens;
    size_t count, capacity;
    bool first_bytes[256];
    bool any_control;
    moe_arena texts;
} moe_added_set;

// Fails unless the token's text is UTF-8 and within the limit.
bool moe_added_check(moe_added_token token, moe_error *error);

// Copies the token, whose text is UTF-8 and not empty. False when memory runs out.
bool moe_added_put(moe_added_set *set, moe_added_token token);
void moe_added_finish(moe_added_set *set);
void moe_added_free(moe_added_set *set);

// Whether the text, which is not empty, begins with a control token.
bool moe_added_begins_control(const moe_added_set *set, const char *text, size_t length);

// A walk over valid UTF-8, whose last two members start at zero.
typedef struct {
    const moe_added_set *set;
    const char *text;
    size_t length;
    const moe_text_span *plain; // as in moe_encode_options, counted from `text`
    size_t plain_count;
    size_t searched, taken;
} moe_added_walk;

// Gives the ordinary text up to the next token, which may be none, and that token's id or
// MOE_NO_TOKEN. False at the end.
bool moe_added_next(moe_added_walk *walk, moe_text_span *ordinary, int32_t *id);
