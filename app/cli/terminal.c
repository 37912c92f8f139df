#include "terminal.h"

#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../flag_names.h"
#include "base/platform.h"
#include "control_filter.h"
#include "launcher.h"

// Quick work shows nothing. A log gets a line now and then, where a terminal gets a moving bar.
static const double BAR_DELAY = 0.3, BAR_PERIOD = 0.1, LOG_DELAY = 2, LOG_PERIOD = 10;

static const char ERASE_LINE[] = "\r\033[K";

enum { BAR_CELLS = 20, LONGEST_LINE = 8192 };

static atomic_int stop_signal;
static atomic_bool silent;

static struct {
    char what[128];
    uint64_t total, first_done;
    double start, next_draw;
    bool drawn, visible;
} bar;

void clear_progress(void) {
    if (bar.visible)
        send_escape(stderr, ERASE_LINE);
    bar.visible = false;
}

// What a line quotes may hold line breaks.
static void join_lines(char *text) {
    for (char *at = text; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = ' ';
}

static void say(const char *format, va_list values) {
    if (silent)
        return;
    char line[LONGEST_LINE];
    vsnprintf(line, sizeof line, format, values);
    join_lines(line);
    clear_progress();
    fflush(stdout);
    fprintf(stderr, "moestream: %s\n", name_flags(line));
}

void note(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say(format, values);
    va_end(values);
}

int fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say(format, values);
    va_end(values);
    return EXIT_FAILURE;
}

void wrong_call(const char *format, ...) {
    defer_to_first_rank();
    va_list values;
    va_start(values, format);
    say(format, values);
    va_end(values);
    exit(EXIT_WRONG_CALL);
}

void fail_for_good(const char *message) {
    if (!atomic_exchange(&silent, true)) {
        send_escape(stderr, isatty(STDERR_FILENO) ? ERASE_LINE : "");
        fprintf(stderr, "moestream: %s\n", message);
    }
    stop_signal = SIGTERM;
}

void fall_silent(void) {
    silent = true;
}

int fail_with(const moe_error *error) {
    note("%s", error->message);
    return error->status == MOE_ERROR_CANCELLED && interrupted() ? EXIT_INTERRUPTED : EXIT_FAILURE;
}

static void draw(uint64_t done, double elapsed, bool terminal) {
    char cells[BAR_CELLS + 1] = {0}, amounts[96], line[320];
    for (size_t i = 0; i < BAR_CELLS; i++)
        cells[i] = i < done * BAR_CELLS / bar.total ? '#' : '.';
    double rate = (double)(done - bar.first_done) / elapsed;
    if (strcmp(bar.what, "prefill") == 0)
        snprintf(amounts, sizeof amounts, "%zu of %zu tokens, %.0f tok/s", (size_t)done,
                 (size_t)bar.total, rate);
    else
        snprintf(amounts, sizeof amounts, "%s of %s, %s/s", SIZE_TEXT(done), SIZE_TEXT(bar.total),
                 SIZE_TEXT(rate));
    unsigned left = rate > 0 ? (unsigned)((double)(bar.total - done) / rate) : 0;
    snprintf(line, sizeof line, "[%s] %3.0f%% %s, %u:%02u left  %s", cells,
             100.0 * (double)done / (double)bar.total, amounts, left / 60, left % 60, bar.what);
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    join_lines(line);
    if (terminal) {
        send_escape(stderr, "\r");
        fprintf(stderr, "%.*s", window.ws_col ? window.ws_col - 1 : 79, line);
        send_escape(stderr, "\033[K");
    } else {
        fprintf(stderr, "%s\n", line);
    }
    bar.drawn = true;
    bar.visible = terminal;
}

static bool report(void *user, const char *what, uint64_t done, uint64_t total) {
    (void)user;
    if (!total) {
        // Such as for a rate limit or another process's download, which can take minutes.
        if (strncmp(what, "waiting", strlen("waiting")) == 0 && strcmp(what, bar.what) != 0 &&
            isatty(STDERR_FILENO)) {
            snprintf(bar.what, sizeof bar.what, "%s", what);
            note("%s", what);
        }
        return !interrupted();
    }
    bool terminal = isatty(STDERR_FILENO);
    double time = moe_now();
    // The same work goes on while its total stays, though the file named may change.
    if (total != bar.total || done < bar.first_done) {
        bar.total = total;
        bar.first_done = done;
        bar.start = time;
        bar.next_draw = time + (terminal ? BAR_DELAY : LOG_DELAY);
        bar.drawn = false;
    }
    snprintf(bar.what, sizeof bar.what, "%s", what);
    // A log should hold only the error of a run that fails, so the engine's own work is left out.
    bool shown = terminal || (strcmp(what, "prefill") != 0 && strcmp(what, "loading") != 0);
    if (done >= total) {
        if (bar.drawn && !terminal)
            draw(total, time - bar.start, false);
        clear_progress();
        bar.total = 0;
    } else if (shown && time >= bar.next_draw) {
        draw(done, time - bar.start, terminal);
        bar.next_draw = time + (terminal ? BAR_PERIOD : LOG_PERIOD);
    }
    return !interrupted();
}

static void ask_to_stop(int signal_number) {
    stop_signal = signal_number;
}

bool interrupted(void) {
    return stop_signal;
}

static void catch_once(int signal_number) {
    struct sigaction action = {.sa_handler = ask_to_stop,
                               .sa_flags = (int)(SA_RESTART | SA_RESETHAND)};
    sigaction(signal_number, &action, NULL);
}

void catch_signals(void) {
    catch_once(SIGINT);
    catch_once(SIGTERM);
}

bool forgive_interrupt(void) {
    if (!atomic_compare_exchange_strong(&stop_signal, &(int){SIGINT}, 0))
        return false;
    catch_once(SIGINT);
    return true;
}

const moe_watcher *watcher(void) {
    static moe_watcher shared;
    if (!shared.report) {
        catch_signals();
        shared.report = report;
    }
    return &shared;
}
