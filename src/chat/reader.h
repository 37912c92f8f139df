// The reply parser: splits a reply into reasoning, content and tool calls as it arrives. The result
// does not depend on how the text was cut.
#pragma once

#include "chat/call.h"
#include "chat/markdown.h"

// Where the prompt leaves off.
typedef enum {
    MOE_MAY_THINK, // the reply may open a block of reasoning
    MOE_THINKING,
    MOE_DONE_THINKING,
    MOE_ANSWERING, // past the mark that opens an answer, if there is one
} moe_thinking;

typedef struct {
    const moe_chat_format *format;
    moe_thinking thinking;
    json_object *tools; // without any, no text is a call
    bool forced;        // a grammar writes the reply
    bool single_call;
    bool streams_calls; // a long call is handed over in pieces, and so stays one if it breaks off
} moe_reading;

typedef enum {
    MOE_PIECE_CONTENT,
    MOE_PIECE_REASONING,
    MOE_PIECE_ARGUMENTS, // only with `streams_calls`; a call's pieces add up to its arguments
    MOE_PIECE_CALL,      // it has ended, and is whole
} moe_piece_kind;

typedef struct {
    moe_piece_kind kind;
    size_t start, end; // in the reader's text, or in the call's arguments
    size_t call;
} moe_reply_piece;

// A call, and where it begins and ends in the reader's text.
typedef struct {
    moe_call call;
    size_t start, end;
} moe_reply_call;

// How far a scan of JSON's braces has come.
typedef struct {
    size_t start, at, depth;
    bool quoted;
} moe_brace_scan;

// Set `reading` in a zeroed one.
typedef struct {
    moe_reading reading;
    bool finished; // set it before the end if the model ended the reply, and no limit did
    moe_buffer text;
    moe_reply_piece *pieces;
    size_t piece_count, piece_capacity;
    moe_reply_call *calls;
    size_t call_count, call_capacity;
    moe_reply_call pending; // what may become the next call
    size_t streamed;        // of its arguments
    size_t content_start;   // of the content that it is in
    size_t calls_end;       // past the marks that follow the last call

    enum { MOE_BETWEEN_BLOCKS, MOE_IN_REASONING, MOE_IN_CONTENT, MOE_AFTER_CALL } place;
    size_t done, seen;     // what lies between them is white space, held until more text follows
    size_t tried;          // the text's length when it was last read
    moe_brace_scan braces; // from `seen` on
    moe_markdown markdown; // of the block so far
    bool trim;             // white space is dropped until there is other text
    bool answer_opened;    // so its closing mark is one
    bool run_open;         // the last call is not followed by what ends a run of them
    bool started, has_content, ended, failed;
} moe_chat_reader;

// Both add to `pieces`, and return false when memory runs out.
bool moe_chat_reader_feed(moe_chat_reader *reader, const char *text, size_t length);
bool moe_chat_reader_end(moe_chat_reader *reader);

bool moe_chat_reader_is_reasoning(const moe_chat_reader *reader);

// How many of the text's last bytes are content, or with `undecided`, may yet turn out to be.
size_t moe_chat_reader_answer_bytes(const moe_chat_reader *reader, bool *undecided);

// The call that a piece is of.
static inline const moe_call *moe_chat_reader_call(const moe_chat_reader *reader, size_t index) {
    return index < reader->call_count ? &reader->calls[index].call : &reader->pending.call;
}

// Appends all the content, or all the reasoning.
void moe_chat_reader_gather(const moe_chat_reader *reader, moe_piece_kind kind, moe_buffer *out);

void moe_chat_reader_free(moe_chat_reader *reader);
