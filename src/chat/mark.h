// Marks: the fixed text, or delimiters, that a model writes around reasoning and tool calls.
#pragma once

#include "chat/cursor.h"

enum { MOE_MARK_SIZE = 192, MOE_MAX_CALL_NAME = 256 };
typedef char moe_mark[MOE_MARK_SIZE]; // empty where a format has none

// Placeholders in a mark.
#define MOE_NAME "\1"  // of the function
#define MOE_KEY "\2"   // of an argument
#define MOE_ID "\3"    // of the call
#define MOE_INDEX "\4" // the call's number
#define MOE_TYPE "\5"  // of an argument, as JSON Schema names it
#define MOE_ANY "\6"   // a short run of text that means nothing; only in marks that are read

static inline bool moe_is_placeholder(char byte) {
    return byte >= *MOE_NAME && byte <= *MOE_ANY;
}

typedef struct {
    moe_slice name, key, id, type;
    size_t index;
} moe_mark_fields;

// Moves past the mark, or returns false and stays; an empty one is never found. White space may
// come first, between tags and wherever the mark has some; none is taken after it. `fields`, which
// may be NULL, receives the name and the key.
bool moe_mark_read(moe_cursor *cursor, const char *mark, moe_mark_fields *fields);
bool moe_mark_read_part(moe_cursor *cursor, moe_slice part, moe_mark_fields *fields);

void moe_mark_write(moe_buffer *out, const char *mark, const moe_mark_fields *fields);

// Splits a mark into what a model may leave out one by one: each tag with the text after it, and
// each line. Returns the next part without white space around it, or an empty one at the end.
moe_slice moe_mark_next_part(const char **rest);

// Whether the text begins like <this> or [THIS], and so not like prose, code or JSON.
bool moe_is_tag(moe_slice text);

static inline moe_slice moe_mark_trimmed(const char *mark) {
    return moe_slice_trim(moe_slice_text(mark));
}

// Takes the mark, and any white space after it, off the end of the text if it is there.
bool moe_mark_drop_ending(moe_slice *text, const char *mark);

// Whether every syntax can spell this name of a function or an argument.
bool moe_is_call_name(moe_slice name);
