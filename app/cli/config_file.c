#include "config_file.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/arena.h"
#include "input.h"
#include "option_names.h"
#include "option_values.h"
#include "report.h"
#include "terminal.h"

static const char BLANKS[] = " \t\r";

static moe_arena strings; // which the arguments point into

typedef struct {
    const command *chosen;
    const char *path;
    size_t line;
    bool has_models;
    arguments *given;
} reader;

#define REFUSE(self, format, ...) \
    wrong_call("%s, line %zu: " format, (self)->path, (self)->line, __VA_ARGS__)

// Cuts off the quotes, or a comment and the blanks before it.
static char *value_of(const reader *self, const char *name, char *value) {
    if (*value == '[')
        REFUSE(self, "%s takes no list; repeat the line for each value", name);
    if (*value == '"' || *value == '\'') {
        char *close = strchr(value + 1, *value);
        const char *rest = close ? close + 1 + strspn(close + 1, BLANKS) : NULL;
        if (!rest || (*rest && *rest != '#'))
            REFUSE(self, "the value of %s must end with its %c", name, *value);
        *close = '\0';
        return value + 1;
    }
    size_t length = 0;
    for (size_t i = 0; value[i] && !(value[i] == '#' && (!i || strchr(BLANKS, value[i - 1]))); i++)
        length = strchr(BLANKS, value[i]) ? length : i + 1;
    value[length] = '\0';
    return value;
}

// No shell expands it, and a service's working folder is nobody's choice.
static const char *path_of(const reader *self, const char *value) {
    const char *home = getenv("HOME"), *slash = strrchr(self->path, '/');
    if (home && strncmp(value, "~/", 2) == 0)
        return needed_text(moe_arena_printf(&strings, "%s%s", home, value + 1));
    if (!slash || !*value || *value == '/')
        return value;
    return needed_text(
        moe_arena_printf(&strings, "%.*s%s", (int)(slash + 1 - self->path), self->path, value));
}

static void take_model(const reader *self, const char *value) {
    text_list *models = &self->given->models;
    if (!*value)
        REFUSE(self, "%s needs a value", "model");
    if (models->count == MAX_REPEATS)
        REFUSE(self, "there may be %d models at most", MAX_REPEATS);
    const char *path = path_of(self, value); // unless it is a hub id or another name
    if (!self->has_models)
        models->items[models->count++] =
            strchr("~.", *value) || access(path, F_OK) == 0 ? path : value;
}

static bool is_on(const reader *self, const char *name, const char *value) {
    static const char *const WORDS[] = {"true", "false", "yes", "no", "on", "off", "1", "0"};
    for (size_t i = 0; i < sizeof WORDS / sizeof WORDS[0]; i++)
        if (!*value || strcasecmp(value, WORDS[i]) == 0)
            return i % 2 == 0;
    REFUSE(self, "%s takes true or false, not '%s'", name, value);
}

static const option_rule *option_named(const reader *self, const char *name) {
    const char *word = needed_text(moe_arena_printf(&strings, "--%s", name));
    const option_rule *known = find_option(self->chosen, word, strlen(word));
    if (known && known->offset == offsetof(arguments, config))
        REFUSE(self, "%s cannot name another file; put its lines here", name);
    if (known)
        return known;
    const option_rule *meant = nearest_option(self->chosen, word, strlen(word));
    if (meant)
        REFUSE(self, "there is no option '%s'; did you mean %s?", name, meant->name + 2);
    REFUSE(self,
           "there is no option '%s'; write NAME = VALUE, with a name from moestream %s --help",
           name, self->chosen->name);
}

// It may also be typed as on the command line, or with a colon.
static void read_line(const reader *self, char *line) {
    line += strspn(line, BLANKS);
    if (!*line || *line == '#')
        return;
    char *name = line + strspn(line, "-"), *name_end = name + strcspn(name, " \t\r=:");
    char *rest = name_end + strspn(name_end, BLANKS);
    rest += *rest == '=' || *rest == ':';
    rest += strspn(rest, BLANKS);
    *name_end = '\0';
    if (is_choice("model|models", name)) {
        take_model(self, value_of(self, name, rest));
        return;
    }
    const option_rule *known = option_named(self, name);
    const char *value = value_of(self, name, rest);
    if (known->kind == FLAG && !is_on(self, name, value))
        return;
    if (known->kind != FLAG && !*value)
        REFUSE(self, "%s needs a value", name);
    complaint why;
    if (!set_option(self->given, known, names_path(known->value) ? path_of(self, value) : value,
                    &why))
        REFUSE(self, "%s", why.text);
}

// Text that was copied from a web page has no-break spaces, and a line may end with a lone CR.
static void make_plain(char *lines) {
    for (char *at = lines; *at; at++)
        if (strncmp(at, "\u00A0", 2) == 0)
            at[0] = at[1] = ' ';
        else if (*at == '\r' && at[1] != '\n')
            *at = '\n';
}

void read_config_file(const command *chosen, const char *path, bool has_models, arguments *given) {
    text contents = {0};
    int status = read_whole(path, &contents);
    char *lines = status ? NULL : moe_arena_text(&strings, contents.data, contents.length);
    free(contents.data);
    if (status)
        exit(status);
    lines += byte_order_mark(needed_text(lines));
    make_plain(lines);
    reader self = {chosen, path, 0, has_models, given};
    for (char *line; (line = strsep(&lines, "\n"));) {
        self.line++;
        read_line(&self, line);
    }
}
