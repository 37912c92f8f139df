// A conversation at the terminal. One session serves it, so each turn runs only what is new.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "chat_editor.h"
#include "chat_file.h"
#include "commands.h"
#include "control_filter.h"
#include "input.h"
#include "report.h"
#include "sampling.h"
#include "terminal.h"

typedef struct {
    const arguments *given;
    job job;
    json_object *messages;
    const moe_stats *stats; // of the last reply
    bool over;

    // Of the reply under way.
    moe_turn *turn;
    FILE *open_line; // the stream whose last line has no end yet
    moe_delta_kind last_kind;
    moe_error error;
} chat;

static void end_line(chat *c) {
    if (c->open_line)
        fputc('\n', c->open_line);
    c->open_line = NULL;
}

// In a pipe, reasoning goes to standard error.
static void show_deltas(chat *c) {
    for (const moe_turn_delta *delta; (delta = moe_turn_next(c->turn));) {
        bool reasoning = delta->kind == MOE_DELTA_REASONING;
        FILE *out = reasoning && !isatty(STDOUT_FILENO) ? stderr : stdout;
        bool dim = reasoning && isatty(out == stdout ? STDOUT_FILENO : STDERR_FILENO);
        if (delta->kind != c->last_kind)
            end_line(c);
        send_escape(out, dim ? "\033[2m" : "");
        fwrite(delta->text, 1, delta->text_length, out);
        send_escape(out, dim ? "\033[0m" : "");
        c->open_line = out;
        c->last_kind = delta->kind;
    }
}

static bool take_token(void *user, int32_t token, const char *piece, size_t length) {
    chat *c = user;
    if (!moe_turn_feed(c->turn, token, piece, length, &c->error))
        return false;
    show_deltas(c);
    return fflush(stdout) == 0 && !interrupted();
}

// Adds the reply, or as much of it as there is, to the messages.
static int reply(chat *c) {
    size_t count, context = c->job.plan->context;
    moe_turn_prompt(c->turn, &count);
    if (count >= context)
        return fail("the chat needs %zu tokens, but the context holds %zu; /clear it, or /save it "
                    "and %s",
                    count + 1, context, c->job.plan->context_advice);
    moe_sampling sampling = sampling_of(c->given, c->job.model);
    moe_request request = request_of(c->given, &sampling);
    request.turn = c->turn;
    request.on_token = take_token;
    request.user = c;
    c->error.status = MOE_OK;
    moe_error error;
    const moe_completion *done = moe_generate(c->job.session, &request, &error);
    clear_progress();
    c->stats = done ? done->stats : NULL;
    const char *message = done && !c->error.status ? moe_turn_end(c->turn, &c->error) : NULL;
    show_deltas(c);
    end_line(c);
    if (!message)
        return fail_with(done ? &c->error : &error);
    show_cache_note(done->stats);
    if (done->count)
        append(c->messages, needed(json_tokener_parse(message)));
    if (filled_context(done, c->job.plan))
        note("the context of %zu tokens is full; /clear the chat, or /save it and %s", context,
             c->job.plan->context_advice);
    return 0;
}

// A message that gets no reply is taken back.
static int send_message(chat *c, const char *line) {
    if (check_encoding("the message", line, strlen(line)))
        return EXIT_FAILURE;
    size_t index = json_object_array_length(c->messages);
    append(c->messages, chat_message("user", line, strlen(line)));
    c->turn = begin_turn(c->given, c->job.model, json_object_get(c->messages));
    int status = c->turn ? reply(c) : EXIT_FAILURE;
    moe_turn_free(c->turn);
    if (json_object_array_length(c->messages) == index + 1)
        json_object_array_del_idx(c->messages, index, 1);
    return status;
}

static size_t system_messages(const chat *c) {
    const char *role = json_object_get_string(
        json_object_object_get(json_object_array_get_idx(c->messages, 0), "role"));
    return role && strcmp(role, "system") == 0;
}

static int set_system(chat *c, const char *content) {
    if (check_encoding("the system message", content, strlen(content)))
        return EXIT_FAILURE;
    json_object *messages = new_list();
    if (*content)
        append(messages, chat_message("system", content, strlen(content)));
    for (size_t i = system_messages(c); i < json_object_array_length(c->messages); i++)
        append(messages, json_object_get(json_object_array_get_idx(c->messages, i)));
    json_object_put(c->messages);
    c->messages = messages;
    return 0;
}

static int clear(chat *c, const char *unused) {
    (void)unused;
    size_t kept = system_messages(c);
    json_object_array_del_idx(c->messages, kept, json_object_array_length(c->messages) - kept);
    return 0;
}

