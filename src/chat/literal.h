// Lenient JSON: reads a value as models write it, and gives strict JSON. It takes Python's
// spelling, keys without quotes, a comma before a closing bracket, and raw control characters or
// unknown escapes in strings. Strict JSON comes out as it went in.
#pragma once

#include "chat/cursor.h"

// Appends the value that follows any white space. `quote`, unless it is empty, is one more pair of
// quotes, between which nothing is escaped. After a failure, the cursor is where it went wrong and
// `out` has what came before.
bool moe_literal_read(moe_cursor *cursor, const char *quote, moe_buffer *out);

// Moves past one byte or more, and appends them as they are written in a string of JSON. It stops
// before '<' and before `end`, with which what ends the string may begin.
void moe_literal_take_text(moe_cursor *cursor, char end, moe_buffer *out);
