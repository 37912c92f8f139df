// The slash commands of a chat.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "chat.h"
#include "chat_file.h"
#include "image_input.h"
#include "option_names.h"
#include "option_values.h"
#include "report.h"
#include "terminal.h"

enum { PATH_ROOM = PATH_MAX + 1 };

static bool has_role(const chat *c, size_t index, const char *wanted) {
    const char *role = json_object_get_string(
        json_object_object_get(json_object_array_get_idx(c->messages, index), "role"));
    return role && strcmp(role, wanted) == 0;
}

static size_t system_messages(const chat *c) {
    return has_role(c, 0, "system");
}

int set_system(chat *c, const char *content) {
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
    json_object_array_del_idx(c->images, 0, json_object_array_length(c->images));
    return 0;
}

// A path that is too long is cut to one that is still too long for the system.
static const char *expand_home(const char *path, char expanded[PATH_ROOM]) {
    const char *home = strncmp(path, "~/", 2) == 0 ? getenv("HOME") : NULL;
    snprintf(expanded, PATH_ROOM, "%s%s", home ? home : "", path + (home != NULL));
    return expanded;
}

// A file that is dropped on a terminal comes in quotes or with backslashes, as a shell would take
// it.
static const char *unescape_path(const char *typed, char path[PATH_ROOM]) {
    char quote = 0, *out = path;
    for (; *typed && out + 1 < path + PATH_ROOM; typed++)
        if (quote ? *typed == quote : *typed == '\'' || *typed == '"')
            quote = (char)(quote ? 0 : *typed);
        else
            *out++ = *(typed += *typed == '\\' && !quote && typed[1]);
    *out = '\0';
    return path;
}

static const char *path_of(const char *typed, char path[PATH_ROOM]) {
    const char *literal = expand_home(typed, path);
    if (access(literal, F_OK) == 0 || (!strchr("'\"", *typed) && !strchr(typed, '\\')))
        return literal;
    char unescaped[PATH_ROOM];
    return expand_home(unescape_path(typed, unescaped), path);
}

static int save(chat *c, const char *path) {
    if (!save_chat(path_of(path, (char[PATH_ROOM]){0}), c->messages))
        return EXIT_FAILURE;
    note("saved %zu messages to %s", json_object_array_length(c->messages), path);
    return 0;
}

static int load(chat *c, const char *path) {
    json_object *messages = load_chat(path_of(path, (char[PATH_ROOM]){0}));
    if (!messages)
        return EXIT_FAILURE;
    json_object_put(c->messages);
    c->messages = messages;
    note("loaded %zu messages from %s", json_object_array_length(messages), path);
    return 0;
}

