#include "control_filter.h"

#include <unistd.h>
#include <utf8proc.h>

#include "../platform.h"

enum { LONGEST_CHARACTER = 4 };

typedef struct {
    FILE *front, *behind;
    stream_writer writer;
    uint8_t partial[LONGEST_CHARACTER]; // a write may end in the middle of a character
    size_t length;
} filter;

static filter output_filter, error_filter;

static bool is_control(utf8proc_int32_t code) {
    return utf8proc_category(code) == UTF8PROC_CATEGORY_CC && code != '\n' && code != '\t';
}

// Writes the bytes that are held, which are one character or else not UTF-8.
static void release(filter *self) {
    utf8proc_int32_t code;
    if (utf8proc_iterate(self->partial, (utf8proc_ssize_t)self->length, &code) < 0)
        fputs("\xEF\xBF\xBD", self->behind);
    else if (!is_control(code))
        fwrite(self->partial, 1, self->length, self->behind);
    self->length = 0;
}

static bool pass_on(void *context, const char *bytes, size_t length) {
    filter *self = context;
    for (size_t i = 0; i < length; i++) {
        bool continues = (bytes[i] & 0xC0) == 0x80;
        if (self->length && !continues)
            release(self);
        self->partial[self->length++] = (uint8_t)bytes[i];
        if (self->length >= (size_t)utf8proc_utf8class[self->partial[0]])
            release(self);
    }
    return fflush(self->behind) == 0 && !ferror(self->behind);
}

static bool put_in_front(filter *self, FILE **stream, int buffering) {
    self->writer = (stream_writer){pass_on, self};
    if (!(self->front = open_stream(&self->writer)))
        return false;
    self->behind = *stream;
    setvbuf(self->behind, NULL, _IOFBF, BUFSIZ); // so that a line is still one write
    setvbuf(self->front, NULL, buffering, BUFSIZ);
    *stream = self->front;
    return true;
}

bool filter_controls(void) {
    return put_in_front(&error_filter, &stderr, _IONBF) &&
           (!isatty(STDOUT_FILENO) || put_in_front(&output_filter, &stdout, _IOLBF));
}

FILE *unfiltered(FILE *stream) {
    fflush(stream);
    return stream == output_filter.front  ? output_filter.behind
           : stream == error_filter.front ? error_filter.behind
                                          : stream;
}

void send_escape(FILE *stream, const char *sequence) {
    FILE *behind = unfiltered(stream);
    fputs(sequence, behind);
    fflush(behind);
}
