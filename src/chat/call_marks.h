// Finds the marks around a tool call, of which a model may leave some out or write some twice.
#pragma once

#include "chat/format.h"

typedef struct {
    bool tagged;  // it has a tag, or words that do for one
    bool lacking; // some of its parts were left out
} moe_call_opening;

// Moves past what comes before a call's head, as far as it is there.
moe_call_opening moe_call_read_opening(const moe_call_syntax *syntax, moe_cursor *cursor,
                                       bool within_run);
// Whether the head begins with text of its own, which tells a call from prose.
bool moe_call_head_is_marked(const moe_call_syntax *syntax);
// What a run of calls begins with in the middle of text; 0 if none can.
char moe_call_first_byte(const moe_call_syntax *syntax);
bool moe_call_read_head(const moe_call_syntax *syntax, moe_cursor *cursor, moe_mark_fields *fields);

// Moves past those of the mark's parts that are there, and tells whether any was.
bool moe_call_read_parts(moe_cursor *cursor, const char *mark);
// Moves past any one of the mark's tags.
bool moe_call_read_any_tag(moe_cursor *cursor, const char *mark);

// These look ahead, and stay.
bool moe_call_at_head(const moe_call_syntax *syntax, moe_cursor *cursor);
bool moe_call_at_closing_tag(const moe_call_syntax *syntax, moe_cursor *cursor);

// The last fixed text of one call, or of a run.
moe_slice moe_call_ending(const moe_call_syntax *syntax, bool of_run);
