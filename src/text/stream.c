#include "text/stream.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

struct moe_text_stream {
    const char **stops;
    size_t stop_count;
    const char *stopped_by;
    uint8_t partial[4]; // the start of a character
    size_t partial_length;
    moe_buffer held; // whole characters that may start a stop string
    moe_arena arena;
};

static bool copy_stops(moe_text_stream *stream, const char *const *stops, size_t count) {
    stream->stops = moe_arena_alloc(&stream->arena, count + 1, sizeof *stream->stops);
    if (!stream->stops)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!stops[i][0])
            continue;
        const char *copy = moe_arena_text(&stream->arena, stops[i], strlen(stops[i]));
        if (!copy)
            return false;
        stream->stops[stream->stop_count++] = copy;
    }
    return true;
}

moe_text_stream *moe_text_stream_open(const char *const *stops, size_t stop_count,
                                      moe_error *error) {
    moe_text_stream *stream = calloc(1, sizeof *stream);
    if (stream && copy_stops(stream, stops, stop_count))
        return stream;
    moe_text_stream_close(stream);
    moe_fail_memory(error);
    return NULL;
}

void moe_text_stream_close(moe_text_stream *stream) {
    if (!stream)
        return;
    moe_buffer_free(&stream->held);
    moe_arena_free(&stream->arena);
    free(stream);
}

// Zero for a byte that starts no character.
static size_t character_length(uint8_t first) {
    return first < 0x80   ? 1
           : first < 0xC2 ? 0
           : first < 0xE0 ? 2
           : first < 0xF0 ? 3
           : first < 0xF5 ? 4
                          : 0;
}

// The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF.
static bool continues(const moe_text_stream *stream, uint8_t byte) {
    uint8_t first = stream->partial_length == 1 ? stream->partial[0] : 0;
    uint8_t low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    uint8_t high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    return byte >= low && byte <= high;
}

// One U+FFFD stands for the longest run of bytes that could have begun a character.
static void replace_partial(moe_text_stream *stream) {
    if (stream->partial_length)
        moe_buffer_text(&stream->held, "\xEF\xBF\xBD");
    stream->partial_length = 0;
}

static void decode(moe_text_stream *stream, uint8_t byte) {
    if (!continues(stream, byte))
        replace_partial(stream);
    stream->partial[stream->partial_length++] = byte;
    size_t needed = character_length(stream->partial[0]);
    if (needed == 0) {
        replace_partial(stream);
    } else if (needed == stream->partial_length) {
        moe_buffer_append(&stream->held, stream->partial, needed);
        stream->partial_length = 0;
    }
}

// Whether a stop string starts at `rest`, or may yet.
static bool blocks(moe_text_stream *stream, const char *rest, size_t length, bool more_may_come) {
    bool possible = false;
    for (size_t i = 0; i < stream->stop_count; i++) {
        const char *stop = stream->stops[i];
        size_t same = 0;
        while (same < length && stop[same] && stop[same] == rest[same])
            same++;
        if (!stop[same] && (!stream->stopped_by || same < strlen(stream->stopped_by)))
            stream->stopped_by = stop;
        possible |= more_may_come && same == length;
    }
    return possible || stream->stopped_by;
}

static void release(moe_text_stream *stream, moe_stop_reach reach, bool more_may_come,
                    moe_buffer *text) {
    moe_buffer *held = &stream->held;
    text->failed |= held->failed;
    size_t clear = 0;
    while (clear < held->length &&
           (held->length - clear + stream->partial_length > reach.bytes ||
            (!reach.undecided &&
             !blocks(stream, held->data + clear, held->length - clear, more_may_come))))
        clear += character_length((uint8_t)held->data[clear]);
    moe_buffer_append(text, held->data, clear);
    if (clear)
        memmove(held->data, held->data + clear, held->length - clear);
    moe_buffer_truncate(held, held->length - clear);
}

static const moe_stop_reach EVERYWHERE = {SIZE_MAX, false};

void moe_text_stream_push(moe_text_stream *stream, const char *bytes, size_t length,
                          moe_buffer *text) {
    moe_text_stream_push_within(stream, bytes, length, EVERYWHERE, text);
}

void moe_text_stream_push_within(moe_text_stream *stream, const char *bytes, size_t length,
                                 moe_stop_reach reach, moe_buffer *text) {
    if (stream->stopped_by)
        return;
    for (size_t i = 0; i < length; i++)
        decode(stream, (uint8_t)bytes[i]);
    release(stream, reach, true, text);
}

void moe_text_stream_finish(moe_text_stream *stream, moe_buffer *text) {
    if (stream->stopped_by)
        return;
    replace_partial(stream);
    release(stream, EVERYWHERE, false, text);
}

const char *moe_text_stream_stop(const moe_text_stream *stream) {
    return stream->stopped_by;
}
