#include "chat_editor.h"

#include <histedit.h>
#include <limits.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <wchar.h>

#include "base/buffer.h"
#include "control_filter.h"
#include "input.h"
#include "output.h"
#include "terminal.h"

enum { HISTORY_LINES = 1000, SIGNAL_CHECK_MS = 100 };

struct editor {
    EditLine *terminal; // NULL if the input is not one
    History *history;
    char history_path[PATH_MAX]; // empty if there is nowhere to keep it
    char *line;
    bool continued;
    size_t refusals;
};

// By now libedit has set its signal handlers, which pass a signal on to the whole process group.
// Those that end a program are taken back; it restores the earlier ones after the line.
static char *prompt(EditLine *terminal) {
    editor *lines;
    el_get(terminal, EL_CLIENTDATA, &lines);
    catch_signals();
    return (char *)(lines->continued ? ". " : "> ");
}

// False at a signal, even one that came just before the wait or went to another thread.
static bool await_input(void) {
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    while (!interrupted())
        if (poll(&input, 1, SIGNAL_CHECK_MS) > 0)
            return true;
    return false;
}

// Bytes that are not UTF-8 are dropped.
static int read_key(EditLine *terminal, wchar_t *key) {
    (void)terminal;
    mbstate_t state = {0};
    for (char byte; await_input() && read(STDIN_FILENO, &byte, 1) == 1;) {
        size_t length = mbrtowc(key, &byte, 1, &state);
        if (length <= 1)
            return 1;
        if (length == (size_t)-1)
            state = (mbstate_t){0};
    }
    return 0;
}

// Takes all up to the end of a bracketed paste as text, line breaks and tabs included.
static unsigned char paste(EditLine *terminal, int key) {
    (void)key;
    wchar_t previous = 0;
    for (wchar_t c; el_wgetc(terminal, &c) == 1; previous = c) {
        if (c == L'\033') {
            wchar_t rest[6] = {0};
            for (size_t i = 0; i < 5 && wcsncmp(rest, L"[201~", i) == 0; i++)
                el_wgetc(terminal, &rest[i]);
            if (wcscmp(rest, L"[201~") == 0)
                break;
        } else if (c != L'\n' || previous != L'\r') {
            el_winsertstr(terminal, (wchar_t[]){c == L'\r' ? L'\n' : c, 0});
        }
    }
    return CC_REFRESH;
}

static void find_history(char path[PATH_MAX]) {
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (state && *state == '/')
        snprintf(path, PATH_MAX, "%s/moestream/history", state);
    else if (home && *home)
        snprintf(path, PATH_MAX, "%s/.local/state/moestream/history", home);
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

static void read_history(editor *lines) {
    HistEvent event;
    history(lines->history, &event, H_CLEAR);
    history(lines->history, &event, H_LOAD, lines->history_path);
}

// libedit's own H_SAVE overlooks a full disk, and cuts the file short.
static void write_history(editor *lines) {
    output file;
    if (output_open(&file, lines->history_path, 0600))
        output_check(&file, history(lines->history, &(HistEvent){0}, H_SAVE_FP, file.stream) >= 0 &&
                                !ferror(file.stream));
    if (!output_close(&file, true)) {
        note("cannot keep the history in %s: %s", lines->history_path, strerror(file.error));
        *lines->history_path = '\0';
    }
}

// The file is read again first, so that chats that run side by side keep each other's lines.
static void remember(editor *lines) {
    HistEvent event;
    if (*lines->history_path)
        read_history(lines);
    history(lines->history, &event, H_ENTER, lines->line);
    if (*lines->history_path)
        write_history(lines);
}

editor *editor_open(void) {
    editor *lines = calloc(1, sizeof *lines);
    if (!lines || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return lines;
    setlocale(LC_CTYPE, "C.UTF-8");
    lines->history = history_init();
    lines->terminal = el_init("moestream", stdin, unfiltered(stdout), unfiltered(stderr));
    if (!lines->history || !lines->terminal) {
        editor_close(lines);
        return NULL;
    }
    HistEvent event;
    history(lines->history, &event, H_SETSIZE, HISTORY_LINES);
    history(lines->history, &event, H_SETUNIQUE, 1);
    find_history(lines->history_path);
    read_history(lines);
    el_set(lines->terminal, EL_EDITOR, "emacs");
    el_set(lines->terminal, EL_CLIENTDATA, lines);
    el_set(lines->terminal, EL_SIGNAL, 1);
    el_set(lines->terminal, EL_PROMPT, prompt);
    el_wset(lines->terminal, EL_GETCFN, read_key);
    el_set(lines->terminal, EL_HIST, history, lines->history);
    el_set(lines->terminal, EL_ADDFN, "paste", "Insert a bracketed paste", paste);
    el_set(lines->terminal, EL_BIND, "\\e[200~", "paste", NULL);
    el_set(lines->terminal, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
    el_set(lines->terminal, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(lines->terminal, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_source(lines->terminal, NULL);
    return lines;
}

void editor_close(editor *lines) {
    if (!lines)
        return;
    if (lines->terminal)
        el_end(lines->terminal);
    if (lines->history)
        history_end(lines->history);
    free(lines->line);
    free(lines);
}

static bool edit_line(editor *lines) {
    int count;
    send_escape(stdout, "\033[?2004h");
    const char *line = el_gets(lines->terminal, &count);
    send_escape(stdout, line ? "\033[?2004l" : "\033[?2004l\n");
    free(lines->line);
    lines->line = line || interrupted() ? strdup(line ? line : "") : NULL;
    return lines->line;
}

// Only unbuffered input can be polled. The rest of a line that is refused is passed over.
static bool take_line(editor *lines) {
    if (!lines->line)
        setvbuf(stdin, NULL, _IONBF, 0);
    free(lines->line);
    lines->line = NULL;
    if (!await_input())
        return false;
    moe_buffer line = {0};
    size_t admitted = 0;
    bool refused = false;
    int next;
    while ((next = getchar()) != EOF && next != '\n') {
        if (refused)
            continue;
        moe_buffer_append(&line, &(char){(char)next}, 1);
        refused = line.failed
                      ? fail("out of memory")
                      : admit_growth("the message", (text){line.data, line.length}, &admitted);
    }
    lines->refusals += refused;
    bool any = next != EOF || admitted;
    if (refused)
        moe_buffer_free(&line);
    moe_buffer_text(&line, "");
    lines->line = line.data;
    if (line.failed)
        lines->refusals += fail("out of memory");
    return any && !line.failed;
}

size_t editor_refusals(const editor *lines) {
    return lines->refusals;
}

const char *editor_read(editor *lines, bool continued) {
    lines->continued = continued;
    if (!(lines->terminal ? edit_line(lines) : take_line(lines)))
        return NULL;
    size_t length = strlen(lines->line);
    while (length && strchr(" \t\r\n", lines->line[length - 1]))
        lines->line[--length] = '\0';
    if (lines->terminal && length)
        remember(lines);
    return lines->line;
}
