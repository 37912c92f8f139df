#include "log.h"

#include <stdarg.h>
#include <stdio.h>

#include "../flag_names.h"
#include "base/platform.h"
#include "model_names.h"

static const double PROGRESS_PERIOD = 10;

static void __attribute__((format(printf, 3, 0)))
write_line(const char *id, const char *subject, const char *format, va_list values) {
    char clock[16], text[sizeof(problem) + 512];
    strftime(clock, sizeof clock, "%H:%M:%S", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    int length = snprintf(text, sizeof text, "%.*s ", MAX_MODEL_NAME, subject);
    vsnprintf(text + length, sizeof text - (size_t)length, format, values);
    for (char *at = text; *at; at++) // it quotes clients
        if (*at < ' ' || *at > '~')
            *at = '?';
    // The start of a reply's id tells the lines of concurrent ones apart.
    fprintf(stderr, "%s %.4s %s\n", clock, id ? id : "----", text);
}

static void __attribute__((format(printf, 2, 3)))
say(const exchange *self, const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (self->server->settings->log)
        write_line(self->reply ? self->reply->id : NULL, self->path, format, values);
    va_end(values);
}

static void __attribute__((format(printf, 2, 3)))
say_of_model(const served_model *model, const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (model->set->settings->log)
        write_line(NULL, model->name, format, values);
    va_end(values);
}

void log_load(const served_model *model, double seconds) {
    say_of_model(model, "is loaded after %.2f s, with a context of %zu tokens", seconds,
                 model->plan->context);
}

void log_unload(const served_model *model) {
    say_of_model(model, "is unloaded");
}

static void tell_operator(const char *subject, const char *message) {
    fprintf(stderr, "moestream: %s%s\n", subject, WITH_FLAGS(message));
}

void log_failed_load(const moe_error *error) {
    tell_operator("", error->message);
}

void log_notes(const moe_stats *stats) {
    if (stats->drive_note)
        tell_operator("", stats->drive_note);
    if (stats->cache_note)
        tell_operator("prompt cache: ", stats->cache_note);
}

void log_other_name(const exchange *self, const char *name, served_model *model) {
    if (self->server->settings->log && name && *name && !self->server->told_of_name &&
        model_named(model->set, name) != model &&
        !atomic_exchange(&self->server->told_of_name, true))
        say(self, "asks for %.200s; every name gets %s", name, model->name);
}

void log_start(const reply *self) {
    const exchange *asked = self->request.exchange;
    bool several = !sole_model(&asked->server->models);
    say(asked, "begins: %zu prompt tokens%s%s", self->prompt_tokens, several ? " for " : "",
        several ? asked->model->name : "");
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
