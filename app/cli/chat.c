#include "chat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "chat_editor.h"
#include "commands.h"
#include "image_input.h"
#include "report.h"
#include "sampling.h"
#include "terminal.h"

static const char QUOTES[] = "\"\"\"";
enum { QUOTES_LENGTH = sizeof QUOTES - 1 };

void announce_chat_sampling(const chat *c) {
    moe_sampling sampling = sampling_of(&c->given, c->job.model);
    announce_sampling(&sampling, c->given.seeded);
}

// A message that gets no reply is taken back, and its images wait for the next.
static int send_message(chat *c, const char *content, size_t length) {
    if (check_encoding("the message", content, length))
        return EXIT_FAILURE;
    size_t index = json_object_array_length(c->messages);
    append(c->messages, user_message(c->images, content, length));
    int status = reply_to_chat(c);
    if (json_object_array_length(c->messages) == index + 1)
        json_object_array_del_idx(c->messages, index, 1);
    else
        json_object_array_del_idx(c->images, 0, json_object_array_length(c->images));
    return status;
}

static bool ends_in_quotes(const char *content) {
    return strlen(content) >= QUOTES_LENGTH &&
           strcmp(content + strlen(content) - QUOTES_LENGTH, QUOTES) == 0;
}

// Where triple quotes open a message or a command's text, if they do.
static const char *opening_quotes(const char *line) {
    const char *quotes = strstr(line, QUOTES);
    return quotes == line || is_slash_command(line) ? quotes : NULL;
}

// Goes on to the line that ends in quotes, or to the end of the input. Ctrl-C discards it all.
static int handle_quoted(chat *c, editor *lines, const char *line) {
    moe_buffer all = {0};
    size_t start = (size_t)(opening_quotes(line) - line) + QUOTES_LENGTH;
    size_t admitted = 0, refusals = editor_refusals(lines);
    int status = 0;
    moe_buffer_printf(&all, "%s", line);
    for (line += start; !ends_in_quotes(line) && !interrupted();) {
        line = editor_read(lines, true);
        line = line ? line : QUOTES;
        status |= editor_refusals(lines) > refusals;
        if (status)
            continue;
        moe_buffer_printf(&all, "\n%s", line);
        status = admit_growth("the message", (text){all.data, all.length}, &admitted);
    }
    status = all.failed ? fail("out of memory") : status;
    if (!status && !interrupted()) {
        char *content = all.data + start, *end = all.data + all.length - QUOTES_LENGTH;
        const char *first = content + (*content == '\n');
        size_t length = (size_t)(end - first) - (end > first && end[-1] == '\n');
        memmove(content, first, length);
        memcpy(content + length, QUOTES, sizeof QUOTES);
        status = start > QUOTES_LENGTH ? run_slash_command(c, all.data)
                 : length              ? send_message(c, content, length)
                                       : 0;
    }
    moe_buffer_free(&all);
    return status;
}

static int handle(chat *c, editor *lines, const char *line) {
    if (opening_quotes(line))
        return handle_quoted(c, lines, line);
    return is_slash_command(line) ? run_slash_command(c, line)
                                  : send_message(c, line, strlen(line));
}

// A person has seen each error and gone on; a script learns of them from the exit status.
static int converse(chat *c) {
    editor *lines = editor_open();
    if (!lines)
        return fail("out of memory");
    bool attended = isatty(STDIN_FILENO), failed = false;
    announce_chat_sampling(c);
    if (attended)
        note("/help lists the commands; Ctrl-D leaves");
    for (const char *line; !c->over && (line = editor_read(lines, false));) {
        line += byte_order_mark(line);
        failed |= *line && handle(c, lines, line);
        c->over |= fflush(stdout) != 0 || (interrupted() && !(attended && forgive_interrupt()));
    }
    failed |= editor_refusals(lines) > 0;
    editor_close(lines);
    return interrupted() ? EXIT_INTERRUPTED : failed && !attended;
}

int chat_command(const arguments *given) {
    arguments settings = *given;
    // A piped conversation reaches the disk only if --cache-dir or --cache-size asks for that.
    if (!settings.engine.prompt_cache && !settings.engine.cache_dir && !settings.engine.cache_size)
        settings.engine.prompt_cache = isatty(STDIN_FILENO) ? "disk" : "ram";
    chat c = {.given = settings, .kept = new_list(), .messages = new_list(), .images = new_list()};
    int status = set_system(&c, given->system ? given->system : "");
    moe_error error;
    if (!status && !(c.job.model = open_model(given, MOE_FOR_RUNNING, &error)))
        status = fail_with(&error);
    if (!status && !moe_has_chat_template(c.job.model))
        status =
            fail("%s has no chat template; use moestream run to continue a text", given->model);
    if (!status)
        status = load_job(&settings, &c.job);
    if (!status)
        status = converse(&c);
    end_job(&c.job);
    json_object_put(c.messages);
    json_object_put(c.images);
    json_object_put(c.kept);
    return status;
}
