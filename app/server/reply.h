// The model's reply to a request, and what an API must say to take part. A streamed reply and a
// whole one are made of the same blocks, so they cannot differ.
#pragma once

#include "request.h"

// A run of content or of reasoning, or one tool call with its arguments as the text.
typedef struct {
    moe_delta_kind kind;
    moe_buffer text;
    size_t index, call_index;
    json_object *id, *name; // of a call
    bool closed;
    bool whole;  // of a call: its arguments are JSON, since it did not break off
    size_t told; // of a call whose API sends something else than its arguments: bytes of that
} block;

typedef enum { NOT_ENDED, ENDED_BY_MODEL, ENDED_BY_STOP, ENDED_BY_CALLS, ENDED_BY_LENGTH } ending;

typedef struct reply {
    struct reply *next; // where a request has several choices; the exchange has the first
    request request;
    const dialect *dialect;
    moe_buffer *out;
    char id[25];
    time_t created;

    moe_buffer blocks; // of block
    size_t calls;
    ending ending;
    json_object *stop; // the string that ended it
    size_t prompt_tokens, cached_tokens, prefilled_tokens, generated_tokens, reasoning_tokens;
    double start, first_token, last_delta; // by moe_now
    double prefill_seconds, decode_seconds;
    size_t progress_lines;     // in the log
    moe_buffer scores;         // of the generated tokens; logprobs.c reads it
    size_t told_scores;        // tokens whose scores a stream has carried
    size_t characters, events; // so far, for the APIs that number them

    moe_turn *turn;
    moe_session *session;
    bool submitted, done;
} reply;

struct dialect {
    void (*read)(request *self);
    json_object *(*whole)(reply *self);
    // Where `keep_alive` is 0: unloads the model and answers, if the request asks for no more.
    bool (*unload)(exchange *asked, served_model *model);
    bool streams_arguments; // a call may come in several deltas

    // For a stream. Each writes to `out`, and may be NULL but for the last three.
    const char *stream_type;
    size_t logprob_repeats; // how often its last events carry them all
    void (*begin)(reply *self);
    void (*progress)(reply *self);
    void (*open_block)(reply *self, const block *opened); // before it has text
    void (*close_block)(reply *self, const block *closed);
    void (*delta)(reply *self, const block *grown, json_object *text); // which it takes over
    void (*keep_alive)(reply *self);
    // Called for each choice, or just once if the exchange has a problem, which it then reports.
    void (*end)(reply *self);
};

// Reads the request, and either leaves the whole reply in `out` or begins the stream.
void reply_answer(exchange *asked);
// These take a request's first choice, and act on all.
bool reply_is_done(const reply *self);
// Runs until the stream has more in `out`, or has ended.
void reply_continue(reply *self);
// Cancels it, and frees all but its counts and its share of the memory for replies, which covers
// the answer until that is sent.
void reply_clear(reply *self);
void reply_free(reply *self);

// Keep-alives. One is a comment among server-sent events. The other is an empty delta in the open
// block, or in a first one of this kind, and is false after a call.
void send_comment(reply *self);
bool reply_pad(reply *self, moe_delta_kind first);

static inline size_t block_count(const reply *self) {
    return self->blocks.length / sizeof(block);
}

static inline block *block_at(const reply *self, size_t index) {
    return (block *)(void *)self->blocks.data + index;
}

static inline json_object *block_text(const block *self) {
    return string_of_bytes(self->text.data, self->text.length);
}

// A call's arguments as an object.
json_object *block_arguments(const block *self);
// The text of all the blocks of one kind; NULL if there are none.
json_object *joined_text(const reply *self, moe_delta_kind kind);
// The reply's id between a prefix and, unless it is NULL, the number of a block.
json_object *reply_id(const reply *self, const char *prefix, const block *part);
