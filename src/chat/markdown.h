// Markdown code: follows a text far enough to know whether it is in a fence or in backticks.
#pragma once

#include "chat/cursor.h"

// Zeroed at the start of a text.
typedef struct {
    char run_byte;     // of the backticks or tildes that the text ends in
    size_t run;        // and their number
    bool run_leads;    // only white space comes before them on their line
    bool line_written; // the line has more than white space
    char fence_byte;
    size_t fence, span; // the length of what opened each, or 0
    bool fence_is_new;  // it opened on this line
} moe_markdown;

typedef enum { MOE_IN_PROSE, MOE_IN_SPAN, MOE_IN_FENCE } moe_markdown_place;

void moe_markdown_take(moe_markdown *markdown, moe_slice text);

// Where a tag would stand if it came next. A span is one only if a backtick closes it.
moe_markdown_place moe_markdown_where(moe_markdown markdown);
