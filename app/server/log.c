#include "log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/platform.h"

static const double PROGRESS_PERIOD = 10;

static void __attribute__((format(printf, 2, 3)))
say(const exchange *self, const char *format, ...) {
    if (!self->server->settings->log)
        return;
    char clock[16], text[sizeof self->why.message + 256];
    strftime(clock, sizeof clock, "%H:%M:%S", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    for (char *at = text; *at; at++) // it quotes clients
        if (*at < ' ' || *at > '~')
            *at = '?';
    // The start of a reply's id tells the lines of concurrent ones apart.
    fprintf(stderr, "%s %.4s %s %s\n", clock, self->reply ? self->reply->id : "----", self->path,
            text);
}

void log_start(const reply *self) {
    const exchange *asked = self->request.exchange;
    const char *name = json_object_get_string(self->request.model);
    if (name && !same(name, asked->server->name) &&
        !atomic_exchange(&asked->server->told_of_name, true))
        say(asked, "asks for %s; every name gets %s", name, asked->server->name);
    say(asked, "begins: %zu prompt tokens", self->prompt_tokens);
}

void log_progress(reply *self) {
    const exchange *asked = self->request.exchange;
    if (moe_now() - self->start < (double)(self->progress_lines + 1) * PROGRESS_PERIOD)
        return;
    self->progress_lines = (size_t)((moe_now() - self->start) / PROGRESS_PERIOD);
    if (self->generated_tokens)
        say(asked, "has generated %zu tokens", self->generated_tokens);
    else
        say(asked, "has run %zu of %zu prompt tokens (%zu cached)", self->prefilled_tokens,
            self->prompt_tokens, self->cached_tokens);
}

void log_end(const exchange *self) {
    const reply *made = self->reply;
    const problem *why = &self->why;
    if (why->status && made && made->prefilled_tokens)
        say(self, "%u after %zu of %zu prompt tokens (%zu cached) and %zu more: %s", why->status,
            made->prefilled_tokens, made->prompt_tokens, made->cached_tokens,
            made->generated_tokens, why->message);
    else if (why->status)
        say(self, "%u: %s", why->status, why->message);
    for (; made && !why->status; made = made->next)
        say(self, "200: %zu prompt tokens (%zu cached) in %.2f s, %zu more in %.2f s",
            made->prompt_tokens, made->cached_tokens, made->prefill_seconds, made->generated_tokens,
            made->decode_seconds);
}