static int image(chat *c, const char *typed) {
    const char *path = path_of(typed, (char[PATH_ROOM]){0});
    size_t tokens = 0;
    if (read_image(c->job.model, &c->given.engine, path, c->images, &tokens))
        return EXIT_FAILURE;
    note("%s goes with your next message, as %zu tokens", path, tokens);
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

// The old reply stays if no new one comes.
static int retry(chat *c, const char *unused) {
    (void)unused;
    size_t count = json_object_array_length(c->messages);
    if (!count || !has_role(c, count - 1, "assistant"))
        return fail("there is no reply to try again; send a message first");
    json_object *old = json_object_get(json_object_array_get_idx(c->messages, count - 1));
    json_object_array_del_idx(c->messages, count - 1, 1);
    int status = reply_to_chat(c);
    if (json_object_array_length(c->messages) < count)
        append(c->messages, old);
    else
        json_object_put(old);
    return status;
}

// What follows `word` at the start of the text, or NULL if that is another word.
static const char *after(const char *content, const char *word) {
    size_t length = strlen(word);
    if (strncmp(content, word, length) != 0 || (content[length] && content[length] != ' '))
        return NULL;
    return content + length + strspn(content + length, " ");
}

// The text without the quotes round it, if it has any. It lasts as long as the chat.
static const char *keep_unquoted(chat *c, const char *content) {
    size_t length = strlen(content),
           quotes = strncmp(content, "\"\"\"", 3) == 0 ? 3 : *content == '"';
    if (length < 2 * quotes || strncmp(content + length - quotes, content, quotes) != 0)
        quotes = 0;
    json_object *kept =
        needed(json_object_new_string_len(content + quotes, (int)(length - 2 * quotes)));
    append(c->kept, kept);
    return json_object_get_string(kept);
}

static int system_message(chat *c, const char *content) {
    return set_system(c, keep_unquoted(c, content));
}

static int set_parameter(chat *c, const char *setting) {
    int length = (int)strcspn(setting, " ");
    char flag[64];
    snprintf(flag, sizeof flag, "--%.*s", length, setting);
    const option_rule *known = find_option(
        &(command){.groups = TAKES_SAMPLING | TAKES_THINKING | TAKES_CHAT}, flag, strlen(flag));
    const char *value = setting + length + strspn(setting + length, " ");
    if (!known && find_option(&(command){.groups = TAKES_ENGINE}, flag, strlen(flag)))
        return fail("%.*s is fixed when the model loads; /save the chat, and start it with %s",
                    length, setting, flag);
    if (!known)
        return fail("there is no setting %.*s; see /help", length, setting);
    if ((known->kind == FLAG) != !*value)
        return fail("usage: /set %.*s %s", length, setting, known->value);
    complaint why;
    if (!set_option(&c->given, known, keep_unquoted(c, value), &why))
        return fail("%s", why.text);
    if (known->group & TAKES_SAMPLING)
        announce_chat_sampling(c);
    return 0;
}

// Ollama's words are taken too.
static int set(chat *c, const char *setting) {
    if (after(setting, "system"))
        return system_message(c, after(setting, "system"));
    if (is_choice("think|nothink", setting))
        c->given.thinking = *setting == 't' ? "on" : "off";
    else if (is_choice("wordwrap|nowordwrap", setting))
        c->no_wrap = *setting == 'n';
    else if (strcmp(setting, "quiet") == 0)
        c->given.verbose = false;
    else
        return set_parameter(c,
                             after(setting, "parameter") ? after(setting, "parameter") : setting);
    return 0;
}

static int help(chat *c, const char *unused);

static const struct {
    const char *names, *operand, *summary;
    int (*run)(chat *c, const char *operand);
} ACTIONS[] = {
    {"/image", "FILE", "Send an image with the next message", image},
    {"/retry", "", "Replace the last reply by a new one", retry},
    {"/save", "FILE", "Write the messages to a file", save},
    {"/load", "FILE", "Go on from a saved chat", load},
    {"/clear", "", "Forget all but the system message", clear},
    {"/system", "[TEXT]", "Set the system message, or remove it", system_message},
    {"/set", "NAME VALUE", "Change a sampling option, as in /set temperature 0.7", set},
    {"/stats", "", "Show the speed and memory of the last reply", stats},
    {"/help|/?", "", "Show this list", help},
    {"/exit|/bye|/quit", "", "Leave, as Ctrl-D does", leave},
};

enum { ACTION_COUNT = sizeof ACTIONS / sizeof ACTIONS[0] };

static int help(chat *c, const char *unused) {
    (void)c, (void)unused;
    for (size_t i = 0; i < ACTION_COUNT; i++)
        printf("%-7.*s %-11s %s\n", (int)strcspn(ACTIONS[i].names, "|"), ACTIONS[i].names,
               ACTIONS[i].operand, ACTIONS[i].summary);
    puts("/set also takes think or nothink, wordwrap or nowordwrap, and verbose or quiet.\n"
         "Put \"\"\" round a message of several lines, and a blank before one that begins like\n"
         "a command. Ctrl-C stops a reply.");
    return 0;
}

static size_t name_length(const char *line) {
    return 1 + strspn(line + 1, "abcdefghijklmnopqrstuvwxyz?");
}

bool is_slash_command(const char *line) {
    size_t length = *line == '/' ? name_length(line) : 0;
    return length > 1 && (!line[length] || line[length] == ' ');
}

int run_slash_command(chat *c, const char *line) {
    size_t length = name_length(line);
    char name[32];
    snprintf(name, sizeof name, "%.*s", (int)length, line);
    const char *operand = line + length + strspn(line + length, " ");
    for (size_t i = 0; i < ACTION_COUNT; i++) {
        if (!is_choice(ACTIONS[i].names, name))
            continue;
        if (*ACTIONS[i].operand != '[' && !*operand != !*ACTIONS[i].operand)
            return fail("usage: %s %s", name, ACTIONS[i].operand);
        return ACTIONS[i].run(c, operand);
    }
    return fail("there is no command %.*s; see /help", (int)length, line);
}
