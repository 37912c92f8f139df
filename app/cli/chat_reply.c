// One reply of a chat, shown as it comes.
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "chat.h"
#include "control_filter.h"
#include "report.h"
#include "sampling.h"
#include "terminal.h"
#include "word_wrap.h"

typedef struct {
    const chat *chat;
    moe_turn *turn;
    word_wrap line; // its `out` is the stream whose last line has no end yet, or NULL
    moe_delta_kind kind;
    bool dim;
    moe_error error;
} reply;

static void write_text(reply *self, const char *content, size_t length) {
    send_escape(self->line.out, self->dim ? "\033[2m" : "");
    if (content)
        wrap_text(&self->line, content, length);
    else
        wrap_flush(&self->line);
    send_escape(self->line.out, self->dim ? "\033[0m" : "");
}

static void end_line(reply *self) {
    if (!self->line.out)
        return;
    write_text(self, NULL, 0);
    fputc('\n', self->line.out);
    self->line.out = NULL;
}

// In a pipe, reasoning goes to standard error.
static void begin_line(reply *self, moe_delta_kind kind) {
    bool reasoning = kind == MOE_DELTA_REASONING;
    int file = reasoning && !isatty(STDOUT_FILENO) ? STDERR_FILENO : STDOUT_FILENO;
    struct winsize window = {0};
    if (!self->chat->no_wrap)
        ioctl(file, TIOCGWINSZ, &window);
    self->line =
        (word_wrap){.out = file == STDOUT_FILENO ? stdout : stderr, .columns = window.ws_col};
    self->kind = kind;
    self->dim = reasoning && isatty(file);
}

static void show_deltas(reply *self) {
    for (const moe_turn_delta *delta; (delta = moe_turn_next(self->turn));) {
        if (delta->kind != self->kind)
            end_line(self);
        if (!self->line.out)
            begin_line(self, delta->kind);
        write_text(self, delta->text, delta->text_length);
    }
}

static bool take_token(void *user, int32_t token, const char *piece, size_t length) {
    reply *self = user;
    if (!moe_turn_feed(self->turn, token, piece, length, &self->error))
        return false;
    show_deltas(self);
    return fflush(stdout) == 0 && !interrupted();
}

static int generate(chat *c, reply *self) {
    const moe_plan *plan = c->job.plan;
    size_t count;
    moe_turn_prompt(self->turn, &count);
    if (count >= plan->context)
        return fail("the chat needs %zu tokens, but the context holds %zu; /clear it, or /save it "
                    "and %s",
                    count + 1, plan->context, plan->context_advice);
    moe_sampling sampling = sampling_of(&c->given, c->job.model);
    moe_request request = request_of(&c->given, &sampling);
    request.turn = self->turn;
    request.on_token = take_token;
    request.user = self;
    moe_error error;
    const moe_completion *done = moe_generate(c->job.session, &request, &error);
    clear_progress();
    c->stats = done ? done->stats : NULL;
    const char *message =
        done && !self->error.status ? moe_turn_end(self->turn, &self->error) : NULL;
    show_deltas(self);
    end_line(self);
    if (!message)
        return fail_with(done ? &self->error : &error);
    show_notes(done->stats);
    if (done->count)
        append(c->messages, needed(json_tokener_parse(message)));
    if (filled_context(done, plan))
        note("the context of %zu tokens is full; /clear the chat, or /save it and %s",
             plan->context, plan->context_advice);
    if (c->given.verbose)
        show_stats(done->stats, plan);
    return 0;
}

int reply_to_chat(chat *c) {
    reply self = {.chat = c,
                  .turn = begin_turn(&c->given, c->job.model, json_object_get(c->messages), NULL)};
    int status = self.turn ? generate(c, &self) : EXIT_FAILURE;
    moe_turn_free(self.turn);
    return status;
}
