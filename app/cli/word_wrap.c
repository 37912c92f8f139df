#include "word_wrap.h"

#include <string.h>
#include <utf8proc.h>

enum { TAB_COLUMNS = 8, FENCE = 3 };

void wrap_flush(word_wrap *self) {
    if (!self->length)
        return;
    if (self->column && self->column + self->blanks + self->width > self->columns &&
        self->width <= self->columns && !self->in_code) {
        fputc('\n', self->out);
        self->column = self->blanks = 0;
    }
    fprintf(self->out, "%*s", (int)self->blanks, "");
    fwrite(self->word, 1, self->length, self->out);
    // What is too long for a line, such as an address, is left whole for the terminal to break.
    self->column =
        (self->column + self->blanks + self->width + self->columns - 1) % self->columns + 1;
    self->blanks = self->length = self->width = 0;
}

static void follow_fences(word_wrap *self, utf8proc_int32_t code) {
    if (code == '\n') {
        self->backticks = 0;
        self->line_begun = false;
    } else if (code == '`' && !self->line_begun) {
        self->in_code ^= ++self->backticks == FENCE;
    } else if (code != ' ' || self->backticks) {
        self->line_begun = true;
    }
}

static void take_space(word_wrap *self, char space) {
    wrap_flush(self);
    if (space == ' ') {
        self->blanks++;
        return;
    }
    size_t blanks = space == '\t' ? self->blanks : 0;
    fprintf(self->out, "%*s%c", (int)blanks, "", space);
    self->column = space == '\t' ? ((self->column + blanks) / TAB_COLUMNS + 1) * TAB_COLUMNS : 0;
    self->blanks = 0;
}

static void take_character(word_wrap *self, const char *bytes, size_t length, size_t width) {
    // Scripts of wide characters have no blanks, and may be broken anywhere.
    if (width > 1 || self->length + length > sizeof self->word)
        wrap_flush(self);
    memcpy(self->word + self->length, bytes, length);
    self->length += length;
    self->width += width;
    if (width > 1)
        wrap_flush(self);
}

void wrap_text(word_wrap *self, const char *text, size_t length) {
    if (!self->columns) {
        fwrite(text, 1, length, self->out);
        return;
    }
    for (const char *at = text, *end = text + length; at < end;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)at, end - at, &code);
        size = size < 1 ? 1 : size;
        if (code == ' ' || code == '\t' || code == '\n')
            take_space(self, *at);
        else
            take_character(self, at, (size_t)size, code < 0 ? 1 : (size_t)utf8proc_charwidth(code));
        follow_fences(self, code);
        at += size;
    }
}
