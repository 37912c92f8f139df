// Incremental detokenization: turns the bytes of generated tokens into whole UTF-8 characters, with
// nothing from a stop string on. The text does not depend on how the bytes were cut into tokens.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef struct moe_text_stream moe_text_stream;

// Copies the stop strings, of which empty ones never match.
moe_text_stream *moe_text_stream_open(const char *const *stops, size_t stop_count,
                                      moe_error *error);
void moe_text_stream_close(moe_text_stream *stream);

// Appends to `text` whatever can no longer be the start of a character or of a stop string. Bytes
// that are not UTF-8 become U+FFFD. Running out of memory shows in text->failed.
void moe_text_stream_push(moe_text_stream *stream, const char *bytes, size_t length,
                          moe_buffer *text);

// How far back from the end of the text stop strings apply.
typedef struct {
    size_t bytes;
    bool undecided; // whether they do at all is not yet known, so those bytes are held
} moe_stop_reach;

// As above, but a stop string counts only if it begins within the reach.
void moe_text_stream_push_within(moe_text_stream *stream, const char *bytes, size_t length,
                                 moe_stop_reach reach, moe_buffer *text);

// Appends what was held back, once no more bytes will come.
void moe_text_stream_finish(moe_text_stream *stream, moe_buffer *text);

// The stop string that ended the text, or NULL. Bytes pushed after it are dropped.
const char *moe_text_stream_stop(const moe_text_stream *stream);