static const char *expand_home(const char *path, char expanded[PATH_MAX]) {
    const char *home = getenv("HOME");
    return home && strncmp(path, "~/", 2) == 0 &&
                   snprintf(expanded, PATH_MAX, "%s%s", home, path + 1) < PATH_MAX
               ? expanded
               : path;
}

static int save(chat *c, const char *path) {
    if (!save_chat(expand_home(path, (char[PATH_MAX]){0}), c->messages))
        return EXIT_FAILURE;
    note("saved %zu messages to %s", json_object_array_length(c->messages), path);
    return 0;
}

static int load(chat *c, const char *path) {
    json_object *messages = load_chat(expand_home(path, (char[PATH_MAX]){0}));
    if (!messages)
        return EXIT_FAILURE;
    json_object_put(c->messages);
    c->messages = messages;
    note("loaded %zu messages from %s", json_object_array_length(messages), path);
    return 0;
}

static int stats(chat *c, const char *unused) {
    (void)unused;
    if (c->stats)
        show_stats(c->stats, c->job.plan);
    else
        note("there is no reply yet");
    return 0;
}

static int leave(chat *c, const char *unused) {
    (void)unused;
    c->over = true;
    return 0;
}

static int help(chat *c, const char *unused);

static const struct {
    const char *name, *operand, *summary;
    int (*run)(chat *c, const char *operand);
} ACTIONS[] = {
    {"/save", "FILE", "Write the messages to a file", save},
    {"/load", "FILE", "Go on from a saved chat", load},
    {"/clear", "", "Forget all but the system message", clear},
    {"/system", "[TEXT]", "Set the system message, or remove it", set_system},
    {"/stats", "", "Show the speed and memory of the last reply", stats},
    {"/help", "", "Show this list", help},
    {"/exit", "", "Leave, as Ctrl-D does", leave},
};

enum { ACTION_COUNT = sizeof ACTIONS / sizeof ACTIONS[0] };

static int help(chat *c, const char *unused) {
    (void)c, (void)unused;
    for (size_t i = 0; i < ACTION_COUNT; i++)
        printf("%-7s %-7s %s\n", ACTIONS[i].name, ACTIONS[i].operand, ACTIONS[i].summary);
    puts("Ctrl-C stops a reply. Put a blank before a message that begins like a command.");
    return 0;
}

// Only a slash and a word make a command, so that a path or a comment is a message.
static int handle(chat *c, const char *line) {
    size_t length = *line == '/' ? 1 + strspn(line + 1, "abcdefghijklmnopqrstuvwxyz") : 0;
    if (length < 2 || (line[length] && line[length] != ' '))
        return send_message(c, line);
    const char *operand = line + length + strspn(line + length, " ");
    for (size_t i = 0; i < ACTION_COUNT; i++) {
        if (strlen(ACTIONS[i].name) != length || strncmp(ACTIONS[i].name, line, length) != 0)
            continue;
        if (*ACTIONS[i].operand != '[' && !*operand != !*ACTIONS[i].operand)
            return fail("usage: %s %s", ACTIONS[i].name, ACTIONS[i].operand);
        return ACTIONS[i].run(c, operand);
    }
    return fail("there is no command %.*s; see /help", (int)length, line);
}

// A person has seen each error and gone on; a script learns of them from the exit status.
static int converse(chat *c) {
    editor *lines = editor_open();
    if (!lines)
        return fail("out of memory");
    bool attended = isatty(STDIN_FILENO), failed = false;
    if (attended)
        note("/help lists the commands; Ctrl-D leaves");
    for (const char *line; !c->over && (line = editor_read(lines));) {
        line += byte_order_mark(line);
        failed |= *line && handle(c, line);
        c->over |= fflush(stdout) != 0 || (interrupted() && !(attended && forgive_interrupt()));
    }
    editor_close(lines);
    return interrupted() ? EXIT_INTERRUPTED : failed && !attended;
}

int chat_command(const arguments *given) {
    arguments settings = *given;
    // A piped conversation reaches the disk only if --cache-dir or --cache-size asks for that.
    if (!settings.engine.prompt_cache && !settings.engine.cache_dir && !settings.engine.cache_size)
        settings.engine.prompt_cache = isatty(STDIN_FILENO) ? "disk" : "ram";
    chat c = {.given = &settings, .messages = new_list()};
    int status = set_system(&c, given->system ? given->system : "");
    moe_error error;
    if (!status &&
        !(c.job.model = moe_model_open(given->model, MOE_FOR_RUNNING, watcher(), &error)))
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
    return status;
}
