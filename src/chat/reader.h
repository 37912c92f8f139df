// Splits a reply into reasoning, content and tool calls as it arrives. The result does not depend
// on how the text was cut.
#pragma once

#include "chat/call.h"

// Where the prompt leaves off.
typedef enum {
    MOE_MAY_THINK, // the reply may open a think block
    MOE_THINKING,
    MOE_ANSWERING,
} moe_thinking;

typedef struct {
    moe_thinking thinking;
    moe_call_context calls; // without tools, no text is a call
    bool single_call;
} moe_reading;

typedef enum { MOE_PIECE_CONTENT, MOE_PIECE_REASONING, MOE_PIECE_CALL } moe_piece_kind;

typedef struct {
    moe_piece_kind kind;
    size_t start, end; // in the reader's text; for a call, `start` is its index
} moe_piece;

// How far a scan of JSON's braces has come.
typedef struct {
    size_t start, at, depth;
    bool quoted;
} moe_brace_scan;

// Set `reading` in a zeroed one.
typedef struct {
    moe_reading reading;
    moe_buffer text;
    moe_piece *pieces;
    size_t piece_count, piece_capacity;
    moe_call *calls;
    size_t call_count, call_capacity;
    size_t answer_start; // past any reasoning

    enum { MOE_AT_START, MOE_IN_REASONING, MOE_AT_ANSWER, MOE_IN_CONTENT, MOE_AFTER_CALL } place;
    size_t done, seen;     // what lies between them is white space, held until more text follows
    size_t tried;          // the text's length when it was last read
    moe_brace_scan braces; // from `seen` on
    bool trim;             // white space is dropped until there is other text
    bool run_open;         // the last call is not followed by what ends a run of them
    bool reasoned, has_content, ended, failed;
} moe_chat_reader;

// Both add to `pieces`, and return false when memory runs out.
bool moe_chat_reader_feed(moe_chat_reader *reader, const char *text, size_t length);
bool moe_chat_reader_end(moe_chat_reader *reader);

// Appends all the content, or all the reasoning.
void moe_chat_reader_gather(const moe_chat_reader *reader, moe_piece_kind kind, moe_buffer *out);

void moe_chat_reader_free(moe_chat_reader *reader);
